# Figure 10 of the RETO paper. For a GPU.
params_version: 1
profile: paper
id_data: cifar100
ood_data: svhn
test_size: 20000
ood_ratio: 0.5
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
