"""A verdict on each table, figure and claim of the two papers, from the kept results.

claims.yaml says which rows of which result table answer a claim. No figure of ours stands there.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import yaml
from scipy import stats

from ood_lib.runner.plan import bundled
from ood_lib.storage import PathLike, user_path
from ood_lib.study.intervals import auroc_variance
from ood_lib.study.published import published_figures

TOLERANCE = 0.02  # the papers print two decimals of one run
FEWEST_SEEDS = 3


class Estimate(NamedTuple):
    value: float
    low: float = math.nan  # of the 95% interval
    high: float = math.nan
    caution: str = ""

    def __str__(self) -> str:
        interval = "no interval" if math.isnan(self.low) else f"{self.low:.3f} to {self.high:.3f}"
        return f"{self.value:.3f} ({interval}{self.caution})"


def scorecard(results: PathLike | None = None) -> pd.DataFrame:
    """What each paper reports, what we measured, and whether the two agree.

    Parameters
    ----------
    results : path, optional
        A folder laid out like the project's ``results/``, which is the default.

    Returns
    -------
    DataFrame
        A row for each claim: its ``source``, the ``claim``, the ``published`` figure, ``ours``
        with its 95% interval, our ``run`` and how it was scaled down, and the ``verdict``.

    Examples
    --------
    >>> card = scorecard()
    >>> card["verdict"].str.match("reproduced|not reproduced|not run").all().item()
    True
    """
    folder = bundled("results") if results is None else user_path(results)
    listed = yaml.safe_load(Path(__file__).with_name("claims.yaml").read_bytes())
    rows = []
    for claim in listed["claims"]:
        published = claim.get("published", "")
        figure = math.nan
        if "figure" in claim:
            figure = _published(claim)
            published = f"{figure:.3f}".removesuffix("0")
        runs = [listed["runs"][name] for name in claim["runs"]]
        row = {"source": claim["source"], "claim": claim["claim"], "published": published}
        rows.append(row | _outcome(claim, runs, folder, figure))
    return pd.DataFrame(rows)


def _published(claim: dict[str, Any]) -> float:
    figures = published_figures()
    (value,) = figures.query(claim["figure"])["auroc"].unique()
    if "figure_minus" in claim:
        return value - figures.query(claim["figure_minus"])["auroc"].max()
    return value


def _outcome(
    claim: dict[str, Any], runs: list[dict[str, Any]], folder: Path, figure: float
) -> dict[str, str]:
    """From the first of ``runs`` that has the claim's rows."""
    for run in runs:
        if "ours" not in claim or not (folder / run["table"]).is_file():
            continue
        table = pd.read_csv(folder / run["table"]).query(run.get("rows", "seed >= 0"))
        table = table.query(claim.get("rows", "seed >= 0")).assign(**run.get("constants", {}))
        if len(ours := table.query(claim["ours"])):
            estimate = _estimate(claim, table, ours)
            scale = run["scale"].format(**ours.iloc[0], seeds=ours["seed"].nunique())
            return {
                "ours": str(estimate),
                "run": scale,
                "verdict": _verdict(claim, estimate, figure),
            }
    return {"ours": "", "run": runs[0]["needs"] if runs else claim["why"], "verdict": "not run"}


def _estimate(claim: dict[str, Any], table: pd.DataFrame, ours: pd.DataFrame) -> Estimate:
    column = claim.get("column", "auroc")
    if "with" in claim:
        sides = (ours, column), (table.query(claim["with"]), claim.get("other_column", column))
        first, second = (rows.groupby(claim["over"])[name].mean() for rows, name in sides)
        correlation = stats.pearsonr(*first.align(second, join="inner"))
        return Estimate(correlation.statistic, *correlation.confidence_interval())
    if "change_from" in claim:
        keys = ["detector", "seed"]
        start = table.query(claim["change_from"]).groupby(keys)[column].mean().rename("start")
        table = table.join(start, on=keys).eval(f"{column} = {column} - start")
        ours = table.query(claim["ours"])
    if "minus" not in claim:
        return _difference(column, ours)
    others = table.query(claim["minus"])
    others = others.assign(**{column: others[claim.get("other_column", column)]})
    best = others.groupby("detector")[column].mean().idxmax()
    return _difference(column, ours, others[others["detector"] == best])


def _difference(column: str, ours: pd.DataFrame, other: pd.DataFrame | None = None) -> Estimate:
    """The mean of ``ours`` over seeds, less that of ``other``, with Student's interval."""
    sides = [ours] if other is None else [ours, other]
    first, *rest = (rows.groupby("seed")[column].mean() for rows in sides)
    second = rest[0] if rest else first * 0
    value = first.mean() - second.mean()
    is_deterministic = first.nunique() == second.nunique() == 1
    if is_deterministic or max(len(first), len(second)) < FEWEST_SEEDS:
        if column != "auroc" or "test_size" not in ours:
            return Estimate(value)
        reach = stats.norm.ppf(0.975) * math.sqrt(sum(map(auroc_variance, sides)))
        return Estimate(value, value - reach, value + reach, ", images only")
    is_paired = first.index.equals(second.index)
    test = stats.ttest_rel(first, second) if is_paired else stats.ttest_ind(first, second)
    return Estimate(value, *test.confidence_interval())


def _verdict(claim: dict[str, Any], ours: Estimate, figure: float) -> str:
    if claim["expect"] in ("above", "below"):
        level = claim.get("level", 0)
        found = "above" if ours.low > level else "below" if ours.high < level else None
        if found == claim["expect"]:
            return "reproduced"
        return "not reproduced: the opposite" if found else "not reproduced: within noise"
    gap = ours.value - claim.get("level", figure)
    if abs(gap) <= claim.get("tolerance", TOLERANCE):
        return "reproduced"
    return f"not reproduced: ours is {'higher' if gap > 0 else 'lower'}"
