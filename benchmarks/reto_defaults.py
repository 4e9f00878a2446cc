"""Choose RETO's stopping rule and fine-tuning rate, on development splits only.

python benchmarks/reto_defaults.py mlp|resnet20
"""

import sys

import numpy as np
from common import save

from ood_lib.data.settings import Setting, load_setting
from ood_lib.detectors.reto import RETO, disagreement
from ood_lib.metrics import auroc


def by_stopping_rule(detector: RETO, setting: Setting) -> dict[str, float]:
    """One tracked training answers for both rules."""
    detector.fit(setting.train_images, setting.train_labels, unlabeled=setting.test_images)
    curves = detector.history_.pivot(index="epoch", columns="member")
    picks = {
        "stop_on_loss": curves["validation_loss"].to_numpy().argmin(axis=0),
        "stop_on_accuracy": curves["validation_accuracy"].to_numpy().argmax(axis=0),
    }
    return {
        rule: auroc(setting.is_ood, disagreement(detector.trajectory_[at, np.arange(len(at))]))
        for rule, at in picks.items()
    }


def mlp_runs():
    for seed in range(3):
        setting = load_setting("fashion-mnist:0,1,4,5,9", "fashion-mnist:2,3,6,7,8", seed=seed)
        for init in ("random", "pretrained"):
            yield setting, RETO("mlp", init=init, learning_rate=0.001, track=True, seed=seed)


def resnet_runs():
    """Scaled down: 5,000 labelled images, a batch of 4,000, two members."""
    setting = load_setting(
        "cifar10:0,2,4,6,8", "cifar10:1,3,5,7,9", train_size=5000, test_size=4000
    )
    for rate in (0.001, 0.01):
        settings = {"pretrain_epochs": 12, "epochs": 4, "learning_rate": rate}
        yield setting, RETO("resnet20", 2, init="pretrained", track=True, **settings)


def main(model: str) -> None:
    rows = []
    for setting, detector in {"mlp": mlp_runs, "resnet20": resnet_runs}[model]():
        names = ("model", "init", "learning_rate", "seed")
        row = {"id_data": setting.id_data} | {name: getattr(detector, name) for name in names}
        rows.append(row | by_stopping_rule(detector, setting))
        print(rows[-1], flush=True)
    save(f"reto_defaults_{model}", rows)


if __name__ == "__main__":
    main(sys.argv[1])
