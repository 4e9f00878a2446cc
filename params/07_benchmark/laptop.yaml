# The Fashion-MNIST split as in the paper's Table 8, and the CIFAR-10 split scaled down for a CPU.
# There, every network from scratch gets 15 epochs and every fine-tuning 3.
params_version: 1
profile: laptop
detectors: [reto, reto-pretrained, ensemble, msp, mahalanobis, mahalanobis-oracle,
  mahalanobis-transductive, outlier-exposure, dpn, mcd, discriminator, odin, maxlogit, energy,
  react, gram, vim, feature-knn, relative-mahalanobis, knn, autoencoder, vae, gan]
outliers: cifar100  # a subset of the withdrawn 80 Million Tiny Images, which the paper uses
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
    per_detector:
      dpn: {init: pretrained}
    detectors: [reto, reto-pretrained, ensemble, msp, mahalanobis, mahalanobis-oracle,
      mahalanobis-transductive, outlier-exposure, dpn, mcd, discriminator, odin, maxlogit, energy,
      react, gram, vim, feature-knn, relative-mahalanobis, knn]
