"""Where an image is stored: a file, a member of a zip archive, or one page of either."""

from __future__ import annotations

import functools
import io
import os
import re
import struct
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import chardet
from tifffile import TiffFileError

from ood_lib.errors import InputError
from ood_lib.images.scale import Scale
from ood_lib.storage import PathLike, user_path

MAX_FILE_BYTES = 2**30
UTF8_NAME = 0x800  # a flag of a zip archive's member
MAX_PIXELS = 100_000_000
IMAGE_SUFFIX = r"(?i:\.(?:jpe?g|jfif|png|bmp|p[pgbn]m|webp|gif|avif|tiff?|hei[cf]|dcm))"
OTHER_FORMATS = {
    "zip": "a zip archive; give it by itself, or unpack it",
    "nii nii.gz": "a NIfTI volume; save its slices as a TIFF stack, with nibabel and tifffile",
    "tar gz tgz bz2 xz 7z rar": "an archive, but no zip; unpack it, and give the folder",
    "mp4 mov avi mkv webm m4v mpg wmv": "a video; save its frames: ffmpeg -i VIDEO frames/%05d.png",
    "parquet": "a Parquet table; in Python, pass pandas.read_parquet(path), or save it as CSV",
    "xls xlsx ods": "a workbook; save its sheet of paths and labels as CSV",
    "h5 hdf5 pt pth pkl": "an HDF5 or pickle file; save its arrays with numpy.savez",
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


def decode_text(content: bytes, encodings: Sequence[str] = ("cp1252", "cp1251")) -> str:
    """The encoding is told from the distinct words beyond ASCII: repeats would mislead."""
    words = b" ".join(dict.fromkeys(re.findall(rb"[A-z]{0,20}[\x80-\xff][@-\xff]*", content)))
    encodings = ["utf-8", "utf-8-sig", "utf-16", "cp932", "gb18030", *encodings]
    found = chardet.detect(words, include_encodings=encodings)["encoding"]
    return content.decode(found or "cp1252", "replace")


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
    except Exception as error:  # decoders raise many kinds
        # Pillow reports broken data as an OSError that has no number from the system.
        is_damage = isinstance(error, DAMAGE) and not getattr(error, "errno", None)
        cause = "truncated or damaged" if is_damage else "cannot be decoded"
        raise UnreadableImageError(
            f"{cause} ({' '.join(str(error).split()) or repr(error)})"
        ) from error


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
    def address(self) -> str:
        page = "" if self.page is None else f"#{self.page + 1}"
        return os.path.abspath(self.path / self.member) + page

    @property
    def version(self) -> tuple[Path, int, int]:
        """Changes when the file does."""
        status = self.path.stat()
        return self.path.absolute(), status.st_size, status.st_mtime_ns

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explained():
            if not self.path.is_file():  # opening a pipe or a device would block for ever
                raise UnreadableImageError(_what_else(self.path))
            name = (self.member or self.path.name).lower()
            for suffixes, reason in OTHER_FORMATS.items():
                if name.endswith(tuple(f".{suffix}" for suffix in suffixes.split())):
                    raise UnreadableImageError(reason)
            with self._member() if self.member else self._file() as content:
                yield content

    def _file(self) -> IO[bytes]:
        _check_bytes(self.path.stat().st_size)
        return self.path.open("rb")

    def _member(self) -> IO[bytes]:
        with _one_reader:
            archive, members = _archive(*self.version)
            # Stored addresses may spell a name as zipfile does.
            if (entry := members.get(self.member) or archive.NameToInfo.get(self.member)) is None:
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
    entries = [entry for entry in archive.infolist() if entry.flag_bits & UTF8_NAME]
    names = [entry.filename for entry in entries]
    if others := [entry for entry in archive.infolist() if not entry.flag_bits & UTF8_NAME]:
        stored = b"\0".join(entry.filename.encode("cp437", "replace") for entry in others)
        names += decode_text(stored, ("cp850", "cp866")).split("\0")
    named = {
        name.replace("\\", "/"): entry for name, entry in zip(names, entries + others, strict=True)
    }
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
