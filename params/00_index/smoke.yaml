# The index reads no data set, so its profiles are alike.
params_version: 1
profile: smoke
