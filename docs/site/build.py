"""Build the site from the README, docs/, the stored notebooks and the docstrings.

python docs/site/build.py [OUT]

Nothing is executed, and any warning is an error.
"""

import argparse
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", nargs="?", type=Path, default=CHECKOUT / "build" / "site")
    out = parser.parse_args().out.resolve()
    try:
        import furo  # noqa: F401
        import myst_nb  # noqa: F401
    except ModuleNotFoundError as error:
        parser.error(f"{error.name} is missing. Install the site's tools: pip install -e '.[docs]'")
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
