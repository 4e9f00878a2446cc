# The laptop profile already has the split and the network of the RETO paper. This adds seeds.
params_version: 1
profile: paper
id_data: fashion-mnist:0,2,3,7,8
ood_data: fashion-mnist:1,4,5,6,9
members: 5
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
epochs: 10
