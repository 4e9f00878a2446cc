# Embedded digits and photos: a first look, in seconds.
params_version: 1
profile: smoke
seeds: [0, 1]
epochs: 30
fine_tune_epochs: 10
