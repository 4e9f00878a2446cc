# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
detectors: [reto, reto-pretrained, ensemble, msp, mahalanobis, mahalanobis-oracle,
  mahalanobis-transductive, outlier-exposure, dpn, mcd, discriminator, odin, maxlogit, energy,
  react, gram, vim, feature-knn, relative-mahalanobis, knn, autoencoder, vae, gan,
  ash, scale, dice, gen, she, nnguide]
epochs: 20
fine_tune_epochs: 10
seeds: [0, 1]
settings:
  - {id_data: "digits:0-4", ood_data: "digits:5-9"}
