# Embedded digits: a first look, in seconds. So short a training shows the tables, and no effect.
params_version: 1
profile: smoke
seeds: [0]
