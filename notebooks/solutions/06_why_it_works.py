# %% Exercise 1
# Yes: (0.51, 0.49) and (0.49, 0.51) dispute a point, and (1, 0) and (0.6, 0.4) do not.
def is_disputed(first, second):
    return first.argmax(axis=1) != second.argmax(axis=1)


# %% Exercise 2
# Behind the left class: a line that took in the cluster would lose that whole class.
def hiding_place():
    return (-3.9, -1.2)
