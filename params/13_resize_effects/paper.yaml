# Figures 1 and 2 of Mariani et al. For a GPU.
params_version: 1
profile: paper
settings:
  - {id_data: "cifar10", ood_data: ["tiny-imagenet", "lsun"]}
methods: null
resized_copies: [tiny-imagenet-odin, lsun-odin]
seeds: [0, 1, 2]
model: resnet34
recipe: {padding: zeros}
members: 5
train_size: null
test_size: null
ood_ratio: null
epochs: 200
batch_size: null
validation_share: 0.02
fine_tune_epochs: 10
fine_tune_rate: 0.001
