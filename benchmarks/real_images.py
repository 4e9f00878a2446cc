"""`detect` on photos, scans and surfaces: its rates, and its ranking beside other libraries.

python benchmarks/real_images.py [SET ...]

small_defects.py has the tiles. Copies and bursts go in as files, and all else as features.

Each row is kept as it finishes, and a second run does only the missing ones.
"""

import sys
import warnings
from collections.abc import Iterator

import pandas as pd
from common import at_best_setting, kept, save, show
from real_sets import Row, draw, vectors
from rivals import rival_flags, rival_scores

from ood_lib import detect
from ood_lib.metrics import auroc
from ood_lib.study.draws import Draw, flag_rates

RATE_DRAWS, RANKING_DRAWS = 100, 12
SMALL = [
    Row(200, 100, 0.1),
    Row(200, 100, 0),
    Row(10, 100, 0.2, "few"),
    Row(750, 100, 0.1, "thin class"),
    Row(200, 150, 0.1, "copies"),
    Row(200, 150, 0.1, "bursts"),
]
ONE_CLASS = [Row(750, 160, 0.12), Row(750, 160, 0.12, "one class")]
ROWS = {
    "flowers": [*SMALL, *ONE_CLASS, Row(1000, 400, 0.05)],
    "steel": [*SMALL, *ONE_CLASS, Row(1000, 400, 0.05)],
    "mri": [Row(200, 100, 0.1), Row(200, 100, 0), Row(1000, 400, 0.05), Row(1000, 400, 0.3)],
}
# Too few known images for flags: these rows are for the ranking alone.
FEW = [Row(5, 100, 0.2, "few"), Row(30, 100, 0.2, "few")]


def measure(name: str, row: Row) -> Iterator[dict]:
    for seed in range(RANKING_DRAWS if row in FEW else RATE_DRAWS):
        files, origin = draw(name, row, seed), {"data": name, "row": str(row), "seed": seed}
        is_altered = row.kind in ("copies", "bursts")
        train, batch = (
            side if is_altered else vectors(side) for side in (files.train, files.batch)
        )
        result = detect(train, batch, labels=files.labels, seed=seed)
        ours = origin | {"method": "detect", "setting": "", "outcome": result.outcome}
        ours |= flag_rates(result.flagged, files.is_ood)
        if seed >= RANKING_DRAWS or is_altered or not row.share:
            yield ours
            continue
        yield ours | {"auroc": auroc(files.is_ood, result.scores)}
        same = Draw(train, files.labels, batch, files.is_ood)
        for method, setting, scores in rival_scores(same):
            ranking = {"method": method, "setting": setting, "auroc": auroc(files.is_ood, scores)}
            yield origin | ranking
        for method, flagged in rival_flags(same, seed) if row not in FEW else ():
            yield origin | {"method": method, "setting": ""} | flag_rates(flagged, files.is_ood)


def report(table: pd.DataFrame) -> None:
    ours = table[table["method"] == "detect"]
    ours = ours.assign(undecided=ours["outcome"] == "undecided").groupby("row", sort=False)
    columns = ["false_discoveries", "found", "undecided"]
    show(ours[columns].mean().assign(standard_error=ours["false_discoveries"].sem()))
    show(at_best_setting(table.dropna(subset="auroc"), "row").T)
    flagging = table[table["found"].notna() & (table["seed"] < RANKING_DRAWS)]
    show(flagging.pivot_table(["false_discoveries", "found"], "row", "method", sort=False))


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    for name in names:
        rows = kept(f"real_{name}")
        for row in [*ROWS[name], *FEW]:
            if str(row) not in {each["row"] for each in rows}:
                rows += measure(name, row)
                save(f"real_{name}", rows)
        print(name)
        report(pd.DataFrame(rows))


if __name__ == "__main__":
    main(sys.argv[1:] or list(ROWS))
