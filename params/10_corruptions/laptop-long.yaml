# From the fully trained classifier of benchmarks/cifar10_split.py, which knows five classes, and
# with the batch of the paper's Table 6. The fine-tuning is short, so it has ten times the paper's
# rate. On half of CIFAR-10, the classifier takes about 90 minutes on one core, the rest 40.
params_version: 1
profile: laptop-long
id_data: "cifar10:0-4"
corruptions: null
detectors: [reto-pretrained, msp]
model: resnet20
train_size: null
epochs: 100
members: 2
seeds: [0]
test_size: 1000
ood_ratio: 0.5
fine_tune_size: 1500
fine_tune_epochs: 3
fine_tune_rate: 0.01
