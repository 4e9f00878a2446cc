# Points in the plane, drawn five times.
params_version: 1
profile: laptop
seeds: [0, 1, 2, 3, 4]
epochs: 500
