# The three use cases on MedMNIST files in the working folder.
params_version: 1
profile: medmnist
stand_in: the faulty acquisition is generated
model: cnn
members: null
seeds: [0, 1, 2]
test_size: null
epochs: 15
detectors: [reto, reto-pretrained, discriminator, msp, odin, mahalanobis, mahalanobis-oracle, knn,
  autoencoder, vae, gan]
settings:
  - name: another domain
    id_data: bloodmnist.npz:0-5
    ood_data: dermamnist.npz
  - name: a faulty acquisition
    id_data: bloodmnist.npz:0-5
    ood_data: bloodmnist.npz:0-5+defocus_blur@3
  - name: an unseen condition
    id_data: bloodmnist.npz:0-5
    ood_data: bloodmnist.npz:6,7
