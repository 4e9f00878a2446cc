"""What ``ood-lib list`` shows."""

from __future__ import annotations

import json
import warnings

from ood_lib.data.catalogue import KNOWN_SETS, KnownSet
from ood_lib.data.sources import load_source
from ood_lib.detectors.registry import DETECTORS
from ood_lib.errors import InputError
from ood_lib.models.backbones import BACKBONES
from ood_lib.models.networks import NETWORKS
from ood_lib.storage import data_dir
from ood_lib.study.notebooks import bundled_notebooks, short_name


def _presence(known: KnownSet) -> str:
    if (place := known.locate()) is None:
        return "absent (downloaded on first use)"
    try:
        with warnings.catch_warnings(action="ignore"):
            note = load_source(known.name).note
    except InputError as error:
        return f"unusable: {error}"
    return f"present at {place}" + note.removeprefix(known.name).replace(" is ", ", ", 1)


def inventory() -> dict[str, dict[str, str]]:
    models = dict.fromkeys(NETWORKS, "trained from scratch")
    for name, backbone in BACKBONES.items():
        source = f"frozen {backbone.repository}" if backbone.repository else "raw pixels"
        models[name] = f"{source}, at {backbone.size} pixels"
    return {
        f"Data sets (data folder: {data_dir()})": {"digits": "present (embedded)"}
        | {name: _presence(known) for name, known in KNOWN_SETS.items()},
        "Models": models,
        "Detectors": {name: str(kind.__doc__).split("\n")[0] for name, kind in DETECTORS.items()},
        "Notebooks": {
            short_name(path): json.loads(path.read_bytes())["cells"][0]["source"][0].strip("#\n ")
            for path in bundled_notebooks()
        },
    }
