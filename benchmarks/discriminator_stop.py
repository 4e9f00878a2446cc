"""Whether its stopping rule keeps the discriminator short of its figure on the CIFAR-10 split.

python benchmarks/discriminator_stop.py

It repeats the discriminator's training of cifar10_split.py, and scores the batch after each epoch.
The best of those epochs is an oracle's choice. It needs all of CIFAR-10.
"""

from dataclasses import replace

from common import CIFAR10, require_whole, save, show

from ood_lib import load_setting, metrics
from ood_lib.detectors.discriminator import Discriminator
from ood_lib.study.measuring import fit_on

SEED = 0
TRAINING = {"model": "resnet20", "epochs": 100, "seed": SEED}


class Tracked(Discriminator):
    """Keeps each epoch's probability that an image is from the batch, for the whole batch."""

    def _train(self, tasks, description):
        (task,) = tasks
        whole_batch = len(task.inputs) - task.labelled
        (record,) = super()._train([replace(task, tracked=whole_batch)], description)
        self.by_epoch_ = [probabilities[:, 1] for probabilities in record.curves["trajectory"]]
        return [record]


if __name__ == "__main__":
    setting = load_setting(*CIFAR10, seed=SEED)
    require_whole(setting)
    detector = fit_on(Tracked(**TRAINING), setting)
    origin = {"id_data": setting.id_data, "ood_data": setting.ood_data, **TRAINING}
    origin |= {"detector": Discriminator.name, "train_size": len(setting.train_images)}
    origin |= {"test_size": len(setting.is_ood), "ood_ratio": setting.is_ood.mean()}
    epochs = detector.history_.drop(columns="member")
    epochs["auroc"] = [metrics.auroc(setting.is_ood, scores) for scores in detector.by_epoch_]
    table = save("discriminator_stop", [origin | row for row in epochs.to_dict("records")])
    rules = {
        "lowest validation loss": table["validation_loss"].idxmin(),
        "highest validation accuracy": table["validation_accuracy"].idxmax(),
        "last epoch": table.index[-1],
        "oracle": table["auroc"].idxmax(),
    }
    show(table.loc[list(rules.values()), ["epoch", "auroc"]].set_axis(list(rules)))
