# The RETO paper's Table 1. For a GPU.
params_version: 1
profile: paper
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
ood_ratio: 0.5
outliers: tiny-imagenet  # in place of the withdrawn 80 Million Tiny Images; or your own folder
detectors: [knn, dpn, ensemble, outlier-exposure, mahalanobis-oracle, mahalanobis-transductive, mcd,
  reto, reto-pretrained]
per_detector:  # Appendix A.1
  outlier-exposure: {model: wrn-40-2}
  dpn: &dpn {model: wrn-28-10, learning_rate: 0.01}
  mahalanobis-oracle: &lee
    {model: wrn-28-10, epochs: 200, recipe: {milestones: [0.3, 0.6, 0.8]}}
  mahalanobis-transductive: *lee
  mcd: &mcd
    model: wrn-28-10
    epochs: 200
    fine_tune_rate: 0.1
    recipe: {milestones: [0.5, 0.75], decay: 0.1, weight_decay: 0.0001,
      fine_tune_weight_decay: 0.0001}
settings:
  - id_data: svhn
    ood_data: cifar10
    train_size: 50000
    recipe: {mirror: false}
    per_detector: &on-svhn
      outlier-exposure: {model: wrn-16-4}
      dpn: *dpn
      mahalanobis-oracle: *lee
      mahalanobis-transductive: *lee
      mcd: *mcd
  - {id_data: "cifar10", ood_data: "svhn"}
  - {id_data: "cifar100", ood_data: "svhn"}
  - {id_data: "svhn:0-4", ood_data: "svhn:5-9", recipe: {mirror: false}, per_detector: *on-svhn}
  - {id_data: "cifar10:0-4", ood_data: "cifar10:5-9"}
  - {id_data: "cifar100:0-49", ood_data: "cifar100:50-99"}
  - {id_data: "cifar10", ood_data: ["cifar10+all@5"]}
  - {id_data: "cifar100", ood_data: ["cifar100+all@5"]}
  - {id_data: "imagenet", ood_data: "objectnet", image_size: 32, train_size: 50000, outliers: places365, test_size: 20000}
