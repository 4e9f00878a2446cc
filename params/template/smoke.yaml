# Any of the notebook's parameters. Put a laptop.yaml beside this file for a longer run.
params_version: 1
profile: smoke
id_data: digits:0-4
ood_data: digits:5-9
seeds: [0, 1, 2]
neighbours: [1, 4, 16, 64]
