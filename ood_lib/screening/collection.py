"""The feature vectors of a table's images."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone, find_backbone
from ood_lib.features.extraction import Features, extract_features
from ood_lib.images.table import ImageTable
from ood_lib.storage import digest


def features_of(
    table: ImageTable, backbone: Backbone | str | None, device: torch.device
) -> Features:
    if table.vectors is not None and backbone is None:
        prints = np.array([digest(vector) for vector in table.vectors])
        return Features(table.vectors, prints, np.arange(len(prints)), {}, list(prints))
    if table.pictures is None or backbone is None:
        raise InputError(
            "The known and the new images must both be pictures, or both be feature vectors. "
            "Pass a single image as [image]."
        )
    chosen = find_backbone(backbone) if isinstance(backbone, str) else backbone
    return extract_features(table.pictures, chosen, device)
