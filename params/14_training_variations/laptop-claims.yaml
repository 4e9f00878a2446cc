# The variations that the paper makes a claim about, with three seeds each. All else is as in
# laptop.yaml, whose networks are reused.
params_version: 1
profile: laptop-claims
settings:
  - {id_data: "cifar10", ood_data: ["cifar100", "photos-skimage"]}
seeds: [0, 1, 2]
data_seed: 0
model: quicknet
train_size: null
epochs: 12
validation_share: 0.05
members: 2
test_size: 2000
ood_ratio: 0.5
fine_tune_size: 2000
fine_tune_epochs: 2
fine_tune_rate: 0.03
variations:
  base: {}
  mixup: {recipe: {mixup: 1.0}}
  erase: {recipe: {augmentation: erase}}
  multi-step: {recipe: {schedule: steps, milestones: [0.5, 0.75], decay: 0.1}}
  no-weight-decay: {recipe: {weight_decay: 0}}
