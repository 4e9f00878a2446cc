# Figures 2 to 4 of the RETO paper are cartoons, with no protocol: only more draws and epochs.
params_version: 1
profile: paper
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
epochs: 2000
