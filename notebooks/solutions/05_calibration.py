# %% Exercise 1
def threshold_for(calibration_scores, alpha):
    rank = int(alpha * (len(calibration_scores) + 1))
    return np.sort(calibration_scores)[-rank] if rank else np.inf


# %% Exercise 2
# 1 / (n + 1) <= q u / m. The rarer the unknown images, the more known ones it takes.
def images_needed(m, u, q):
    return int(np.ceil(m / (q * u))) - 1


# %% Exercise 3
# It is q times the known share of the batch.
def simulated_fdr(unknown, q):
    is_known = np.arange(100) >= round(100 * unknown)
    batches = np.random.default_rng(0).uniform(size=(2000, 100)) * is_known
    flags = [calibration.benjamini_hochberg(p, q) for p in batches]
    return np.mean([np.sum(each & is_known) / max(each.sum(), 1) for each in flags])
