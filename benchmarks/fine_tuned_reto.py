"""RETO on a pretrained ResNet-18 at 224 pixels, trained end to end, beside the frozen methods.

python benchmarks/fine_tuned_reto.py      needs the data set bloodcells

Scaled down for a CPU: 320 known images, a batch of 200, two members, and 3 epochs in place of 5.
The times are the processor's, from an empty cache. Each row is kept as it finishes.
"""

import os
import tempfile
import time
from unittest.mock import patch

import pandas as pd
from common import kept, save, show

from ood_lib import RETO, KernelRETO
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import measure

NAME, SEED = "fine_tuned_reto", 0
KNOWN = "bloodcells:basophil,erythroblast,lymphocyte,neutrophil"
UNKNOWN = "bloodcells:eosinophil,ig,monocyte,platelet"
DETECTORS = {
    "RETO, end to end": RETO("resnet18+finetune", members=2, epochs=3),
    "RETO, frozen": RETO("resnet18", members=2),
    "kernel RETO, the same network": KernelRETO("resnet18"),
    "kernel RETO": KernelRETO(),
}

if __name__ == "__main__":
    experiment = Experiment(KNOWN, UNKNOWN, train_size=320, test_size=200, image_size=224)
    setting = experiment.setting(SEED)
    for name, detector in DETECTORS.items():
        if any(row["detector"] == name for row in kept(NAME)):
            continue
        started = time.process_time()
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, OOD_LIB_CACHE=cache):
            (row,) = measure(
                experiment.changed({"detectors": {name: detector}}), SEED, setting
            ).rows
        row["seconds"] = round(time.process_time() - started, 1)
        save(NAME, [*kept(NAME), row])
    show(pd.DataFrame(kept(NAME))[["detector", "auroc", "id_accuracy", "seconds"]])
