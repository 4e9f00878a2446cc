"""Where an image is stored: a file, a member of a zip archive, or one page of either."""

from __future__ import annotations

import functools
import io
import os
import re
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from ood_lib.errors import InputError
from ood_lib.images.scale import Scale
from ood_lib.storage import PathLike, user_path

MAX_FILE_BYTES = 2**30
MAX_PIXELS = 100_000_000
_one_reader = threading.Lock()


class UnreadableImageError(InputError):
    """One file cannot be used. The message is the reason, without the path."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"more than {MAX_PIXELS:,} pixels; scale it down")


def missing_extra(format_name: str, extra: str) -> UnreadableImageError:
    return UnreadableImageError(
        f"{format_name} needs an extra; in ood_lib's checkout: pip install -e '.[{extra}]'"
    )


@contextmanager
def explained() -> Iterator[None]:
    """Whatever goes wrong while an image is read is the reason why it cannot be used."""
    try:
        yield
    except UnreadableImageError:
        raise
    except PermissionError as error:
        raise UnreadableImageError("no permission to read it") from error
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise UnreadableImageError(f"truncated or damaged ({error})") from error


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    member: str = ""
    page: int | None = None  # from 0, in a file of several
    scale: Scale | None = field(default=None, compare=False)  # None for 8-bit values

    @classmethod
    def of(cls, file: PathLike | ImageFile) -> ImageFile:
        return file if isinstance(file, ImageFile) else cls(Path(file))

    @classmethod
    def at(cls, address: PathLike) -> ImageFile:
        """A path, which may lead into an archive and end in a page: ``a.zip/cat/b.tif#3``."""
        path = user_path(address)
        if os.path.lexists(path):
            return cls(path)
        if (match := re.fullmatch(r"(.+)#([1-9]\d*)", str(path))) is not None:
            return replace(cls.at(match[1]), page=int(match[2]) - 1)
        archive = next((parent for parent in path.parents if os.path.isfile(parent)), None)
        return cls(archive, path.relative_to(archive).as_posix()) if archive else cls(path)

    @property
    def is_whole_file(self) -> bool:
        """Its path alone says all there is to say."""
        return not self.member and self.page is None and self.scale is None

    @property
    def reading(self) -> tuple[Any, ...]:
        """All that decides its pixels, besides the content of the file or member."""
        ranges = self.scale.ranges if self.scale else {}
        return self.page, {kind: each[:2] for kind, each in ranges.items()}

    @property
    def page_suffix(self) -> str:
        return "" if self.page is None else f"#{self.page + 1}"

    @property
    def address(self) -> str:
        return os.path.abspath(self.path / self.member) + self.page_suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explained():
            if not self.path.is_file():  # opening a pipe or a device would block for ever
                raise UnreadableImageError(_what_else(self.path))
            with self._member() if self.member else self._file() as content:
                yield content

    def _file(self) -> IO[bytes]:
        _check_bytes(self.path.stat().st_size)
        return self.path.open("rb")

    def _member(self) -> IO[bytes]:
        status = self.path.stat()
        with _one_reader:
            archive, members = _archive(self.path.absolute(), status.st_size, status.st_mtime_ns)
            if (entry := members.get(self.member)) is None:
                raise UnreadableImageError("not in the archive")
            if entry.flag_bits & 1:
                raise UnreadableImageError("locked with a password; unpack the archive")
            _check_bytes(entry.file_size)
            return io.BytesIO(archive.read(entry))


def _what_else(path: Path) -> str:
    if path.exists():
        return "a folder; give it by itself" if path.is_dir() else "not a regular file"
    return "broken link" if path.is_symlink() else "no such file"


def _check_bytes(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise UnreadableImageError("larger than 1 GiB; scale it down" if size else "empty file")


def members_of(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Its files, named with forward slashes, which not every Windows tool writes."""
    named = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    return {
        name.removeprefix("./").lstrip("/"): entry
        for name, entry in named.items()
        if not name.endswith("/")
    }


@functools.lru_cache(maxsize=2)
def _archive(path: Path, *_version: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Kept open, because reading its index for each member would take quadratic time."""
    archive = zipfile.ZipFile(path)
    return archive, members_of(archive)
