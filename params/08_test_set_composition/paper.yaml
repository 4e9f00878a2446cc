# The RETO paper's Figures 6 and 11. Its text does not list the grid, so this one is ours. For a
# GPU.
params_version: 1
profile: paper
id_data: cifar10
ood_data: cifar10+snow@5
test_sizes: [100, 500, 1000, 5000, 10000]
ood_ratios: [0.01, 0.05, 0.1, 0.25, 0.5]
detect_model: dinov2-small
model: resnet20
members: 5
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
