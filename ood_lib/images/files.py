"""Where an image is stored: a file, a member of a zip archive or an upload, or a page of one."""

from __future__ import annotations

import functools
import io
import os
import re
import struct
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from tifffile import TiffFileError

from ood_lib.images.scale import Scale
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path
from ood_lib.support.text import OF_ZIP_NAMES, decoded

MAX_FILE_BYTES, MAX_PIXELS = 2**30, 100_000_000
UTF8_NAME, ENCRYPTED = 0x800, 0x1  # flags of a zip archive's member
IMAGE_SUFFIX = r"(?i:\.(?:jpe?g|jfif|png|bmp|p[pgbn]m|webp|gif|avif|tiff?|hei[cf]|dcm))"
OTHER_FORMATS = {
    "zip": "a zip archive; give it by itself, or unpack it",
    r"nii|nii\.gz": "a NIfTI volume; save its slices as a TIFF stack, with nibabel and tifffile",
    "tar|gz|tgz|bz2|xz|7z|rar": "an archive, but no zip; unpack it, and give the folder",
    "mp4|mov|avi|mkv|webm|m4v|mpg|wmv": "a video; save its frames: ffmpeg -i VIDEO frames/%05d.png",
    "parquet": "a Parquet table; in Python, pass pandas.read_parquet(path), or save it as CSV",
    "xls|xlsx|ods": "a workbook; save its sheet of paths and labels as CSV",
    "h5|hdf5|pt|pth|pkl": "an HDF5 or pickle file; save its arrays with numpy.savez",
    "pdf": "a PDF; export its pages as images",
}
DAMAGE = (OSError, EOFError, SyntaxError, struct.error, zipfile.BadZipFile, TiffFileError)
_one_reader = threading.Lock()


class UnreadableImageError(InputError):
    """One file cannot be used. The message is the reason, without the path."""


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def are_files(images: Any) -> bool:
    kinds = str | os.PathLike | ImageFile
    return isinstance(images, list) and bool(images) and all(isinstance(x, kinds) for x in images)


def has_image_suffix(value: Any) -> bool:
    return is_path(value) and bool(re.search(rf"{IMAGE_SUFFIX}(#\d+)?$", os.fspath(value)))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"more than {MAX_PIXELS:,} pixels; scale it down")


def missing_extra(format_name: str, extra: str) -> UnreadableImageError:
    command = f"pip install -e '.[{extra}]'"
    return UnreadableImageError(f"{format_name} needs an extra; in ood_lib's checkout: {command}")


@contextmanager
def explained() -> Iterator[None]:
    """Whatever goes wrong while an image is read is the reason why it cannot be used."""
    try:
        yield
    except UnreadableImageError:
        raise
    except Exception as error:  # decoders raise many kinds
        if isinstance(error, OSError) and error.strerror:  # from the system, and not from Pillow
            raise UnreadableImageError(error.strerror.lower()) from error
        detail = " ".join(str(error).split()) or repr(error)
        is_damage = isinstance(error, DAMAGE) and not re.search("support|available", detail)
        cause = "truncated or damaged" if is_damage else "cannot be decoded"
        raise UnreadableImageError(f"{cause} ({detail})") from error


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    member: str = ""
    page: int | None = None  # from 0, in a file of several
    scale: Scale | None = field(default=None, compare=False)  # None for 8-bit values
    upload: bytes | None = field(default=None, repr=False)  # the content, if it is not on disk

    @classmethod
    def at(cls, address: PathLike | ImageFile) -> ImageFile:
        """A path, which may lead into an archive and end in a page: ``a.zip/cat/b.tif#3``."""
        if isinstance(address, ImageFile):
            return address
        if os.path.lexists(path := user_path(address)):
            return cls(path)
        if match := re.fullmatch(r"(.+)#([1-9]\d*)", str(path)):
            return replace(cls.at(match[1]), page=int(match[2]) - 1)
        archive = next((parent for parent in path.parents if os.path.isfile(parent)), None)
        return cls(archive, path.relative_to(archive).as_posix()) if archive else cls(path)

    @property
    def address(self) -> str:
        page = "" if self.page is None else f"#{self.page + 1}"
        place = os.path.abspath(self.path / self.member) if self.upload is None else self.path
        return f"{place}{page}"

    @property
    def reading(self) -> tuple[Any, ...]:
        """All that decides its pixels, besides the content of the file or member."""
        ranges = self.scale.ranges if self.scale else {}
        return self.page, {kind: each[:2] for kind, each in ranges.items()}

    @property
    def whole(self) -> ImageFile:
        return replace(self, page=None, scale=None)

    @property
    def version(self) -> tuple[Path, int, int]:
        """Changes when the file does."""
        status = self.path.stat()
        return self.path.absolute(), status.st_size, status.st_mtime_ns

    def open(self) -> IO[bytes]:
        if self.upload is not None:
            _check_bytes(len(self.upload))
            return io.BytesIO(self.upload)
        with explained():
            if self.path.is_symlink() and not self.path.exists():
                raise UnreadableImageError("broken link")
            size = self.path.stat().st_size
            if not self.path.is_file():  # opening a pipe or a device would block for ever
                raise UnreadableImageError("not a regular file; give a folder by itself")
            for suffixes, reason in OTHER_FORMATS.items():
                if re.search(rf"\.({suffixes})$", (self.member or self.path.name).lower()):
                    raise UnreadableImageError(reason)
            if self.member:
                with _one_reader:
                    return io.BytesIO(self.read_member())
            _check_bytes(size)
            return self.path.open("rb")

    def read(self) -> bytes:
        with explained(), self.open() as content:
            return content.read()

    def read_member(self) -> bytes:
        archive, members = open_archive(*self.version)
        # Stored addresses may spell a name as zipfile does.
        if (entry := members.get(self.member) or archive.NameToInfo.get(self.member)) is None:
            raise UnreadableImageError("not in the archive")
        if entry.flag_bits & ENCRYPTED:
            raise UnreadableImageError("locked with a password; unpack the archive")
        _check_bytes(entry.file_size)
        return archive.read(entry)


def _check_bytes(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise UnreadableImageError("larger than 1 GiB; scale it down" if size else "empty file")


@functools.lru_cache(maxsize=2)
def open_archive(path: Path, *_version: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """The archive and its files by name. Reading its index for each would take quadratic time."""
    archive, members = zipfile.ZipFile(path), {}
    unflagged = [entry for entry in archive.infolist() if not entry.flag_bits & UTF8_NAME]
    # All at once, as one name says too little of its encoding.
    stored = "\n".join(entry.filename.replace("\n", " ") for entry in unflagged)
    names = decoded(stored.encode("cp437", "replace"), OF_ZIP_NAMES).split("\n")
    respelt = dict(zip(unflagged, names, strict=False))
    for entry in archive.infolist():
        name = respelt.get(entry, entry.filename)
        if not name.endswith(("/", "\\")):  # some Windows tools write backslashes
            members[name.replace("\\", "/").removeprefix("./").lstrip("/")] = entry
    return archive, members
