# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
id_data: digits:0-4
ood_data: digits:5-9
seeds: [0, 1]
epochs: 30
fine_tune_epochs: 10
