# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
id_data: digits:0-4
ood_data: digits:5-9
members: 3
seeds: [0, 1, 2]
epochs: 30
