"""Defects on magnetic tiles: both looks of `detect`, and anomalib's PatchCore on the same splits.

python benchmarks/small_defects.py [detect|patchcore]

The known images are `free` ones. All exposures of a tile lie on one side. The masks are read from
OOD_LIB_DATA/tile-masks/CLASS/FILE.png. Each split is kept as it finishes.
"""

import functools
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from common import kept, save, show
from PIL import Image
from real_sets import collection, tiles

from ood_lib import detect
from ood_lib.metrics import auroc
from ood_lib.storage import data_dir
from ood_lib.study.draws import flag_rates

# Known images, and the batch's good and defective ones. PatchCore is affordable on the first only.
SIZES = {"120 known": (120, 72, 60), "600 known": (600, 150, 50)}
SPLITS, MASK_SIDE, PATCHCORE_SIDE = 10, 64, 256
FILES, LABELS = collection("tile")
TILES = tiles(FILES)


def split(case: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    known, good, defective = SIZES[case]
    random, is_free = np.random.default_rng(seed), LABELS == "free"
    order = np.argsort(random.permutation(TILES.max() + 1)[TILES], kind="stable")
    flawless = order[~np.isin(TILES[order], TILES[~is_free])]
    train = flawless[:known]
    rest = flawless[~np.isin(TILES[flawless], TILES[train])]
    return train, np.r_[rest[:good], order[~is_free[order]][:defective]]


def pixel_auroc(batch: np.ndarray, heatmaps: list[np.ndarray]) -> float:
    def small(image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BILINEAR))

    def mask(row: int) -> np.ndarray:
        if LABELS[row] == "free":
            return np.zeros((MASK_SIDE, MASK_SIDE), bool)
        file = data_dir() / "tile-masks" / LABELS[row] / f"{FILES[row].stem}.png"
        return small(Image.open(file).convert("L")) > 127

    heat = [small(Image.fromarray(each.astype(np.float32))) for each in heatmaps]
    return auroc(np.ravel([mask(row) for row in batch]), np.ravel(heat))


def ours(case: str, seed: int) -> Iterator[dict]:
    train, batch = split(case, seed)
    is_defective = LABELS[batch] != "free"
    for look in ("whole", None):
        groups = TILES[train], TILES[batch]
        result = detect(list(FILES[train]), list(FILES[batch]), look=look, groups=groups, seed=seed)
        row = {
            "method": f"detect, {look or 'default'}",
            "auroc": auroc(is_defective, result.scores),
        }
        if result.heatmap(0) is not None:
            row["pixel_auroc"] = pixel_auroc(batch, list(map(result.heatmap, range(len(batch)))))
        yield row | flag_rates(result.flagged, is_defective)


@functools.cache
def patchcore_model():
    from anomalib.models.image.patchcore.torch_model import PatchcoreModel

    return PatchcoreModel(["layer2", "layer3"], "resnet50.a1_in1k")


def patchcore(case: str, seed: int) -> Iterator[dict]:
    """anomalib's defaults, but for ResNet-50 and the paper's smallest memory, 1%."""
    from torchvision.transforms import v2

    def prepared(row: int) -> torch.Tensor:
        image = v2.functional.to_image(Image.open(FILES[row]).convert("RGB")) / 255
        image = v2.functional.resize(image, [PATCHCORE_SIDE] * 2)
        return v2.functional.normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]

    (train, batch), model = split(case, seed), patchcore_model()
    torch.manual_seed(seed)
    with torch.no_grad():
        model.train()
        model.feature_extractor.eval()
        model.memory_bank = torch.empty(0)
        for row in train:
            model(prepared(row))
        model.subsample_embedding(0.01)
        found = [model.eval()(prepared(row)) for row in batch]
    yield {
        "method": "PatchCore",
        "auroc": auroc(LABELS[batch] != "free", np.array([f.pred_score.item() for f in found])),
        "pixel_auroc": pixel_auroc(batch, [f.anomaly_map[0, 0].numpy() for f in found]),
    }


def main(*methods: str) -> None:
    warnings.simplefilter("ignore")
    for method in methods or ("detect", "patchcore"):
        rows = kept(f"tile_{method}")
        measure, cases = (ours, SIZES) if method == "detect" else (patchcore, ["120 known"])
        for case in cases:
            for seed in range(SPLITS):
                if not any((row["case"], row["seed"]) == (case, seed) for row in rows):
                    rows += [{"case": case, "seed": seed} | row for row in measure(case, seed)]
                    save(f"tile_{method}", rows)
        results = pd.DataFrame(rows).drop(columns="seed").groupby(["case", "method"])
        show(results.mean().assign(auroc_standard_error=results["auroc"].sem()))


if __name__ == "__main__":
    main(*sys.argv[1:])
