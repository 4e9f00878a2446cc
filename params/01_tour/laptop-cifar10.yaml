# The CIFAR-10 class split, scaled down for a CPU: 3 members and 20 epochs, where the paper has 5
# and 100. The fine-tuning rate is ten times the paper's, as chosen on a development split.
params_version: 1
profile: laptop-cifar10
id_data: cifar10:0-4
ood_data: cifar10:5-9
model: resnet20
members: 3
seeds: [0]
epochs: 20
fine_tune_epochs: 6
fine_tune_rate: 0.01
detectors: [reto-pretrained, ensemble, ensemble-max-probability, msp, knn, mahalanobis]
