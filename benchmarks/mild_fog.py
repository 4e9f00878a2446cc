"""Why fine-tuned RETO falls short on fog at severity 2, its largest gap among the corruptions.

python benchmarks/mild_fog.py [PART ...]      all parts by default, after trained_resnet20.py

kNN on pixels trains nothing, so its figure shows whether the generated fog is like the published
one. The other parts give the run of corruptions.py the paper's epochs, or its members.
"""

import sys

import pandas as pd
from common import kept, show
from corruptions import BASE, measure_and_keep

NAME = "mild_fog"
PARTS = {
    "pixels": {"detectors": ["knn"]},
    "ten-epochs": {"detectors": ["reto-pretrained"], "fine_tune_epochs": 10},
    "five-members": {"detectors": ["reto-pretrained"], "members": 5},
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        if part not in (row["part"] for row in kept(NAME)):
            experiment = BASE.changed(PARTS[part] | {"ood_data": "cifar10+fog@2"}, part=part)
            measure_and_keep(NAME, experiment)
    show(pd.DataFrame(kept(NAME))[["part", "detector", "auroc", "id_accuracy"]])
