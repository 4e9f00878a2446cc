# The base and the four variations that the paper makes claims about, with five paired seeds and
# large batches. With 8,000 training images, the 25 networks take about 80 minutes on one core.
params_version: 1
profile: laptop-seeds
settings:
  - {id_data: "cifar10", ood_data: ["cifar100", "photos-skimage"]}
detectors: [msp, mahalanobis]
seeds: [0, 1, 2, 3, 4]
data_seed: 0
model: quicknet
train_size: 8000
epochs: 12
batch_size: null
validation_share: 0.05
test_size: 4000
ood_ratio: 0.5
variations:
  base: {}
  mixup: {recipe: {mixup: 1.0}}
  erase: {recipe: {augmentation: erase}}
  multi-step: {recipe: {schedule: steps, milestones: [0.5, 0.75], decay: 0.1}}
  no-weight-decay: {recipe: {weight_decay: 0}}
