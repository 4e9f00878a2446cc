# %% Exercise 1
def false_alarms(is_ood, score):
    from_the_top = np.sort(score[is_ood])[::-1]
    threshold = from_the_top[int(np.ceil(0.95 * len(from_the_top))) - 1]
    return np.mean(score[~is_ood] >= threshold)


# %% Exercise 2
def gap_interval(is_ood, first, second):
    draws = np.random.default_rng(0).integers(len(is_ood), size=(200, len(is_ood)))
    gaps = [count_pairs(is_ood[r], first[r]) - count_pairs(is_ood[r], second[r]) for r in draws]
    return np.percentile(gaps, [2.5, 97.5])


# %% Exercise 3
def shift(logits):
    # Cross-entropy sees only the softmax, so nothing in the loss makes the energy a good score.
    return -logits.logsumexp(1, keepdim=True)
