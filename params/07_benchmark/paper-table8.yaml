# The RETO paper's Table 8. The paper names no network for the rivals, so they get the MLP too.
params_version: 1
profile: paper-table8
model: mlp
members: 5
seeds: [0, 1, 2]
epochs: 10
fine_tune_epochs: 10
outliers: emnist-letters
detectors: [knn, dpn, ensemble, outlier-exposure, mahalanobis-oracle, mahalanobis-transductive, mcd,
  reto, reto-pretrained]
settings:
  - {id_data: "mnist", ood_data: "fashion-mnist"}
  - {id_data: "fashion-mnist", ood_data: "mnist"}
  - {id_data: "mnist:0-4", ood_data: "mnist:5-9"}
  - {id_data: "fashion-mnist:0,2,3,7,8", ood_data: "fashion-mnist:1,4,5,6,9"}
