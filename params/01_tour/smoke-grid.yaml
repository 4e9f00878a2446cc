# A sweep on the embedded digits: how much do more members help when unknown images are rare?
params_version: 1
profile: smoke-grid
id_data: digits:0-4
ood_data: digits:5-9
model: mlp
seeds: [0]
detectors: [reto, knn]
grid:
  members: [2, 5]
  ood_ratio: [0.1, 0.5]
