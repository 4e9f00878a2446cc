# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
seeds: [0, 1]
members: 3
epochs: 30
fine_tune_epochs: 10
long_epochs: 100
