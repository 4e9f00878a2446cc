# Brain MRI slices, scaled down for a CPU: 32 pixels, a small network and a short fine-tuning.
params_version: 1
profile: laptop
stand_in: the faulty acquisition is generated; slices of one patient may lie on both sides
model: cnn
image_size: 32
members: 3
seeds: [0, 1, 2]
test_size: 300
epochs: 15
batch_size: 32
fine_tune_epochs: 4
fine_tune_rate: 0.01
detectors: [reto-pretrained, discriminator, msp, odin, mahalanobis, knn, autoencoder, vae]
settings:
  - name: another domain
    id_data: &known mri:no_tumor,glioma_tumor,meningioma_tumor
    ood_data: flowers
  - name: a faulty acquisition
    id_data: *known
    ood_data: mri:no_tumor,glioma_tumor,meningioma_tumor+motion_blur@2
  - name: an unseen condition
    id_data: *known
    ood_data: mri:pituitary_tumor
