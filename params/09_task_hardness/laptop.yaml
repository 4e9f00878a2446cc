# A small network measures the hardness, where the paper has VGG-16. The detectors are those of the
# benchmark and the corruptions notebook, and share their cache.
params_version: 1
profile: laptop
detectors: [reto-pretrained, msp, mahalanobis]
classifier: {model: quicknet, epochs: 4, test_size: 1500, seeds: [0, 1, 2]}
settings:
  - id_data: fashion-mnist:0,2,3,7,8
    ood_data: fashion-mnist:1,4,5,6,9
    model: mlp
    members: 5
    seeds: [0, 1, 2]
    epochs: 10
    fine_tune_epochs: 10
  - id_data: cifar10:0-4
    ood_data: cifar10:5-9
    model: resnet20
    members: 2
    seeds: [0]
    train_size: 5000
    test_size: 2000
    epochs: 15
    batch_size: 64
    recipe: {schedule: triangle}
    fine_tune_epochs: 3
    fine_tune_rate: 0.01
  - id_data: cifar10
    ood_data: [fashion-mnist, cifar10+gaussian_noise@5, cifar10+snow@5, cifar10+fog@2,
      cifar10+brightness@2]
    model: quicknet
    train_size: null
    epochs: 12
    validation_share: 0.05
    members: 2
    seeds: [0, 1]
    test_size: 400
    ood_ratio: 0.5
    fine_tune_size: 600
    fine_tune_epochs: 2
    fine_tune_rate: 0.03
