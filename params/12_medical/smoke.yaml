# Embedded digits and photos as a stand-in: a first look, in seconds.
params_version: 1
profile: smoke
seeds: [0, 1]
epochs: 20
