# %% Exercise 1
def in_test(patients):
    everyone = np.random.default_rng(0).permutation(np.unique(patients))
    return np.isin(patients, everyone[: round(0.4 * len(everyone))])


# %% Exercise 2
def precision(found, false_alarms, rare):
    # 0.09 for the figures in the task: ten false alarms for each true one.
    return found * rare / (found * rare + false_alarms * (1 - rare))


# %% Exercise 3
def rebuilding_error(train, new, latent):
    mean = train.mean(0)
    directions = np.linalg.svd(train - mean, full_matrices=False)[2][:latent]
    lost = (new - mean) - (new - mean) @ directions.T @ directions
    return (lost**2).sum(1)
