# %% Exercise 1
def erase(images, side):
    erased = images.clone()
    for image in erased:
        top, left = (int(torch.randint(length - side + 1, ())) for length in image.shape)
        image[top : top + side, left : left + side] = torch.rand(side, side)
    return erased


# %% Exercise 2
def seeds_needed(effect, spread):
    count = 2
    while stats.t.ppf(0.975, 2 * count - 2) * spread * np.sqrt(2 / count) >= effect:
        count += 1
    return count
