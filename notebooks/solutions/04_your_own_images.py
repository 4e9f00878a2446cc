# %% Exercise 1
def near_misses(table, count):
    return table[~table["flagged"]].nlargest(count, "score")["path"]


# %% Exercise 2
# detect calls it known classes in a new look.
def other_camera(images):
    return images // 2 + 100
