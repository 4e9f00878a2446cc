# A CIFAR-10 class split, where the paper has CIFAR-10 against snow. All detectors get the same
# frozen DINOv2 features, where the paper trains ResNet-20.
params_version: 1
profile: laptop
id_data: cifar10:0-4
ood_data: cifar10:5-9
train_size: 1000
test_size: 1250
ood_ratio: 0.36
test_sizes: [50, 200, 800]
ood_ratios: [0.01, 0.05, 0.2, 0.5]
model: dinov2-small
detect_model: dinov2-small
seeds: [0, 1, 2]
epochs: 10
fine_tune_epochs: 10
