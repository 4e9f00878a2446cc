# Figure 3 of Mariani et al., with the SC-OOD labels of Yang et al. (2021). For a GPU.
params_version: 1
profile: paper
id_data: cifar10
pairs:
  - {joint: "tiny-imagenet:joint", disjoint: "tiny-imagenet:disjoint"}
  - {joint: "places365:joint", disjoint: "places365:disjoint"}
seeds: [0]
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
  gradient-penalty: {recipe: {gradient_penalty: 0.5, penalty_on: logits}}
  outside-checkpoint:  # the ResNet-34 weights that Lee et al. (2018) published
    checkpoint:
      path: checkpoints/resnet_{id_data}.pth
      mean: [0.4914, 0.4822, 0.4465]
      std: [0.2023, 0.1994, 0.2010]
