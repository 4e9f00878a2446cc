"""Do the new images have another resolution or resizing method than the training images?

A detector flags such a difference as readily as an unknown class (Mariani et al.).

The check changes no flag. Feature vectors, and saved detectors without the training images'
measures, get none. Another resolution is reported even if both sets are far larger than the
backbone's input, where it matters least.
"""

from __future__ import annotations

from collections import Counter

import numpy as np
from scipy.fft import dctn
from scipy.stats import hypergeom

from ood_lib.features.cache import Entry, FeatureCache
from ood_lib.features.extraction import Features
from ood_lib.images.decode import Picture, Pictures, open_picture, resized, stored_size
from ood_lib.images.files import UnreadableImageError
from ood_lib.images.resizing import high_frequency_energy

# Names the cache and the array in a saved detector. Raise the number when `measure` changes.
MEASURES = "resolution1"
COLUMNS = WIDTH, HEIGHT, ENERGY, ROLL_OFF, TAIL = range(5)
SAMPLE_SIZE = 256
SMALLEST_SIDE, LARGEST_SIDE = 8, 224  # finer detail than that reaches no backbone by default
ROUNDING_NOISE = 1 / 12  # the variance of rounding to whole levels

SIZE_QUANTILE, SIZE_FACTOR, SIZE_SHARE = 0.05, 1.1, 0.1
# In powers of ten: about the most that a single class moved each on the development splits.
MARGINS = {ENERGY: 0.6, ROLL_OFF: 0.3, TAIL: 0.13}
DETAIL_QUANTILE, END_QUANTILE = 0.2, 0.03
SIZE_LEVEL, DETAIL_LEVEL = 0.01, 0.001

OTHER_DETAIL = (
    "many new images differ from the training images in their fine detail, as if one set was "
    "shrunk without antialiasing, enlarged from a smaller size, or compressed in another way "
    "(a batch of one new texture can look so too)"
)
ADVICE = (
    "The flags may be an artefact of resizing: {}. A detector can take that for an unknown kind, "
    "and the stated rate then does not hold. Prepare both sets from their originals, at one size "
    "and with one method, and run again."
)


def measure(picture: Picture) -> np.ndarray:
    """The COLUMNS of one image. The last three are NaN for a tiny or a blank one."""
    # Decoding a JPEG at a small fraction would itself soften the detail that is measured.
    image = open_picture(picture, 2 * LARGEST_SIDE).convert("L")
    size = stored_size(picture)
    pixels = resized(image, min(image.height, LARGEST_SIDE), min(image.width, LARGEST_SIDE))
    energy = high_frequency_energy(pixels[None])[0]
    if min(pixels.shape) < SMALLEST_SIDE or energy == 0:
        return np.array([*size, np.nan, np.nan, np.nan], np.float32)
    # The amount of detail depends on the subject. How it fades towards the highest frequency
    # depends far more on the resizing: aliasing holds it up, and enlarging cuts it off.
    power = np.log10(dctn(pixels.astype(float), norm="ortho") ** 2 + ROUNDING_NOISE)
    quarter = np.maximum.outer(*(4 * np.arange(side) // side for side in pixels.shape))
    second, third, top = (power[quarter == band].mean() for band in (1, 2, 3))
    return np.array([*size, np.log10(energy), top - second, top - third], np.float32)


def measure_sample(pictures: Pictures | None, features: Features) -> np.ndarray:
    """The COLUMNS of some distinct images. Feature vectors give no rows."""
    if pictures is None:
        return np.empty((0, len(COLUMNS)), np.float32)
    # Fingerprints are hashes, so the first few are a random sample that file names cannot change.
    rows = np.unique(features.fingerprints, return_index=True)[1][:SAMPLE_SIZE]
    positions = {features.keys[row]: features.readable[row] for row in rows}
    cache = FeatureCache(MEASURES)
    entries, fresh = cache.get(positions), {}
    for key in positions.keys() - entries.keys():
        try:
            fresh[key] = Entry("", measure(pictures[positions[key]]))
        except UnreadableImageError:  # gone or changed since its features were read
            del positions[key]
    cache.put(fresh)
    entries |= fresh
    return np.array([entries[key].vector for key in positions]).reshape(-1, len(COLUMNS))


def resize_warnings(known: np.ndarray, new: np.ndarray) -> list[str]:
    """At most one warning, from the measures of the two samples."""
    if not len(known) or not len(new):
        return []
    finding = _other_size(known, new) or _other_detail(known, new)
    return [ADVICE.format(finding)] if finding else []


def _other_size(known: np.ndarray, new: np.ndarray) -> str | None:
    known_sides, new_sides = (np.sqrt(rows[:, WIDTH] * rows[:, HEIGHT]) for rows in (known, new))
    low, high = np.quantile(known_sides, [SIZE_QUANTILE, 1 - SIZE_QUANTILE])
    known_odd, new_odd = (
        (sides < low / SIZE_FACTOR) | (sides > high * SIZE_FACTOR)
        for sides in (known_sides, new_sides)
    )
    if new_odd.mean() - known_odd.mean() < SIZE_SHARE or _chance(known_odd, new_odd) > SIZE_LEVEL:
        return None
    subject = "the new images have" if len(new) > 1 else "the new image has"
    if not new_odd.all():
        subject = f"about {new_odd.mean():.0%} of {subject}"
    return (
        f"{subject} another resolution ({_typical_size(new[new_odd])} pixels) than the training "
        f"images ({_typical_size(known[~known_odd])})"
    )


def _other_detail(known: np.ndarray, new: np.ndarray) -> str | None:
    """Has either end of a measure's distribution moved outwards by more than its margin?"""
    known, new = (rows[np.isfinite(rows[:, ENERGY])] for rows in (known, new))
    if not len(known) or not len(new):
        return None
    for column, margin in MARGINS.items():
        for sign in (-1, 1):
            usual, seen = sign * known[:, column], sign * new[:, column]
            # Tiny images have few frequencies, and so vary more than the margin by themselves.
            limit = np.quantile(usual, 1 - DETAIL_QUANTILE) + max(margin, usual.std())
            # One texture can lie at the very end of the known ones, and fill a whole batch.
            limit = max(limit, np.quantile(usual, 1 - END_QUANTILE) + margin / 3)
            beyond = seen > limit
            if beyond.mean() > DETAIL_QUANTILE and _chance(usual > limit, beyond) < DETAIL_LEVEL:
                return OTHER_DETAIL
    return None


def _chance(known: np.ndarray, new: np.ndarray) -> float:
    """Fisher's exact test: the chance that so many of the marked images are new ones."""
    marked = known.sum() + new.sum()
    return float(hypergeom.sf(new.sum() - 1, len(known) + len(new), marked, len(new)))


def _typical_size(rows: np.ndarray) -> str:
    sizes = Counter((int(row[WIDTH]), int(row[HEIGHT])) for row in rows)
    (width, height), _ = sizes.most_common(1)[0]
    return f"{'such as ' * (len(sizes) > 1)}{width} \N{MULTIPLICATION SIGN} {height}"
