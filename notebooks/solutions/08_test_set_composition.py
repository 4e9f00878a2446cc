# %% Exercise 1
def noise_floor(labelled, known_in_batch):
    # Each puts this much on its own made-up label, and the rest on the true one. So a batch that
    # is large beside the training set raises the scores of its known images.
    return known_in_batch / (labelled + known_in_batch)


# %% Exercise 2
def luck(known, unknown):
    # The rarer side sets the error: ten times as many known images hardly help.
    random = np.random.default_rng(0)
    low, high = random.normal(0, 1, (300, 1, known)), random.normal(1.5, 1, (300, unknown, 1))
    return (high > low).mean((1, 2)).std()
