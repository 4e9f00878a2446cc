# Embedded digits, with no download.
params_version: 1
profile: smoke
id_data: digits:0,2,4,6,8
ood_data: digits:1,3,5,7,9
stand_in_model: pixels
test_size: 300
ood_ratio: 0.2
