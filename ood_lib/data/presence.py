"""Whether a data name's files are at hand, without reading them."""

from __future__ import annotations

from pathlib import Path

from ood_lib.data.catalogue import KNOWN_SETS, SC_OOD_GROUPS, SC_OOD_SETS
from ood_lib.data.download import download, how_to_get
from ood_lib.data.names import parse_name
from ood_lib.data.sources import source_identity
from ood_lib.support.errors import InputError
from ood_lib.support.storage import data_dir, user_path


def why_missing(text: str, fetch: bool) -> str | None:
    """What is absent and where to get it, or None. A name that means nothing is refused."""
    name = parse_name(text)
    path = user_path(name.source)
    if (path.suffix or len(path.parts) > 1) and name.source not in KNOWN_SETS:
        is_there = path.exists() or (data_dir() / path).exists()
        return None if is_there else f"There is no {path}, here or in {data_dir()}."
    identity = source_identity(name.source)
    known = None if isinstance(identity, Path) else KNOWN_SETS.get(identity)
    if name.source in SC_OOD_SETS and name.classes and set(name.classes) <= set(SC_OOD_GROUPS):
        known = SC_OOD_SETS[name.source]
    if known is None or known.locate():
        return None
    if not fetch:
        return how_to_get(known)
    try:
        download(known)
    except InputError as error:
        return str(error)
    return None
