# The RETO paper's Table 10: CIFAR-10 against CIFAR-10.1. For a GPU.
params_version: 1
profile: paper-table10
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
outliers: cifar100
ood_ratio: 0.5
test_size: 0.8  # which leaves a fifth of CIFAR-10.1 for the oracle to tune on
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
  - {id_data: "cifar10", ood_data: "cifar10.1"}
