# The whole CIFAR-10 class split of the RETO paper's Table 1. For a GPU.
params_version: 1
profile: paper
id_data: cifar10:0-4
ood_data: cifar10:5-9
stand_in_model: dinov2-small
train_size: null
test_size: null
ood_ratio: null
