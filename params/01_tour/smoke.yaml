# Embedded digits: a first look, in seconds.
params_version: 1
profile: smoke
id_data: digits:0-4
ood_data: digits:5-9
model: mlp
members: 5
seeds: [0]
training: {patience: 10}  # the members are best early, and most epochs would be spent after that
