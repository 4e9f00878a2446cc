# Embedded digits, blurred as if from another data set: a first look, in seconds.
params_version: 1
profile: smoke
seeds: [0]
