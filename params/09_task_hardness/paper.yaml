# The RETO paper's Table 2 and Figure 1. For a GPU.
params_version: 1
profile: paper
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
ood_ratio: 0.5
detectors: [reto, reto-pretrained, ensemble, mahalanobis-oracle, mcd, knn]
classifier: {model: vgg16, epochs: 30, seeds: [0, 1, 2]}
settings:
  - {id_data: "mnist", ood_data: "fashion-mnist", model: mlp, epochs: 10}
  - {id_data: "fashion-mnist", ood_data: "mnist", model: mlp, epochs: 10}
  - {id_data: "mnist:0-4", ood_data: "mnist:5-9", model: mlp, epochs: 10}
  - {id_data: "fashion-mnist:0,2,3,7,8", ood_data: "fashion-mnist:1,4,5,6,9", model: mlp, epochs: 10}
  - {id_data: "svhn", ood_data: "cifar10", train_size: 50000, recipe: {mirror: false}}
  - {id_data: "cifar10", ood_data: "svhn"}
  - {id_data: "cifar100", ood_data: "svhn"}
  - {id_data: "svhn:0-4", ood_data: "svhn:5-9", recipe: {mirror: false}}
  - {id_data: "cifar10:0-4", ood_data: "cifar10:5-9"}
  - {id_data: "cifar100:0-49", ood_data: "cifar100:50-99"}
  - {id_data: "cifar10", ood_data: ["cifar10+all@2", "cifar10+all@5"]}
  - {id_data: "cifar100", ood_data: ["cifar100+all@2", "cifar100+all@5"]}
  - {id_data: "imagenet", ood_data: "objectnet", image_size: 32, train_size: 50000, test_size: 20000}
