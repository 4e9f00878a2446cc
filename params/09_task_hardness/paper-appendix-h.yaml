# The RETO paper's Appendix H: a classifier that tells CIFAR-10.1 from CIFAR-10, trained on 1,600
# images of each and tested on 400. It reports an accuracy of 0.67. For a GPU.
params_version: 1
profile: paper-appendix-h
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
ood_ratio: 0.5
detectors: [reto-pretrained, ensemble]
classifier:
  model: resnet20
  epochs: 200
  test_size: 4000
  seeds: [0, 1, 2]
  recipe: {milestones: [0.45, 0.7, 0.8, 0.9]}
settings:
  - {id_data: "cifar10", ood_data: "cifar10.1"}
