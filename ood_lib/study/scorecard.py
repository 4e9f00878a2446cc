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
from ood_lib.study.intervals import auroc_variance
from ood_lib.study.published import published_figures
from ood_lib.support.errors import check_choice
from ood_lib.support.storage import PathLike, user_path

TOLERANCE = 0.02  # the papers print two decimals of one run
FEWEST_SEEDS = 3
PAPERS = ("Tifrea", "Mariani")
VERDICTS = ("reproduced", "contradicted", "inconclusive", "not run")


class Estimate(NamedTuple):
    value: float
    low: float = math.nan  # of the 95% interval
    high: float = math.nan
    caution: str = ""

    def __str__(self) -> str:
        interval = "no interval" if math.isnan(self.low) else f"{self.low:.3f} to {self.high:.3f}"
        return f"{self.value:.3f} ({interval}{self.caution})"


class Agreeing(NamedTuple):
    """The values that agree with a claim."""

    low: float
    high: float

    def __str__(self) -> str:
        if math.isinf(self.high - self.low):
            return f"direction: {'above' if math.isinf(self.high) else 'below'} 0"
        return f"figure: {self.low:.3f} to {self.high:.3f}"


def scorecard(
    results: PathLike | None = None, *, paper: str | None = None, verdict: str | None = None
) -> pd.DataFrame:
    """What each paper reports, what we measured, and whether the two agree.

    Parameters
    ----------
    results : path, optional
        A folder laid out like the project's ``results/``, which is the default.
    paper : {"Tifrea", "Mariani"}, optional
        Keeps the claims of one paper.
    verdict : {"reproduced", "contradicted", "inconclusive", "not run"}, optional
        Keeps the claims with one verdict.

    Returns
    -------
    DataFrame
        A row for each claim: its ``source``, the ``claim``, the ``published`` figure, what it is
        ``judged by``, ``ours`` with its 95% interval, our ``run``, and the ``verdict``.

    Examples
    --------
    >>> set(scorecard(paper="Mariani", verdict="reproduced")["source"].str[:7])
    {'Mariani'}
    """
    folder = bundled("results") if results is None else user_path(results)
    listed = yaml.safe_load(Path(__file__).with_name("claims.yaml").read_bytes())
    card = pd.DataFrame(_row(claim, listed["runs"], folder) for claim in listed["claims"])
    if paper is not None:
        check_choice("paper", paper, PAPERS)
        card = card[card["source"].str.startswith(paper)]
    if verdict is not None:
        check_choice("verdict", verdict, VERDICTS)
        card = card[card["verdict"] == verdict]
    return card


def judge(ours: Estimate, agreeing: Agreeing, is_at_protocol: bool) -> str:
    """The one rule. A run that departs from the paper may fall short for that reason alone."""
    if agreeing.low < ours.low and ours.high < agreeing.high:
        return "reproduced"
    is_outside = ours.high < agreeing.low or ours.low > agreeing.high
    return "contradicted" if is_outside and is_at_protocol else "inconclusive"


def _row(claim: dict[str, Any], runs: dict[str, Any], folder: Path) -> dict[str, str]:
    """From the first of the claim's runs that has its rows. The last is the cheapest to make."""
    figure = _published(claim) if "figure" in claim else claim.get("level", 0)
    agreeing = _agreeing(claim, figure)
    printed = f"{figure:.3f}".removesuffix("0") if "figure" in claim else claim.get("published", "")
    row = {"source": claim["source"], "claim": claim["claim"], "published": printed}
    row["judged by"] = str(agreeing)
    for run in map(runs.__getitem__, claim["runs"]):
        files = [folder / name for name in run["table"].split()]
        if not all(file.is_file() for file in files):
            continue
        table = pd.concat(map(pd.read_csv, files), ignore_index=True)
        table = table.query(run.get("rows", "seed >= 0"))
        table = table.query(claim.get("rows", "seed >= 0"))
        sides = [claim[side] for side in ("ours", "minus") if side in claim]
        if claim.get("column", "auroc") in table and all(len(table.query(s)) for s in sides):
            ours = table.query(claim["ours"])
            estimate, is_at_protocol = _estimate(claim, table, ours), "departs" not in run
            how = f"departs: {run['departs']}" if "departs" in run else "the paper's protocol"
            seeds = ours["seed"].nunique()
            return row | {
                "ours": str(estimate),
                "run": f"{how.format(**ours.iloc[0])}; {seeds} seed{'s' * (seeds > 1)}",
                "verdict": judge(estimate, agreeing, is_at_protocol),
            }
    return row | {"ours": "", "run": runs[claim["runs"][-1]]["needs"], "verdict": "not run"}


def _agreeing(claim: dict[str, Any], figure: float) -> Agreeing:
    if claim["expect"] == "near":
        tolerance = claim.get("tolerance", TOLERANCE)
        return Agreeing(figure - tolerance, figure + tolerance)
    return Agreeing(0, math.inf) if claim["expect"] == "above" else Agreeing(-math.inf, 0)


def _published(claim: dict[str, Any]) -> float:
    """Over several settings, their mean."""
    figures = published_figures()
    (value,) = figures.query(claim["figure"]).groupby("detector")["auroc"].mean()
    if "figure_minus" in claim:
        value -= figures.query(claim["figure_minus"]).groupby("detector")["auroc"].mean().max()
    return value


def _correlation(first: pd.Series, second: pd.Series) -> Estimate:
    """The interval also holds with any one point left out, which could carry it all."""
    first, second = first.align(second, join="inner")
    whole = stats.pearsonr(first, second)
    fewer = [stats.pearsonr(first.drop(point), second.drop(point)) for point in first.index]
    lows, highs = zip(*(each.confidence_interval() for each in [whole, *fewer]), strict=True)
    return Estimate(whole.statistic, min(lows), max(highs))


def _estimate(claim: dict[str, Any], table: pd.DataFrame, ours: pd.DataFrame) -> Estimate:
    column = claim.get("column", "auroc")
    if "with" in claim:
        sides = (ours, column), (table.query(claim["with"]), claim.get("other_column", column))
        return _correlation(*(rows.groupby(claim["over"])[name].mean() for rows, name in sides))
    if "change_from" in claim:
        keys = ["detector", "seed"]
        start = table.query(claim["change_from"]).groupby(keys)[column].mean().rename("start")
        table = table.join(start, on=keys)
        ours = table.query(claim["ours"])
    if "minus" not in claim:
        return _difference(column, ours)
    others = table.query(claim["minus"])
    others = others.assign(**{column: others[claim.get("other_column", column)]})
    best = others.groupby("detector")[column].mean().idxmax()
    return _difference(column, ours, others[others["detector"] == best])


def _difference(column: str, ours: pd.DataFrame, other: pd.DataFrame | None = None) -> Estimate:
    """The mean of ``ours`` over seeds, less that of ``other``, with Student's interval.

    Rows with a ``start`` count by their change from it.
    """
    sides = [ours] if other is None else [ours, other]
    first, *rest = (
        (rows[column] - rows.get("start", 0)).groupby(rows["seed"]).mean() for rows in sides
    )
    second = rest[0] if rest else first * 0
    value = first.mean() - second.mean()
    is_deterministic = first.nunique() == second.nunique() == 1
    if is_deterministic or max(len(first), len(second)) < FEWEST_SEEDS:
        if column != "auroc" or "test_size" not in ours:
            return Estimate(value)
        starts = [rows.assign(auroc=rows["start"]) for rows in sides if "start" in rows]
        reach = stats.norm.ppf(0.975) * math.sqrt(sum(map(auroc_variance, sides + starts)))
        return Estimate(value, value - reach, value + reach, ", images only")
    is_paired = first.index.equals(second.index)
    test = stats.ttest_rel(first, second) if is_paired else stats.ttest_ind(first, second)
    return Estimate(value, *test.confidence_interval())
