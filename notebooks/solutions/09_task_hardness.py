# %% Exercise 1
def nothing_to_find(images):
    # The loss falls because the network memorises. Only held-out images can show a real difference.
    return np.random.default_rng(0).permutation(len(images)) % 2 == 0


# %% Exercise 2
def blind_loss(share):
    # The best answer is q = share, so rare unknown images would make any setting seem easy.
    return -share * np.log(share) - (1 - share) * np.log(1 - share)


# %% Exercise 3
from math import comb


def p_value(right, count):
    return sum(comb(count, k) for k in range(right, count + 1)) / 2**count
