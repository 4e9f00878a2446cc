# A stand-in with no medical images: small grey pictures of one subject on black, as X-rays are.
params_version: 1
profile: laptop
stand_in: Fashion-MNIST and CIFAR-10 stand in for medical images
model: mlp
seeds: [0, 1, 2]
train_size: 7500
test_size: 2000
epochs: 10
fine_tune_epochs: 10
detectors: [reto, reto-pretrained, discriminator, msp, odin, mahalanobis, mahalanobis-oracle, knn,
  autoencoder, vae, gan]
settings:
  - name: another domain
    id_data: fashion-mnist:0,2,3,7,8
    ood_data: cifar10
  - name: a faulty acquisition
    id_data: fashion-mnist:0,2,3,7,8
    ood_data: fashion-mnist:0,2,3,7,8+motion_blur@2
  - name: an unseen condition
    id_data: fashion-mnist:0,2,3,7,8
    ood_data: fashion-mnist:1,4,5,6,9
