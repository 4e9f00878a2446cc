"""Do the two rivals that fall short of Table 8 lack a convolutional network? A diagnosis only.

python benchmarks/table8_networks.py
"""

from common import save, show

from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import measure

if __name__ == "__main__":
    split = "fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9"
    sizes = {"train_size": 6000, "test_size": 2000, "epochs": 4}
    experiments = [Experiment(*split, m, outliers="cifar100", **sizes) for m in ("mlp", "quicknet")]
    cases = [e.changed({"detectors": ["mahalanobis-transductive", "dpn"]}) for e in experiments]
    table = save("table8_networks", [row for case in cases for row in measure(case, 0).rows])
    show(table[["detector", "model", "auroc", "id_accuracy"]])
