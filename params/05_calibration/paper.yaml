# Neither paper has this experiment; this is the laptop run with more images and draws.
params_version: 1
profile: paper
id_data: cifar10:0-4
ood_data: cifar10:5-9
model: dinov2-small
train_size: 10000
test_size: 4000
ood_ratio: 0.2
draws: 200
epochs: 20
