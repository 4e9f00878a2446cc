# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
id_data: digits
seeds: [0, 1]
epochs: 20
fine_tune_epochs: 10
