"""The false discovery rate that `detect` delivers at a promised 0.1, over random draws.

python benchmarks/error_rates.py shares|larger-batch|class-mix
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

from common import BACKBONE, CIFAR10, save, show

from ood_lib import calibration, detect
from ood_lib.study.draws import Draw, FeatureBank
from ood_lib.study.error_rates import flag_rates


def outcome(draw: Draw, seed: int) -> dict:
    result = detect(draw.train, draw.batch, labels=draw.labels, fdr=0.1, seed=seed)
    warnings = " ".join(result.warnings)
    return flag_rates(result.flagged, draw.is_ood) | {
        "estimated_share": result.unknown_share,
        "warned_of_mix": float("another mix" in warnings),
        "warned_of_shift": float("shifted" in warnings),
    }


def shares(bank: FeatureBank) -> list[dict]:
    return [
        {"case": f"{share:.0%} unknown", "seed": seed}
        | outcome(bank.draw(5000, 1000, share, seed, pooled=True), seed)
        for share in (0, 0.05, 0.5)
        for seed in range(100)
    ]


def larger_batch(bank: FeatureBank) -> list[dict]:
    return [
        {"case": "5% unknown", "seed": seed}
        | outcome(bank.draw(5000, 2000, 0.05, seed, pooled=True), seed)
        for seed in range(40)
    ]


def class_mix(bank: FeatureBank) -> list[dict]:
    """The worst change of mix: all the batch's known images are of one class, each in turn."""
    rows = []
    for share in (0, 0.1):
        for corrected in (False, True):
            case = f"{share:.0%} unknown, {'corrected' if corrected else 'uncorrected'}"
            switched_off = patch.object(calibration, "class_mix_weights", return_value=None)
            with nullcontext() if corrected else switched_off:
                for seed in range(50):
                    draw = bank.draw(2000, 500, share, seed, pooled=True, only_class=seed % 5)
                    rows.append({"case": case, "seed": seed} | outcome(draw, seed))
    return rows


def main(part: str) -> None:
    bank = FeatureBank.load(*CIFAR10, BACKBONE, train_size=5000, side_size=2000)
    parts = {"shares": shares, "larger-batch": larger_batch, "class-mix": class_mix}
    table = save(f"error_rates_{part}", parts[part](bank))
    cases = table.drop(columns="seed").groupby("case", sort=False)
    show(cases.mean().assign(fdr_standard_error=cases["false_discoveries"].sem()))


if __name__ == "__main__":
    main(sys.argv[1])
