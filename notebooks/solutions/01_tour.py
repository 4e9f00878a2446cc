# %% Exercise 1
def auroc_by_counting(is_ood, scores):
    unknown, known = scores[is_ood][:, None], scores[~is_ood]
    return np.mean((unknown > known) + (unknown == known) / 2)


# %% Exercise 2
def with_one_label():
    # All members learn the same label on the unknown digits, so they agree there.
    return disagreement([train_member(made_up_label=0, seed=k) for k in range(3)])
