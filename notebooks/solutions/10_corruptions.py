# %% Exercise 1
def impulse_noise(images, share):
    draw = np.random.default_rng(0).random(images.shape)
    return np.where(draw < share / 2, 0, np.where(draw < share, 255, images)).astype(np.uint8)


# %% Exercise 2
def two_sided(score, usual):
    # The price: false alarms now come from both tails, so each tail gets half of them.
    rank = np.searchsorted(np.sort(usual), score) / len(usual)
    return abs(rank - 0.5)
