# Whole photographs of flowers, where the paper has Tiny ImageNet and LSUN. Scaled down for a CPU: a
# small network in place of ResNet-34, on 5,000 images.
params_version: 1
profile: laptop
settings:
  - {id_data: "cifar10", ood_data: "flowers"}
methods: [nearest, bilinear, bilinear-aliased, bicubic, bicubic-aliased, box, lanczos,
  lanczos-aliased]  # box-aliased is the same as nearest
seeds: [0, 1, 2]
model: quicknet
train_size: 5000
epochs: 6
batch_size: null
validation_share: 0.05
members: 2
test_size: 400
ood_ratio: 0.5
fine_tune_size: 400
fine_tune_epochs: 2
fine_tune_rate: 0.03
