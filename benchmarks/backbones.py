"""Accuracy of each backbone and input size, on a development split.

python benchmarks/backbones.py
"""

from common import save, show

from ood_lib import KernelRETO
from ood_lib.metrics import auroc
from ood_lib.study.draws import FeatureBank

SPLIT = ("cifar10:0,2,4,6,8", "cifar10:1,3,5,7,9")
CANDIDATES = [
    *(f"dinov2-small@{size}" for size in (112, 140, 168, 224)),
    "resnet18@224",
    "resnet50@224",
    "vit-b16@224",
]


def main() -> None:
    rows = []
    for model in CANDIDATES:
        bank = FeatureBank.load(*SPLIT, model, train_size=300, side_size=200)
        for share, size in ((0.5, 400), (0.05, 200)):
            for seed in range(20):
                draw = bank.draw(300, size, share, seed, pooled=True)
                detector = KernelRETO(None).fit(draw.train, draw.labels, draw.batch)
                measured = auroc(draw.is_ood, detector.ood_score(draw.batch))
                rows.append({"model": model, "share": share, "seed": seed, "auroc": measured})
    table = save("backbones", rows)
    show(table.pivot_table(index="model", columns="share", values="auroc", sort=False))


if __name__ == "__main__":
    main()
