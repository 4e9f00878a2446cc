"""The RETO paper's headline row as its text specifies it: five ResNet-20 members from scratch.

python benchmarks/headline.py [MEMBER ...]      0 to 4; by default, all that are not kept yet

It needs all of CIFAR-10. Each member trains alone, so several machines can share the five. Its
curves and its outputs on the batch are kept as it finishes, and a stopped training resumes.
"""

import sys
from pathlib import Path

import numpy as np
from common import CIFAR10, RESULTS, save, show

from ood_lib import RETO, Setting, load_setting, metrics
from ood_lib.detectors.reto import disagreement
from ood_lib.study.measuring import fit_on
from ood_lib.support.storage import read_bundle, write_bundle

NAME, MEMBERS, SEED, KIND = "headline", 5, 0, "member's outputs"
AS_PUBLISHED = {"model": "resnet20", "epochs": 100}


class OneMember(RETO):
    """That member of a RETO with the same settings: the same start, label and order of images."""

    member = 0

    def _train(self, tasks, description):
        self.networks_ = [self.networks_[self.member]]
        return super()._train([tasks[self.member]], f"member {self.member}")


def train(member: int, setting: Setting, file: Path, **training) -> None:
    detector = OneMember(members=MEMBERS, seed=SEED, track=True, **training)
    detector.member = member
    fit_on(detector, setting)
    label, history = detector.made_up_[member], detector.history_.drop(columns="member")
    by_epoch = detector.trajectory_[:, 0]
    arrays = {name: column.to_numpy() for name, column in history.items()} | {
        "outputs": by_epoch[history["chosen"].to_numpy()][0].astype(np.float16),
        "took_label": np.packbits(by_epoch.argmax(axis=2) == label, axis=1),  # (epochs, images)
        "is_ood": setting.is_ood,
    }
    about = {"member": member, "made_up_label": label, "train_size": len(setting.train_images)}
    write_bundle(file, KIND, 1, about | training, arrays)


def rows_of(files: list[Path]) -> list[dict]:
    """A row for each size of the ensemble, from its first members."""
    members, rows = [read_bundle(file, KIND, 1) for file in files], []
    for count in range(2, len(members) + 1):
        about, is_ood = members[0][0], members[0][1]["is_ood"]
        scores = disagreement(
            np.stack([kept["outputs"] for _, kept in members[:count]], dtype=float)
        )
        row = {name: about[name] for name in ("model", "epochs", "train_size")}
        row |= {"detector": "reto", "members": count, "seed": SEED}
        row |= {"test_size": len(is_ood), "ood_ratio": is_ood.mean()}
        rows.append(row | metrics.all_metrics(is_ood, scores))
    return rows


if __name__ == "__main__":
    setting = load_setting(*CIFAR10, seed=SEED)
    if "partial" in setting.note:
        sys.exit(f"error: {setting.note}. This run needs the whole data set.")
    files = [RESULTS / NAME / f"member-{member}.safetensors" for member in range(MEMBERS)]
    for member in map(int, sys.argv[1:]) if sys.argv[1:] else range(MEMBERS):
        if not files[member].exists():
            train(member, setting, files[member], **AS_PUBLISHED)
        if rows := rows_of([file for file in files if file.exists()]):
            show(save(NAME, rows))
