# Every variation, on a smaller network than the paper's ResNet-34, with a short training and a
# short fine-tuning. Crops of the photographs in scikit-image stand in for the scene and texture
# sets.
params_version: 1
profile: laptop
settings:
  - {id_data: "cifar10", ood_data: ["cifar100", "photos-skimage"]}
seeds: [0]
data_seed: 0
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
variations:
  base: {seeds: [0, 1, 2]}
  mixup: {recipe: {mixup: 1.0}}
  blur: {recipe: {augmentation: blur}}
  equalize: {recipe: {augmentation: equalize}}
  colour-jitter: {recipe: {augmentation: colour-jitter}}
  erase: {recipe: {augmentation: erase}}
  perspective: {recipe: {augmentation: perspective}}
  autoaugment: {recipe: {augmentation: autoaugment}}
  nesterov: {recipe: {nesterov: true}}
  multi-step: {recipe: {schedule: steps, milestones: [0.5, 0.75], decay: 0.1}}
  no-weight-decay: {recipe: {weight_decay: 0}}
  gradient-penalty: {recipe: {gradient_penalty: 0.001, penalty_every: 8}}
  # No outside checkpoint fits this network, so ImageNet's ResNet-18, frozen, stands in for one.
  outside-checkpoint: {model: resnet18@64, train_size: 5000, epochs: 10, fine_tune_rate: 0.001}
