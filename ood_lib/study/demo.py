"""Image folders made from a data set, for trying ``detect`` before one has one's own."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data.settings import Setting, load_setting
from ood_lib.support.errors import InputError
from ood_lib.support.storage import cache_dir, digest, user_path, write_atomically


def write_demo_folders(setting: Setting) -> tuple[Path, Path]:
    """A new image's name tells the truth about it. No detector reads names."""
    content = setting.train_images, setting.train_labels, setting.test_images, setting.is_ood
    root = cache_dir() / "demo" / digest("shuffled", *content)
    classes = (f"class-{label}".replace("/", "-") for label in setting.train_labels)
    # The batch is a random draw from the same images, so their series must not show in the names.
    numbers = np.random.default_rng(0).permutation(len(setting.train_labels))
    names = [f"train/{folder}/{n:05}.png" for n, folder in zip(numbers, classes, strict=True)]
    kinds = np.where(setting.is_ood, "unknown", "known")
    names += [f"new/{index:05}-{kind}.png" for index, kind in enumerate(kinds)]
    for name, image in zip(names, [*setting.train_images, *setting.test_images], strict=True):
        if not (root / name).is_file():
            Image.fromarray(image.squeeze()).save(png := io.BytesIO(), "png")
            write_atomically(root / name, png.getvalue())
    return root / "train", root / "new"


def found_from_a_notebook(path: Any) -> Path:
    """A kernel starts in notebooks/, one or two folders below where ``ood-lib lab`` was typed."""
    given, here = user_path(str(path)), Path.cwd()
    places = [here, *here.parents[:2]] if here.name == "notebooks" else [here]
    return next((place / given for place in places if (place / given).exists()), given)


def folders_to_screen(train: Any, new: Any, **stand_in: Any) -> tuple[Path, Path, str]:
    """The user's two folders, or without them those of the setting ``stand_in``; and a note."""
    if train is not None and new is not None:
        train, new = found_from_a_notebook(train), found_from_a_notebook(new)
        return train, new, f"Your folders: {train} and {new}."
    if train is not None or new is not None:
        raise InputError("Only one of train_dir and new_dir is set. Set both, or neither.")
    setting = load_setting(**stand_in)
    return *write_demo_folders(setting), f"Stand-in folders, made from {setting}."
