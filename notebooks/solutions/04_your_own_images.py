# %% Exercise 1
def near_misses(table, count):
    return table[~table["flagged"]].nlargest(count, "score")["path"]


# %% Exercise 2
# detect warns that the whole batch looks shifted.
def other_camera(images):
    return images // 2 + 100
