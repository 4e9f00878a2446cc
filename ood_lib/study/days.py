"""Where a notebook keeps the runs of one training folder: a subfolder for each batch."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path

from ood_lib.images.folders import list_files
from ood_lib.support.storage import digest, make_folder


def project_folder(root: Path, train: Path) -> Path:
    """Two projects may both call their folder train."""
    return root / f"{train.resolve().name}-{digest(str(train.resolve()))[:8]}"


def batch_folder(project: Path, new: Path) -> Path:
    """Numbered in the order in which the batches first came. One that comes again keeps its own.

    A batch is known by its place and its files, as one folder may hold other images each day.
    """
    files = [file.path for file in list_files(new)[0].values()] if new.is_dir() else [new]
    sizes = [(str(file.resolve()), file.exists() and file.stat().st_size) for file in files]
    mark, batches = digest(sizes)[:8], _batches(project)
    name = f"{len(batches) + 1:04} {datetime.now():%Y-%m-%d} {new.resolve().name} {mark}"
    return next((each for each in batches if each.name.endswith(mark)), None) or make_folder(
        project / name
    )


def earlier_reviews(batch: Path) -> list[Path]:
    """Not its own or a later one, so a batch's finding stays whatever is confirmed afterwards."""
    earlier = (each for each in _batches(batch.parent) if each < batch)
    return [each / "review.csv" for each in earlier if (each / "review.csv").exists()]


def _batches(project: Path) -> list[Path]:
    return sorted(project.glob("[0-9]* */"))
