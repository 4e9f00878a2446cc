# %% Exercise 1
from itertools import permutations


def luck_of_r(a, b):
    observed = np.corrcoef(a, b)[0, 1]
    return np.mean([np.corrcoef(a, order)[0, 1] >= observed - 1e-12 for order in permutations(b)])


# %% Exercise 2
def partial_r(a, b, quality):
    left_over = [each - np.polyval(np.polyfit(quality, each, 1), quality) for each in (a, b)]
    return np.corrcoef(left_over)[0, 1]
