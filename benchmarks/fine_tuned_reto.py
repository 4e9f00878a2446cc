"""RETO on a pretrained ResNet-18 at 224 pixels, trained end to end, beside the frozen methods.

python benchmarks/fine_tuned_reto.py FOLDER      FOLDER holds the blood cells, as CLASS/FILE

Every other kind of cell is known. The times are of the processor, from an empty cache.
"""

import os
import sys
import tempfile
import time

import pandas as pd
from common import BACKBONE, kept, save, show

from ood_lib import RETO, KernelRETO
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import measure

KNOWN = "basophil,erythroblast,lymphocyte,neutrophil"
UNKNOWN = "eosinophil,ig,monocyte,platelet"
DETECTORS = {
    "RETO, end to end": RETO("resnet18+finetune", members=2),
    "RETO, frozen": RETO("resnet18", members=2),
    "kernel RETO, the same network": KernelRETO("resnet18"),
    "kernel RETO": KernelRETO(BACKBONE),
}

if __name__ == "__main__":
    sides = (f"{sys.argv[1]}:{classes}" for classes in (KNOWN, UNKNOWN))
    experiment = Experiment(*sides, test_size=200, image_size=224)
    setting = experiment.setting()
    names = {"id_data": f"bloodcells:{KNOWN}", "ood_data": f"bloodcells:{UNKNOWN}"}
    for name, detector in DETECTORS.items():
        if all(row["detector"] != name for row in kept("fine_tuned_reto")):
            alone, started = (
                experiment.changed({"detectors": {name: detector}}),
                time.process_time(),
            )
            with tempfile.TemporaryDirectory() as os.environ["OOD_LIB_CACHE"]:
                (row,) = measure(alone, 0, setting).rows
            row |= names | {"seconds": round(time.process_time() - started, 1)}
            save("fine_tuned_reto", [*kept("fine_tuned_reto"), row])
    show(pd.DataFrame(kept("fine_tuned_reto"))[["detector", "auroc", "id_accuracy", "seconds"]])
