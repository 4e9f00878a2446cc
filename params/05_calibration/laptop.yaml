# CIFAR-10 on DINOv2 features.
params_version: 1
profile: laptop
id_data: cifar10:0-4
ood_data: cifar10:5-9
model: dinov2-small
train_size: 2000
test_size: 1000
ood_ratio: 0.2
draws: 30
epochs: 20
