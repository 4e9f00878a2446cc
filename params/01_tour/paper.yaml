# The CIFAR-10 class split of the RETO paper's Table 1. For a GPU.
params_version: 1
profile: paper
id_data: cifar10:0-4
ood_data: cifar10:5-9
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
fine_tune_rate: 0.001
detectors: [reto, reto-pretrained, ensemble, ensemble-max-probability, msp, knn, mahalanobis]
