# The Fashion-MNIST split of the paper's Table 8, with every detector that needs no frozen backbone.
# A CIFAR-10 classifier takes hours to train, so that split is in benchmarks/cifar10_split.py.
params_version: 1
profile: laptop
detectors: [reto, reto-pretrained, ensemble, msp, mahalanobis, mahalanobis-oracle,
  mahalanobis-transductive, outlier-exposure, dpn, mcd, discriminator, odin, maxlogit, energy, gen,
  react, ash, scale, dice, she, nnguide, gram, vim, feature-knn, relative-mahalanobis, knn,
  autoencoder, vae, gan]
outliers: cifar100  # a subset of the withdrawn 80 Million Tiny Images, which the paper uses
settings:
  - id_data: fashion-mnist:0,2,3,7,8
    ood_data: fashion-mnist:1,4,5,6,9
    model: mlp
    members: 5
    seeds: [0, 1, 2]
    epochs: 10
    fine_tune_epochs: 10
