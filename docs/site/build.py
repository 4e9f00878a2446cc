"""Build the site from the README, docs/, the stored notebooks and the docstrings.

python docs/site/build.py [OUT]

Nothing is executed, and any warning is an error.
"""

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", nargs="?", type=Path, default=CHECKOUT / "build" / "site")
    out = parser.parse_args().out.resolve()
    if not all(map(find_spec, ("furo", "latex2mathml", "myst_nb"))):
        parser.error("The site's tools are missing. Install them: pip install -e '.[docs]'")
    from pages import write_pages
    from sphinx.cmd.build import build_main

    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        write_pages(CHECKOUT, sources)
        folders = ["--conf-dir", HERE, "--doctree-dir", Path(scratch, "doctrees"), sources, out]
        status = build_main(["--fail-on-warning", "--quiet", *map(str, folders)])
    print(f"Site: {out / 'index.html'}" if status == 0 else "The site has faults: see above.")
    return status


if __name__ == "__main__":
    sys.exit(main())
