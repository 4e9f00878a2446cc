# %% Exercise 1
def worst_pair(outputs, is_ood):
    pairs = combinations(range(len(outputs)), 2)
    return min(pairs, key=lambda pair: auroc(is_ood, disagreement(outputs[list(pair)])))


# %% Exercise 2
# Two members give only 0 or 1, so most images tie, and the ranking among them is lost.
def split_votes(outputs):
    votes = np.argmax(outputs, axis=2)
    return np.mean([first != second for first, second in combinations(votes, 2)], axis=0)
