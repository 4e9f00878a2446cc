# The RETO paper's Tables 3 and 4 and Figures 12, 17 and 18. Its text does not list the grid of
# Figure 12, so this one is ours. For a GPU.
params_version: 1
profile: paper
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
ood_ratio: 0.5
detectors: [reto-pretrained]
settings:
  - {id_data: "svhn", ood_data: "cifar10", train_size: 50000, recipe: {mirror: false}}
  - {id_data: "cifar10", ood_data: "svhn"}
  - {id_data: "cifar100", ood_data: "svhn"}
  - {id_data: "svhn:0-4", ood_data: "svhn:5-9", recipe: {mirror: false}}
  - {id_data: "cifar10:0-4", ood_data: "cifar10:5-9"}
  - {id_data: "cifar100:0-49", ood_data: "cifar100:50-99"}
  - {id_data: "cifar10", ood_data: ["cifar10+all@2", "cifar10+all@5"]}
  - {id_data: "cifar100", ood_data: ["cifar100+all@2", "cifar100+all@5"]}
  - {id_data: "imagenet", ood_data: "objectnet", image_size: 32, train_size: 50000, test_size: 20000}
grid_setting: {id_data: "cifar100:0-49", ood_data: "cifar100:50-99", model: wrn-28-10}
learning_rates: [0.001, 0.01, 0.1]
batch_sizes: [32, 128, 512]
long_setting: {id_data: cifar10, ood_data: svhn}
long_epochs: 100
