"""The RETO paper's headline rows: five members from scratch, on a whole CIFAR split.

python benchmarks/headline.py [--run cifar10 | cifar100 | vgg16] [MEMBER ...]

Each of the members 0 to 4 trains alone, so several machines can share them. Its curves and its
outputs on the batch are kept as it finishes, and a stopped training resumes. With CIFAR-100's 50
classes those take megabytes, so git holds only their table.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from common import CIFAR10, RESULTS, require_whole, save, show

from ood_lib import RETO, Setting, load_setting
from ood_lib.study.measuring import fit_on
from ood_lib.study.members import TRACKED_IMAGES, KeptMembers, keep_member

MEMBERS, SEED = 5, 0
AS_PUBLISHED = {"model": "resnet20", "epochs": 100}
RUNS = {
    "cifar10": ("headline", CIFAR10, AS_PUBLISHED),
    "cifar100": ("headline_cifar100", ("cifar100:0-49", "cifar100:50-99"), AS_PUBLISHED),
    # The paper's Table 7, shortened: an epoch of VGG-16 costs as much as five of ResNet-20.
    "vgg16": ("headline_vgg16", CIFAR10, {"model": "vgg16", "epochs": 40}),
}


class OneMember(RETO):
    """That member of a RETO with the same settings: the same start, label and order of images."""

    member = 0

    def _train(self, tasks, description):
        self.networks_ = [self.networks_[self.member]]
        task = replace(tasks[self.member], tracked=TRACKED_IMAGES)
        return super()._train([task], f"member {self.member}")


def train(member: int, setting: Setting, file: Path, **training) -> None:
    detector = OneMember(members=MEMBERS, seed=SEED, track=True, **training)
    detector.member = member
    fit_on(detector, setting)
    about = {"id_data": setting.id_data, "ood_data": setting.ood_data, **training, "seed": SEED}
    about["train_size"] = len(setting.train_images)
    about["classes"] = detector.classes_.tolist()
    about["made_up_label"] = detector.artificial_labels_[member].item()
    history, by_epoch = detector.history_.drop(columns="member"), detector.trajectory_[:, 0]
    (outputs,) = detector.member_probabilities(setting.test_images)
    keep_member(file, about, history, by_epoch, outputs, setting.test_images, setting.is_ood)


def rows_of(files: list[Path]) -> list[dict]:
    """A row for each size of the ensemble."""
    members = KeptMembers(files)
    batch = {"test_size": len(members.is_ood), "ood_ratio": members.is_ood.mean()}
    origin = members.about | batch | {"detector": "reto"}
    stops = members.curves().query("chosen")
    of_all_members = {
        "earliest_stop": stops["epoch"].min(),
        "latest_stop": stops["epoch"].max(),
        "member_accuracy": stops["validation_accuracy"].mean(),
    }
    return [origin | row | of_all_members for row in members.by_size().to_dict("records")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("members", nargs="*", type=int, help="by default, all that are not kept")
    parser.add_argument("--run", choices=RUNS, default="cifar10")
    arguments = parser.parse_args()
    name, split, training = RUNS[arguments.run]
    setting = load_setting(*split, seed=SEED)
    require_whole(setting)
    for member in arguments.members or range(MEMBERS):
        if not (file := RESULTS / name / f"member-{member}.safetensors").exists():
            train(member, setting, file, **training)
    if len(files := sorted((RESULTS / name).glob("*.safetensors"))) > 1:
        show(save(name, rows_of(files)))
