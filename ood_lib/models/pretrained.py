"""Find pretrained weights, on the Hugging Face hub or in a folder, and tell them apart."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ood_lib.support.errors import InputError
from ood_lib.support.storage import digest, download_error, user_path

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
PROCESSOR = "processor_config.json"  # holds the preprocessor's settings from transformers 5 on
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass(frozen=True)
class Weights:
    """A model's files, as timm and transformers save them."""

    folder: Path
    revision: str | None = None  # on the hub

    def settings(self, name: str = CONFIG) -> dict[str, Any]:
        """Empty where there is no such file."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError, OSError) as error:
            raise InputError(f"Cannot read {path}: {error}. Save or fetch it again.") from error

    def preprocessor(self) -> dict[str, Any]:
        return self.settings(PROCESSOR).get("image_processor") or self.settings(PREPROCESSOR)

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.settings()

    def files(self) -> list[Path]:
        shards = sorted(set(self.settings(INDEX).get("weight_map", {}).values()))
        return [self.folder / name for name in (CONFIG, *(shards or [SINGLE]))]

    def missing(self) -> list[str]:
        return [file.name for file in self.files() if not file.is_file()]

    def digest(self) -> str:
        """Of the content, so a copy in another place has the same."""
        stats = {file.resolve(): file.stat() for file in self.files()}
        return digest([_sha256(file, s.st_size, s.st_mtime_ns) for file, s in stats.items()])


@functools.lru_cache(maxsize=64)
def _sha256(file: Path, size: int, modified: int) -> str:
    if file.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", file.name):
        return file.name  # the hub's cache names large files by this very hash
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def find_weights(source: str, revision: str | None = None, preprocessor: bool = False) -> Weights:
    """``source`` is an absolute folder or a hub id. What was downloaded once needs no network."""
    is_folder = Path(source).is_absolute()
    weights = Weights(Path(source)) if is_folder else _from_hub(source, revision, preprocessor)
    if missing := weights.missing():
        raise InputError(
            f"{source} has no {' and no '.join(missing)}. A backbone is a model as timm or "
            "transformers save it, in safetensors. Load any other yourself, and pass the nn.Module."
        )
    return weights


def files_of_loaded(module: Any) -> Weights | None:
    """Where a transformers model came from. Its weights need not be there any more."""
    if not isinstance(origin := getattr(module, "name_or_path", None), str) or not origin:
        return None
    if (folder := user_path(origin).absolute()).is_dir() or Path(origin).is_absolute():
        return Weights(folder)
    return _from_hub(origin, None, preprocessor=True)


def _from_hub(repository: str, revision: str | None, preprocessor: bool) -> Weights:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        config = hub.try_to_load_from_cache(repository, CONFIG, revision=revision)
        if isinstance(config, str):
            kept = Weights(Path(config).parent, Path(config).parent.name)
            described = not preprocessor or kept.is_timm or kept.preprocessor()
            if described and not kept.missing():
                return kept
        wanted = [CONFIG, PREPROCESSOR, PROCESSOR, INDEX, SINGLE, "model-*.safetensors"]
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=wanted))
    except InputError:
        raise
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repository} is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{repository} is neither a folder nor a public model on huggingface.co. Check the "
            "name, or set HF_TOKEN for a private one."
        ) from error
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        fix = "Connect to huggingface.co once, or point HF_HOME at a folder that holds them"
        if isinstance(error.__cause__ or error, errors.HfHubHTTPError):
            fix = "The server answered, so check the name and HF_TOKEN, or try again later"
        elif isinstance(error, OSError) and error.filename:
            fix = "Point HF_HOME at a folder that you can write to"
        raise download_error(
            error,
            f"Cannot fetch the pretrained weights {repository} "
            f"({cause_of(error.__cause__ or error)}). {fix}.",
        ) from error
    return Weights(folder, folder.name)


@contextmanager
def loading(folder: Path | str) -> Iterator[None]:
    """The files are there by now, so a failure is not the connection's."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # anything can go wrong in another library's model
        raise InputError(
            f"Cannot load the model in {folder} ({cause_of(error)}). If a file is damaged, delete "
            "the folder and fetch or save it again. Otherwise load the model yourself, and pass "
            "the nn.Module."
        ) from error


def cause_of(error: BaseException) -> str:
    """Another library's error, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
