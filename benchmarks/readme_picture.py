"""Draw the pictures of the README and the results page.

python benchmarks/readme_picture.py [flowers/LICENSE.txt]

The photos are drawn anew only with that file, which names the photographers.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import RESULTS
from PIL import Image, ImageOps
from real_sets import classes_of, shuffled

from ood_lib import detect
from ood_lib.study.kept import cifar10_comparison
from ood_lib.study.members import headline_members
from ood_lib.study.published import beside
from ood_lib.study.summaries import ORIGIN, best_first, over_seeds
from ood_lib.viz.score_plots import learning_curves
from ood_lib.viz.style import KNOWN, NEUTRAL, UNKNOWN, panels
from ood_lib.viz.table_plots import ranking

DOCS = RESULTS.parents[1] / "docs"
SHOWN, ROSES_UNKNOWN = 8, 2


def flowers(licence: Path) -> None:
    files = shuffled("flowers", ROSES_UNKNOWN)
    result = detect(files.train, files.batch, labels=classes_of(files.train))
    order, flags = np.argsort(-result.scores), int(result.flagged.sum())
    top, rest = (np.linspace(*ends, SHOWN).round() for ends in ((0, flags - 1), (flags, 199)))
    shown = order[np.r_[top, rest].astype(int)]
    figure, axes = panels(len(shown), SHOWN, (1.25, 1.65))
    for axis, row in zip(axes, shown, strict=True):
        axis.imshow(ImageOps.fit(Image.open(files.batch[row]), (160, 160)))
        colour = UNKNOWN if files.is_ood[row] else KNOWN
        axis.set_title(files.batch[row].parent.name, color=colour, size=10)
        axis.set_xlabel(f"p = {result.p_values[row]:.3f}", color=NEUTRAL, size=9)
        axis.set(xticks=[], yticks=[], frame_on=False)
    found = int(files.is_ood[result.flagged].sum())
    axes[0].set_ylabel(f"{flags} flagged\n({found} roses)")
    axes[SHOWN].set_ylabel(f"{len(order) - flags} passed\n({files.is_ood.sum() - found} roses)")
    figure.savefig(DOCS / "flowers.jpg", dpi=100, pil_kwargs={"quality": 88})

    lines = dict(
        line.split(" CC-BY ") for line in licence.read_text().splitlines() if "CC-BY" in line
    )
    names = (f"{files.batch[row].parent.name}/{files.batch[row].name}" for row in shown)
    heading = "The photos in flowers.jpg, row by row. All are cropped and shrunk, and licensed as\n"
    heading += "CC BY 2.0 (https://creativecommons.org/licenses/by/2.0/).\n\n"
    (DOCS / "flowers-credits.txt").write_text(heading + "".join(f"{lines[n]}\n" for n in names))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        flowers(Path(sys.argv[1]))
    summary = pd.read_csv(RESULTS.parent / "laptop/07_benchmark/summary.csv")
    ranking(summary).savefig(DOCS / "benchmark.png", dpi=90)
    rivals = over_seeds(cifar10_comparison().results, ORIGIN)
    ranking(best_first(beside(rivals, [1, 4]))).savefig(DOCS / "rivals.png", dpi=90)
    learning_curves(headline_members().curves()).savefig(DOCS / "headline.png", dpi=90)
