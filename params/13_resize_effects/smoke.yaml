# Embedded digits against crops of the embedded photos: a first look, in seconds.
params_version: 1
profile: smoke
seeds: [0, 1]
