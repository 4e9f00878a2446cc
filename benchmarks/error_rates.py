"""The false discovery rate that `detect` delivers on CIFAR-10 at a promised 0.1.

python benchmarks/error_rates.py

Each row is kept as it finishes, and a second run does only the missing ones.
"""

from collections.abc import Iterator

import pandas as pd
from common import BACKBONE, CIFAR10, kept, save, show

from ood_lib import detect
from ood_lib.study.draws import FeatureBank, flag_rates

DRAWS = 100
# Known images, the batch's size and unknown share, and whether its known images are of one class.
ROWS = [
    (5000, 1000, 0.05, False),
    (1500, 500, 0.05, False),
    (2000, 500, 0.1, True),
    (1500, 500, 0, False),
]


def measure(bank: FeatureBank, known: int, size: int, share: float, one: bool) -> Iterator[dict]:
    for seed in range(DRAWS if known < 5000 else DRAWS // 2):
        draw = bank.draw(
            known, size, share, seed, pooled=True, only_class=seed % 5 if one else None
        )
        result = detect(draw.train, draw.batch, labels=draw.labels, fdr=0.1, seed=seed)
        yield (
            {"seed": seed}
            | flag_rates(result.flagged, draw.is_ood)
            | {
                "undecided": result.outcome == "undecided",
                "estimated_share": result.unknown_share,
                "warned_of_mix": any("another mix" in text for text in result.warnings),
            }
        )


def main() -> None:
    bank, rows = FeatureBank.load(*CIFAR10, BACKBONE, 5000, 2000), kept("error_rates")
    for known, size, share, one in ROWS:
        case = f"{known}, {size}, {share:.0%}{', one class' * one}"
        if case not in {row["case"] for row in rows}:
            rows += [{"case": case} | row for row in measure(bank, known, size, share, one)]
            save("error_rates", rows)
    cases = pd.DataFrame(rows).drop(columns="seed").groupby("case", sort=False)
    show(cases.mean().assign(fdr_standard_error=cases["false_discoveries"].sem()))


if __name__ == "__main__":
    main()
