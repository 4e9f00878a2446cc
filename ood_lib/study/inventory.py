"""What ``ood-lib list`` shows."""

from __future__ import annotations

import warnings

from ood_lib.data.catalogue import KNOWN_SETS, SC_OOD_SETS, KnownSet
from ood_lib.data.corruptions import CORRUPTIONS, PUBLISHED_FOLDERS, published_file
from ood_lib.data.sources import EMBEDDED, load_known
from ood_lib.detectors.registry import DETECTORS
from ood_lib.features.backbones import BACKBONES
from ood_lib.models.networks import NETWORKS
from ood_lib.runner.plan import bundled_notebooks, question_of, short_name
from ood_lib.support.errors import InputError
from ood_lib.support.storage import data_dir


def _presence(known: KnownSet) -> str:
    if (place := known.locate()) is None:
        remedy = f"get it from {known.origin}" if known.origin else "downloaded on first use"
        return f"absent ({remedy})"
    if known.is_large:
        return f"found at {place} (checked on first use)"
    try:
        with warnings.catch_warnings(action="ignore"):
            cautions = load_known(known).cautions
    except InputError as error:
        return f"unusable: {error}"
    return f"present at {place}" + "".join(cautions).removeprefix(known.name).replace(
        " is ", ", ", 1
    )


def _corruption_files(source: str) -> str:
    count = sum(published_file(source, name) is not None for name in CORRUPTIONS)
    rest = "; the others are generated" if count < len(CORRUPTIONS) else ""
    return f"{count} of {len(CORRUPTIONS)} files present{rest}" if count else "absent (generated)"


def _data_sets() -> dict[str, str]:
    entries = dict.fromkeys(EMBEDDED, "present (embedded)")
    entries |= {name: _presence(known) for name, known in KNOWN_SETS.items()}
    entries |= {folder: _corruption_files(name) for name, folder in PUBLISHED_FOLDERS.items()}
    listed = ", ".join(name for name, known in SC_OOD_SETS.items() if known.locate())
    absent = f"absent (get them from {SC_OOD_SETS['lsun'].origin})"
    return entries | {"SC-OOD lists": f"found for {listed}" if listed else absent}


def inventory() -> dict[str, dict[str, str]]:
    models = dict.fromkeys(NETWORKS, "trained from scratch")
    for name, backbone in BACKBONES.items():
        source = f"frozen {backbone.repository}" if backbone.repository else "raw pixels"
        models[name] = f"{source}, at {backbone.size} pixels"
    return {
        f"Data sets (data folder: {data_dir()})": _data_sets(),
        "Models": models,
        "Detectors": {name: str(kind.__doc__).split("\n")[0] for name, kind in DETECTORS.items()},
        "Notebooks": {
            short_name(p): question_of(p.read_text("utf-8")) for p in bundled_notebooks()
        },
    }
