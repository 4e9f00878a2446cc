"""Which stored values are black and white: found once for the known images, kept for new ones.

8-bit images are taken as they are. Other types get 0-1, 0-255, 0-65,535 or a sensor's range if that
keeps their detail, and are otherwise stretched. Stray pixels do not move a range, and are clipped.
Two normalisations that give nearly the same range cannot be told apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ood_lib.support.errors import InputError

SAMPLE_SIZE = 500  # images that a scale is found from
EIGHT_BIT, SIXTEEN_BIT, INTEGER, FLOAT = "8-bit", "16-bit", "integer", "float"
USUAL_WHITES = (1, 255, 65535)
SENSOR_WHITES = (1023, 4095, 16383)  # 10, 12 and 14 bits in a wider type
OVERSHOOT = 0.1  # of a range: what resizing or mild noise adds
FEW = 8  # images, too few to tell a range by their extremes


class Range(NamedTuple):
    black: float
    white: float
    typical: float = 0  # the brightest value of a typical known image

    @property
    def is_usual(self) -> bool:
        return self.black == 0 and self.white in USUAL_WHITES

    @property
    def is_stretched(self) -> bool:
        return self.black != 0 or self.white not in USUAL_WHITES + SENSOR_WHITES

    def __str__(self) -> str:
        return f"{self.black:.5g} to {self.white:.5g}"

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """float32 with black at 0 and white at 1, neither rounded nor clipped."""
        shifted = values - self.black if self.black else values
        return np.divide(shifted, self.white - self.black, dtype=np.float32)

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        # Doubles where the offset is large beside the range.
        levels = np.subtract(values, self.black, dtype=np.float64 if self.black else np.float32)
        if self.white in SENSOR_WHITES and not self.black:
            levels *= 256 / (self.white + 1)  # the top eight bits
        else:
            np.rint(levels * (255 / (self.white - self.black)), out=levels)
        return levels.clip(0, 255, out=levels).astype(np.uint8)


UNIT, BYTES = Range(0, 1), Range(0, 255)


def kind_of(values: np.ndarray) -> str:
    by_name = {"uint8": EIGHT_BIT, "uint16": SIXTEEN_BIT}
    return by_name.get(values.dtype.name, FLOAT if values.dtype.kind == "f" else INTEGER)


@dataclass(frozen=True)
class Scale:
    """A range for each type of value in a set. 8-bit images are always taken as they are."""

    ranges: dict[str, Range] = field(default_factory=dict)  # empty in a version 1 file
    is_grey: bool | None = None  # tells one colour image from three grey ones
    window: str = ""  # the commonest among DICOM files
    features: tuple[str, ...] = ()  # the headings of a feature table

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            return values
        return (self.ranges.get(kind_of(values)) or _by_itself(values)).to_bytes(values)

    def __str__(self) -> str:
        kinds = (kind for kind in self.ranges if kind != EIGHT_BIT)
        return ", ".join(f"{kind} values from {self.ranges[kind]}" for kind in kinds)

    def to_header(self) -> dict[str, Any]:
        return vars(self) | {"ranges": {kind: list(each) for kind, each in self.ranges.items()}}

    @classmethod
    def from_header(cls, header: dict[str, Any] | None) -> Scale:
        if header is None:
            return cls()
        ranges = {kind: Range(*each) for kind, each in header["ranges"].items()}
        features = tuple(header.get("features", ()))
        return cls(ranges, header["is_grey"], header.get("window", ""), features)


def _by_itself(values: np.ndarray) -> Range:
    """For an image that belongs to no set, and for detectors saved in version 1."""
    low, high = float(values.min()), float(values.max())
    whites = USUAL_WHITES if values.dtype.name not in ("uint16", "int32") else (65535,)
    white = next((white for white in whites if low >= -0.001 and high <= white * 1.001), None)
    return Range(0, white) if white else Range(low, high if high > low else low + 1)


def _measure(image: np.ndarray) -> list[float]:
    """The extremes without stray pixels, those with them, and the least step between values."""
    if image.dtype == np.uint8:
        return [0, 255, 0, 255, 1]
    values = image.ravel()
    strays = min(3 + values.size // 20_000, (values.size - 1) // 2)
    places = [strays, -1 - strays, 0, -1]
    low, high, least, most = np.partition(values, places)[places].astype(float)
    if low == high:  # all there is to see lies in those few pixels
        low, high = least, most
    steps = np.diff(np.unique(values[:: values.size // 1000 | 1]).astype(float))
    return [low, high, least, most, steps.min(initial=np.inf)]


class _Seen:
    """The values of some images of one type."""

    def __init__(self, kind: str, measures: list[list[float]]) -> None:
        self.kind = kind
        self.lows, self.highs, least, most, steps = np.array(measures).T
        self.step = np.quantile(steps[steps < np.inf], 0.5) if steps.min() < np.inf else np.inf
        # An image on another scale altogether must not darken all the others.
        low = np.quantile(self.lows, 0.1, method="higher")
        high = np.quantile(self.highs, 0.9, method="lower")
        reach = 8 * (high - low) if high > low else np.inf
        alike = (self.lows >= low - reach) & (self.highs <= high + reach)
        alike |= not alike.any()
        self.low, self.high = float(self.lows[alike].min()), float(self.highs[alike].max())
        reach = (self.high - self.low) / 2
        self.least = float(least[least >= self.low - reach].min(initial=self.low))
        self.most = float(most[most <= self.high + reach].max(initial=self.high))

    def range(self) -> Range:
        """A usual range if it holds the values and keeps their detail; else they are stretched."""
        typical, slack = float(np.median(self.highs)), OVERSHOOT * (self.kind == FLOAT)
        for white in USUAL_WHITES + (() if self.kind == FLOAT else SENSOR_WHITES):
            holds = -slack * white <= self.low and self.high <= (1 + slack) * white
            is_bright = white == 1 or self.high > white / 15
            is_lossless = is_bright and self.step >= 0.999 * white / 255
            if holds and (is_lossless or self.high - self.low > white / 4):
                return Range(0, white, typical)
        if self.least == self.most:
            return Range(min(self.least, 0), max(self.most, 0), typical)
        return Range(self.least, self.most, typical)

    def beyond(self, given: Range) -> np.ndarray:
        slack = OVERSHOOT * (given.white - given.black)
        return (self.lows < given.black - slack) | (self.highs > given.white + slack)

    def share_lost(self, given: Range) -> float:
        """Of the images, which the range clips or turns blank."""
        spans = self.highs - self.lows
        is_flattened = (spans > 0) & (spans < (given.white - given.black) / 255 * 0.99)
        return float(np.mean(self.beyond(given) | is_flattened))

    def fits(self, known: Range) -> bool:
        own = self.range()
        if own[:2] == known[:2]:
            return True
        is_dark = self.high - known.black < (known.typical - known.black) / 2
        is_centred = known.black < -OVERSHOOT * (known.white - known.black)
        # One bright normalised image can lie within 0-1 too, but it has coarser steps.
        is_plain = own.is_usual and (len(self.lows) >= FEW or self.step < 1.5 * own.white / 255)
        is_narrower = known.black < -1.2 and np.allclose(own[:2], (-1, 1), atol=OVERSHOOT)
        is_normalised_otherwise = is_centred and (is_plain or is_narrower)
        return not (is_dark or is_normalised_otherwise or self.beyond(known).mean() > 0.5)

    def range_beside(self, known: dict[str, Range]) -> tuple[Range, bool]:
        """The range to read new images by, and whether they surely match the known ones."""
        own, same = self.range(), known.get(self.kind)
        if same is not None:
            if self.kind != SIXTEEN_BIT and {own.white, same.white} == {1, 255}:
                return own, self.high == 0
            return same, self.fits(same)
        if all(each.is_usual for each in known.values()):
            is_unit = self.kind == FLOAT and not self.beyond(UNIT).any()
            return (UNIT, True) if is_unit else (own, own.is_usual)
        fitting = [each for each in known.values() if not each.is_usual and self.fits(each)]
        if not fitting or self.kind == EIGHT_BIT:
            return own, False
        return fitting[0], not fitting[0].is_stretched  # another type may have another offset


def without_gaps(values: np.ndarray, is_gap: np.ndarray) -> np.ndarray:
    """Padding and missing data become as dark as the darkest value, so that they set no range."""
    darkest = 0 if is_gap.all() else values[~is_gap].min()
    return np.where(is_gap, darkest, values).astype(values.dtype)


def on_white(values: np.ndarray, alpha: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """Viewers show transparent pixels as white, whatever colour lies under them."""
    whites = sorted(USUAL_WHITES + SENSOR_WHITES)[values.dtype.kind != "f" :]
    white = next((each for each in whites if each >= alpha.max()), alpha.max())
    opacity = alpha / white
    shown = values * (1 if is_premultiplied else opacity) + white * (1 - opacity)
    return (shown if values.dtype.kind == "f" else np.rint(shown)).astype(values.dtype)


def sample(items: Sequence[Any] | np.ndarray, most: int = SAMPLE_SIZE) -> list[Any]:
    count = min(len(items), most)
    return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]


def find_scale(
    images: Iterable[np.ndarray], name: str, known: Scale | None = None, strict: bool = False
) -> tuple[Scale, list[str]]:
    """The scale to read a set by, from a sample of it, and what the user should be told.

    ``strict`` refuses normalised values where the known images were plain pixels.
    """
    measures, is_grey = defaultdict(list), None
    for image in images:
        measures[kind_of(image)].append(_measure(image))
        if image.ndim == 3:
            is_grey = is_grey is not False and image.shape[2] < 3
    ranges, cautions = {}, []
    for kind, rows in measures.items():
        seen, doubt = _Seen(kind, rows), ""
        found = f"{name} has {kind} values from {seen.low:.5g} to {seen.high:.5g}"
        chosen = seen.range()
        is_normalised = kind == FLOAT and seen.low < -OVERSHOOT and not chosen.is_usual
        if known is None:
            if chosen.is_stretched:
                doubt = f"{found}, which is no usual range, so {chosen} is read as black to white."
        elif strict and is_normalised and all(each.is_usual for each in known.ranges.values()):
            raise InputError(
                f"{found}, outside the range of the known images. Give pixels in 0-1 or 0-255, "
                "without normalising them, or prepare both sets in the same way."
            )
        elif not known.ranges:
            if not chosen.is_usual:
                cautions.append(f"{found}, and this detector was saved without a range. Refit it.")
            continue
        else:
            chosen, is_sure = seen.range_beside(known.ranges)
            if not is_sure:
                doubt = (
                    f"{found}, but the known images have {str(known) or '8-bit values'}. If they "
                    "were stored or normalised with another range, the scores mean little: "
                    "prepare both sets in the same way."
                )
        if not doubt and (share := seen.share_lost(chosen)):
            doubt = (
                f"{name} is read by the range {chosen}, but about {max(share, 0.01):.0%} of its "
                f"{kind} images lie outside it or come out blank. Check that all were stored in "
                "the same way."
            )
        ranges[kind] = chosen
        cautions += [doubt] if doubt else []
    return Scale(ranges, is_grey), cautions
