"""What the members of a long RETO run gave on their batch, to explore without training."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.detectors.reto import disagreement
from ood_lib.metrics import all_metrics, auroc
from ood_lib.runner.plan import bundled
from ood_lib.support.errors import InputError
from ood_lib.support.storage import Arrays, prefixed, read_bundle, under, write_bundle

KIND, VERSION = "member's outputs", 1
# Each epoch's outputs on the whole batch would take megabytes. A batch is in random order.
TRACKED_IMAGES = 500


def _checksums(images: np.ndarray) -> np.ndarray:
    """Copies of a data set differ in their order, so an image is known again by its pixels."""
    return np.array([zlib.crc32(image.tobytes()) for image in images], np.uint32)


def keep_member(
    file: Path,
    about: dict[str, Any],
    history: pd.DataFrame,
    by_epoch: np.ndarray,
    outputs: np.ndarray,
    batch: np.ndarray,
    is_ood: np.ndarray,
) -> None:
    """``by_epoch`` is (epochs, tracked images, classes), and ``outputs`` is (images, classes).

    The classes are in the order of ``about["classes"]``.
    """
    took_label = by_epoch.argmax(axis=2) == about["classes"].index(about["made_up_label"])
    is_unknown = is_ood[:TRACKED_IMAGES]
    curves = history.assign(
        test_id=took_label[:, ~is_unknown].mean(axis=1),
        test_ood=took_label[:, is_unknown].mean(axis=1),
    )
    arrays = {
        "outputs": outputs.astype(np.float16),
        "tracked": np.rint(255 * by_epoch).astype(np.uint8),
        "checksums": _checksums(batch),
        "is_ood": is_ood,
    }
    arrays |= prefixed("curves", {str(name): column.to_numpy() for name, column in curves.items()})
    write_bundle(file, KIND, VERSION, about, arrays)


class KeptMembers:
    """Answers like the fitted RETO, but only for the images of its batch."""

    def __init__(self, files: Iterable[Path]) -> None:
        abouts, kept = zip(*(read_bundle(file, KIND, VERSION) for file in files), strict=True)
        self._kept: tuple[Arrays, ...] = kept
        if not all(np.array_equal(each["checksums"], kept[0]["checksums"]) for each in kept):
            raise InputError("These members had different batches. Train all on one copy of it.")
        self.about = {name: abouts[0][name] for name in abouts[0] if name != "made_up_label"}
        self.classes_ = np.array(self.about.pop("classes"))
        self.artificial_labels_ = np.array([about["made_up_label"] for about in abouts])
        self.is_ood = kept[0]["is_ood"]
        self.outputs = np.stack([each["outputs"] for each in kept], dtype=float)
        self._row_of = {checksum: row for row, checksum in enumerate(kept[0]["checksums"])}

    def member_probabilities(self, images: np.ndarray) -> np.ndarray:
        """(members, images, classes)."""
        checksums = _checksums(images)
        if not all(checksum in self._row_of for checksum in checksums):
            raise InputError(
                "The members' outputs are kept only for their batch. Give the test images of "
                f"load_setting({self.about['id_data']!r}, {self.about['ood_data']!r})."
            )
        return self.outputs[:, [self._row_of[checksum] for checksum in checksums]]

    def ood_score(self, images: np.ndarray) -> np.ndarray:
        return disagreement(self.member_probabilities(images))

    def by_size(self) -> pd.DataFrame:
        """A row for each size of the ensemble: the mean of the metrics over all such subsets."""
        rows = [
            {"members": size} | all_metrics(self.is_ood, disagreement(np.stack(subset)))
            for size in range(2, len(self.outputs) + 1)
            for subset in combinations(self.outputs, size)
        ]
        by_size = pd.DataFrame(rows).groupby("members", as_index=False)
        lowest, highest = by_size["auroc"].min()["auroc"], by_size["auroc"].max()["auroc"]
        return by_size.mean().assign(lowest_auroc=lowest, highest_auroc=highest)

    def curves(self) -> pd.DataFrame:
        """A row for each member and epoch. Of the batch, only the tracked images count."""
        tracked = np.stack([each["tracked"] for each in self._kept], axis=1) / 255
        aurocs = [auroc(self.is_ood[:TRACKED_IMAGES], disagreement(epoch)) for epoch in tracked]
        tables = [
            pd.DataFrame(under("curves", each)).assign(member=member, auroc=aurocs)
            for member, each in enumerate(self._kept)
        ]
        return pd.concat(tables, ignore_index=True)


def headline_members() -> KeptMembers:
    """Those that ``benchmarks/headline.py`` has trained on the whole CIFAR-10 split."""
    return KeptMembers(sorted((bundled("results") / "benchmarks/headline").glob("*.safetensors")))
