"""Image folders made from a data set, for trying ``detect`` before one has one's own."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data.settings import Setting, load_setting
from ood_lib.errors import InputError
from ood_lib.storage import cache_dir, digest, user_path, write_atomically


def _save(image: np.ndarray, path: Path) -> None:
    content = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(content, "png")
    if not path.is_file() or path.read_bytes() != content.getvalue():
        write_atomically(path, content.getvalue())


def write_demo_folders(setting: Setting) -> tuple[Path, Path]:
    """A new image's name tells the truth about it. No detector reads names."""
    root = (
        cache_dir()
        / "demo"
        / digest(setting.train_images, setting.train_labels, setting.test_images, setting.is_ood)
    )
    train, new = root / "train", root / "new"
    for index, (image, label) in enumerate(
        zip(setting.train_images, setting.train_labels, strict=True)
    ):
        _save(image, train / f"class-{label}".replace("/", "-") / f"{index:05}.png")
    for index, (image, is_ood) in enumerate(zip(setting.test_images, setting.is_ood, strict=True)):
        _save(image, new / f"{index:05}-{'unknown' if is_ood else 'known'}.png")
    return train, new


def found_from_a_notebook(path: Any) -> Path:
    """A kernel starts in notebooks/, one or two folders below where ``ood-lib lab`` was typed."""
    given, here = user_path(str(path)), Path.cwd()
    places = [here, *here.parents[:2]] if here.name == "notebooks" else [here]
    return next((place / given for place in places if (place / given).exists()), given)


def folders_to_screen(parameters: Mapping[str, Any]) -> tuple[Path, Path, str]:
    """The user's two folders, or stand-ins if both are unset; and a note that says which."""
    train, new = parameters["train_dir"], parameters["new_dir"]
    if train is not None and new is not None:
        train, new = found_from_a_notebook(train), found_from_a_notebook(new)
        return train, new, f"Your folders: {train} and {new}."
    if train is not None or new is not None:
        raise InputError("Only one of train_dir and new_dir is set. Set both, or neither.")
    options = {name: parameters[name] for name in ("train_size", "test_size", "ood_ratio", "seed")}
    setting = load_setting(parameters["id_data"], parameters["ood_data"], **options)
    return *write_demo_folders(setting), f"Stand-in folders, made from {setting}."
