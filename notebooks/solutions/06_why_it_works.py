# %% Exercise 1
# Yes: the check's first point is disputed at a disagreement of 0.02, and its second is not at 0.6.
def is_disputed(first, second):
    return first.argmax(axis=1) != second.argmax(axis=1)


# %% Exercise 2
# Behind the left class: a line that took in the cluster would lose that whole class.
def hiding_place():
    return (-3.9, -1.2)
