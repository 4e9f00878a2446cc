# The paper's network, its 100 epochs and its fine-tuning rate, with two members and a tenth of its
# batch: about fifteen core-hours. A stopped run resumes from the cache.
params_version: 1
profile: laptop-long
id_data: cifar10
corruptions: null
model: resnet20
train_size: null
epochs: 100
members: 2
seeds: [0]
test_size: 2000
ood_ratio: 0.5
fine_tune_size: 4000
fine_tune_epochs: 10
