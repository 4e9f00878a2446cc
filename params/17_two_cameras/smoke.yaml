# Embedded digits, with haze for the second camera.
params_version: 1
profile: smoke
id_data: digits:0-5
ood_data: digits:7
model: pixels
seeds: [0, 1, 2]
