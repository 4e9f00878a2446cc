# Fashion-MNIST, on the class split of the RETO paper's Table 8.
params_version: 1
profile: laptop
id_data: fashion-mnist:0,2,3,7,8
ood_data: fashion-mnist:1,4,5,6,9
members: 5
seeds: [0, 1, 2]
epochs: 10
