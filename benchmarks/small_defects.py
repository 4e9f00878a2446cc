"""Small defects: `detect` on screws and magnetic tiles, and anomalib's PatchCore on the tiles.

python benchmarks/small_defects.py [screw|detect|patchcore]

The screws keep their published split. The known tiles are `free` ones, and all exposures of a tile
lie on one side. The masks are read from OOD_LIB_DATA/tile-masks/CLASS/FILE.png. Each split is kept
as it finishes.
"""

import functools
import itertools
import re
import sys
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from common import kept, processor, save, show
from PIL import Image
from real_sets import classes_of, collection
from scipy.sparse.csgraph import connected_components

from ood_lib import detect
from ood_lib.metrics import auroc
from ood_lib.study.draws import flag_rates
from ood_lib.support.storage import data_dir

# Known images, and the batch's good and defective ones.
SIZES = {"120 known": (120, 72, 60)}
SPLITS, MASK_SIDE, PATCHCORE_SIDE = 3, 64, 256


def tiles(files: np.ndarray) -> np.ndarray:
    """Which tile each file shows, judged by its name (expK_num_N: exposure K of shot N) and size.

    In doubt two tiles count as one, which keeps a tile from lying on both sides of a split.
    """
    exposure, shot = np.array([re.findall(r"\d+", file.stem) for file in files], int).T
    width, height = np.log([Image.open(file).size for file in files]).T
    later = np.subtract.outer(shot, shot)
    is_next = (later >= 0) & (later < np.where(np.greater.outer(exposure, exposure), 600, 100))
    alike = (abs(np.subtract.outer(width, width)) < 0.5) & (
        abs(np.subtract.outer(height, height)) < 0.2
    )
    return connected_components(is_next & alike, directed=False)[1]


FILES = np.array(sorted(collection("tile")))
LABELS, TILES = classes_of(FILES), tiles(FILES)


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
    groups = TILES[train], TILES[batch]
    result = detect(list(FILES[train]), list(FILES[batch]), groups=groups, seed=seed)
    heatmaps = [result.heatmap(row) for row in range(len(batch))]
    yield {
        "method": "detect",
        "auroc": auroc(is_defective, result.scores),
        "pixel_auroc": pixel_auroc(batch, heatmaps),
    } | flag_rates(result.flagged, is_defective)


def screws() -> None:
    """The time is the processor's. It counts only from an empty cache."""
    folder, started = data_dir() / "screw", time.process_time()
    result = detect(folder / "train", folder / "test")
    is_defective = result.table["path"].str.startswith("bad").to_numpy()
    row = {"auroc": auroc(is_defective, result.scores)} | flag_rates(result.flagged, is_defective)
    cost = {"cpu_seconds": time.process_time() - started, "processor": processor()}
    show(save("screw", [row | cost]))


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


def on_tiles(method: str) -> None:
    rows, measure = kept(f"tile_{method}"), ours if method == "detect" else patchcore
    for case, seed in itertools.product(SIZES, range(SPLITS)):
        if not any((row["case"], row["seed"]) == (case, seed) for row in rows):
            rows += [{"case": case, "seed": seed} | row for row in measure(case, seed)]
            save(f"tile_{method}", rows)
    results = pd.DataFrame(rows).query("seed < @SPLITS").groupby(["case", "method"])
    show(results.mean().assign(auroc_standard_error=results["auroc"].sem()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("screw", "detect", "patchcore"):
        screws() if part == "screw" else on_tiles(part)
