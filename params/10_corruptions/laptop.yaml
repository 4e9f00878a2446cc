# All 15 corruptions, scaled down for a CPU: a small network, two members, a short fine-tuning and a
# small batch. The networks are the base ones of the training variations.
params_version: 1
profile: laptop
id_data: cifar10
corruptions: null
model: quicknet
train_size: null
epochs: 12
validation_share: 0.05
members: 2
seeds: [0, 1]
test_size: 400
ood_ratio: 0.5
fine_tune_size: 600
fine_tune_epochs: 2
fine_tune_rate: 0.03
