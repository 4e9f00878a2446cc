# %% Exercise 1
def spread(group, known):
    return group.var(axis=0).sum() / known.var(axis=0).sum()


# %% Exercise 2
def without_look(vectors, class_means):
    return vectors - (vectors - class_means).mean(axis=0)
