"""The wall time of each laptop notebook when its cache is full. Needs an idle machine.

python benchmarks/second_run.py NOTEBOOK ...      after `ood-lib run NOTEBOOK --profile laptop`
"""

import sys
import tempfile

from common import save, show
from speed import timed

from ood_lib.runner.plan import find_notebook
from ood_lib.storage import cache_dir

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        options = "--profile", "laptop", "--out", out
        names = [find_notebook(name).stem for name in sys.argv[1:]]
        rows = [timed(name, cache_dir(), "run", name, *options) for name in names]
    show(save("second_run", rows))
