import os

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from ood_lib import load_setting
from ood_lib.cli import main

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["OOD_LIB_PROGRESS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OOD_LIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OOD_LIB_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OOD_LIB_DEVICE", "cpu")
        patch.setenv("OOD_LIB_PRECISION", "float32")
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Each call gives a new, empty cache, which is used from then on."""
    made = []

    def renew():
        made.append(tmp_path / f"cache{len(made)}")
        monkeypatch.setenv("OOD_LIB_CACHE", str(made[-1]))
        return made[-1]

    renew()
    return renew


@pytest.fixture(scope="session")
def digits():
    return load_setting("digits:0-4", "digits:5-9")


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def save_image():
    def save(image, path, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image.squeeze())
        image.save(path, **options)
        return path

    return save
