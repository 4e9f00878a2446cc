# The Fashion-MNIST split with the MLP, where the paper has CIFAR and convolutional networks. The
# grid and the long training use a tenth of the images.
params_version: 1
profile: laptop
model: mlp
members: 5
seeds: [0, 1, 2]
epochs: 10
fine_tune_epochs: 10
settings:
  - {id_data: "fashion-mnist:0,2,3,7,8", ood_data: "fashion-mnist:1,4,5,6,9"}
grid_setting: &a-tenth
  id_data: fashion-mnist:0,2,3,7,8
  ood_data: fashion-mnist:1,4,5,6,9
  train_size: 3000
  test_size: 1000
learning_rates: [0.0001, 0.001, 0.01]
batch_sizes: [32, 128, 512]
long_setting: *a-tenth
long_epochs: 60
