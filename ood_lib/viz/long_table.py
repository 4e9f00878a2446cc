"""A table with all its rows, where a notebook would cut a long one short."""

from __future__ import annotations

import pandas as pd
from IPython.display import HTML


def table(rows: pd.DataFrame, folded: bool = False) -> HTML:
    page = rows.to_html(na_rep="", border=0)
    summary = f"<summary>Show the {len(rows):,} rows</summary>"
    return HTML(f"<details>{summary}{page}</details>" if folded else page)
