"""Draw the README's picture from the benchmark's kept table.

python benchmarks/readme_picture.py
"""

import pandas as pd
from common import RESULTS

from ood_lib.viz.table_plots import ranking

if __name__ == "__main__":
    summary = pd.read_csv(RESULTS.parent / "laptop/07_benchmark/summary.csv")
    ranking(summary).savefig(RESULTS.parents[1] / "docs/benchmark.png", dpi=90)
