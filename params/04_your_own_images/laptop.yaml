# Set train_dir and new_dir for your own images. Without them, CIFAR-10 stands in.
params_version: 1
profile: laptop
id_data: cifar10:0-4
ood_data: cifar10:5-9
stand_in_model: dinov2-small
train_size: 1000
test_size: 400
ood_ratio: 0.2
