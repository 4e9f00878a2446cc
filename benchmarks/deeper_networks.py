"""Whether a deeper network has tighter classes, and a better Mahalanobis score.

python benchmarks/deeper_networks.py resnet20-12fca82f.th resnet32-d509ac18.th ...

The files are Yerlan Idelbayev's ResNets, which differ only in depth (see trained_resnet20.py). It
needs all of CIFAR-10, and the test images of CIFAR-100.
"""

import sys
from pathlib import Path

from common import require_whole, save, show
from second_paper import read, rows_of
from trained_resnet20 import converted

from ood_lib import load_setting

if __name__ == "__main__":
    setting = load_setting("cifar10", "cifar100")
    require_whole(setting)
    rows = []
    for file in map(Path, sys.argv[1:]):
        model, _ = file.stem.split("-")
        network = converted(file, depth=int(model.removeprefix("resnet")))
        train, batch = read(network, setting.train_images), read(network, setting.test_images)
        rows += rows_of(train, setting.train_labels, batch, setting, model=model, seed=0)
        table = save("deeper_networks", rows)
    show(table.pivot_table("auroc", "detector", "model", sort=False))
    show(table.groupby("model")[["variance_within_classes", "id_accuracy"]].mean())
