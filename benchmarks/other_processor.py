"""Does a saved patch detector's threshold hold on another processor, which rounds differently?

python benchmarks/other_processor.py

A stand-in plays that processor: the pixels' mean moves by a millionth, which is about the last bit
of a float32. The images are good screws, so every flag is false.
"""

import os
from dataclasses import replace

import numpy as np
from common import save, show

from ood_lib import detect
from ood_lib.support.storage import data_dir

SIZES = {"auto": (80, 41), "float32": (12, 6)}  # known and later images; float32 is the control


def measure(precision: str) -> dict:
    os.environ["OOD_LIB_PRECISION"] = precision
    folders = (data_dir() / "screw" / part / "good" for part in ("train", "test"))
    sizes = SIZES[precision]
    known, later = (sorted(f.iterdir())[:size] for f, size in zip(folders, sizes, strict=True))
    detector = detect(known, later[:1], look="patches").detector
    here = detector.score(later, fpr=0.1)

    backbone = detector._side.scorer.backbone
    mean = tuple(each + 1e-6 for each in backbone.preparation.mean)
    moved = replace(backbone, preparation=replace(backbone.preparation, mean=mean))
    detector._side.scorer.backbone = moved
    there = detector.score(later, fpr=0.1)
    change = there.scores - here.scores
    return {
        "precision": backbone.precision,
        "known": len(known),
        "later": len(later),
        "mean_change": change.mean(),
        "deviation": change.std(ddof=1),
        "largest_change": np.abs(change).max(),
        "flags_here": here.flagged.sum(),
        "flags_there": there.flagged.sum(),
        "changed_answers": np.sum(here.flagged != there.flagged),
    }


if __name__ == "__main__":
    show(save("other_processor", [measure(precision) for precision in SIZES]))
