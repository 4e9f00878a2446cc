# %% Exercise 1
def alias(cycles, step):
    return abs(cycles * step - round(cycles * step))


# %% Exercise 2
def trick():
    image = np.zeros((1, 64, 64, 1), np.uint8)
    image[:, 4::8, 4::8] = 255
    return image


# %% Exercise 3
from scipy.ndimage import gaussian_filter


def shrink(photo):
    return gaussian_filter(photo.astype(float), sigma=(4, 4, 0))[4::8, 4::8]
