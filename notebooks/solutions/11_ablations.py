# %% Exercise 1
def hidden_by_the_mean():
    return np.array([[[0.5, 0.5], [1, 0]], [[0.5, 0.5], [0, 1]]])


# %% Exercise 2
def mutual_information(f):
    return entr(f.mean(0)).sum(1) - entr(f).sum(2).mean(0)


# %% Exercise 3
def chosen(losses, patience):
    best = 0
    for epoch, loss in enumerate(losses):
        if loss < losses[best]:
            best = epoch
        elif epoch - best >= patience:
            break
    return best
