# The RETO paper's Appendix K, on three of Cao et al.'s training sets. Their images need your own
# download. List each set in a CSV of paths and labels, as docs/images.md describes. For a GPU.
params_version: 1
profile: paper
stand_in: null
model: densenet121-imagenet
members: null  # five, or as many as there are classes
image_size: 128  # DenseNet's usual 224 needs 21 GB of memory for 35,000 images, and this 7
test_size: 0.8  # which leaves a fifth of even a short list for the oracle to tune on
seeds: [0, 1, 2]
epochs: 100
fine_tune_epochs: 10
detectors: [reto, reto-pretrained, discriminator, msp, odin, mahalanobis, mahalanobis-oracle, knn,
  autoencoder, vae, gan]
settings:
  - name: NIH, another domain
    id_data: medical/nih/known.csv
    ood_data: medical/nih/other-domain.csv
  - name: NIH, a faulty acquisition
    id_data: medical/nih/known.csv
    ood_data: medical/nih/faulty.csv
  - name: NIH, an unseen condition
    id_data: medical/nih/known.csv
    ood_data: medical/nih/unseen.csv
  - name: PadChest, another domain
    id_data: medical/padchest/known.csv
    ood_data: medical/padchest/other-domain.csv
  - name: PadChest, a faulty acquisition
    id_data: medical/padchest/known.csv
    ood_data: medical/padchest/faulty.csv
  - name: PadChest, an unseen condition
    id_data: medical/padchest/known.csv
    ood_data: medical/padchest/unseen.csv
  - name: DRD, another domain
    id_data: medical/drd/known.csv
    ood_data: medical/drd/other-domain.csv
  - name: DRD, a faulty acquisition
    id_data: medical/drd/known.csv
    ood_data: medical/drd/faulty.csv
  - name: DRD, an unseen condition
    id_data: medical/drd/known.csv
    ood_data: medical/drd/unseen.csv
