# A smaller network than the paper's ResNet-34: the base one of the training variations. Crops of
# the photographs in scikit-image stand in for TinyImageNet and LSUN.
params_version: 1
profile: laptop
settings:
  - {id_data: "cifar10", ood_data: "photos-skimage"}
methods: [nearest, bilinear, bilinear-aliased, bicubic, bicubic-aliased, box, lanczos,
  lanczos-aliased]  # box-aliased is the same as nearest
seeds: [0, 1, 2]
model: quicknet
train_size: null
epochs: 12
batch_size: null
validation_share: 0.05
members: 2
test_size: 1000
ood_ratio: 0.5
fine_tune_size: 1000
fine_tune_epochs: 2
fine_tune_rate: 0.03
