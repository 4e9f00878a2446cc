# Embedded digits, with no download.
params_version: 1
profile: smoke
id_data: digits:0-4
ood_data: digits:5-9
model: pixels
train_size: 540
test_size: 300
ood_ratio: 0.2
draws: 10
epochs: 60
