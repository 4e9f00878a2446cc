import errno
import os

import numpy as np
import pytest

from ood_lib import KNN, RETO, InputError, load
from ood_lib.storage import write_atomically, write_bundle


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "table.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="Free some space"):
        write_atomically(tmp_path / "table.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_files_that_cannot_be_loaded_say_why(tmp_path):
    path = tmp_path / "detector"
    with pytest.raises(InputError, match="no file"):
        load(path)
    KNN().fit(np.eye(4)).save(path)
    with pytest.raises(InputError, match="holds a knn detector"):
        RETO.load(path)
    whole = path.read_bytes()
    for content in (b"", whole[:-5], whole[:-1] + b"\x55"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            load(path)
    write_bundle(path, "detector", 99, {}, {})
    with pytest.raises(InputError, match="version 99.*Upgrade"):
        load(path)
