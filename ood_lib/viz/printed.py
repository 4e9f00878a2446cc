"""A table of plain text, written as Markdown, as LaTeX or for a terminal."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # a row that starts so would feed the \\ before it
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


@dataclass(frozen=True)
class Printed:
    """A table of plain text, and the ways to write it."""

    header: list[list[str]]  # equal neighbours in its first row share one heading
    rows: list[list[str]]
    caption: str
    text_columns: int
    bold: frozenset[tuple[int, int]] = frozenset()

    def _cells(self, escape: Callable[[str], str], in_bold: str) -> list[list[str]]:
        cells = [[escape(cell) for cell in row] for row in self.rows]
        for row, column in self.bold:
            cells[row][column] = in_bold % cells[row][column]
        return cells

    def markdown(self) -> str:
        titles = [_for_markdown(" ".join(parts)) for parts in zip(*self.header, strict=True)]
        alignment = ["---"] * self.text_columns + ["--:"] * (len(titles) - self.text_columns)
        rows = [titles, alignment, *self._cells(_for_markdown, "**%s**")]
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", _for_markdown(self.caption)])

    def latex(self) -> str:
        *upper, titles = ([_for_latex(cell) for cell in row] for row in self.header)
        rows = [" & ".join(row) + r" \\" for row in self._cells(_for_latex, r"\textbf{%s}")]
        alignment = "l" * self.text_columns + "r" * (len(titles) - self.text_columns)
        lines = [
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_for_latex(self.caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *map(_latex_spans, upper),
            " & ".join(titles) + r" \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines)

    def text(self) -> str:
        table = pd.DataFrame(
            self._cells(str, "*%s"), columns=pd.MultiIndex.from_arrays(self.header)
        )
        table.index = pd.Index([""] * len(table))
        return f"{table.to_string()}\n\n{textwrap.fill(self.caption, 100)}"


def _for_markdown(cell: str) -> str:
    line = " ".join(cell.split())
    plain = re.sub(r"[\\`*_\[\]|$~&]|<(?! )", lambda sign: f"&#{ord(sign[0])};", line)
    return plain.replace("&#36;", "<span>&#36;</span>")  # or MathJax finds a formula


def _for_latex(cell: str) -> str:
    return " ".join(cell.split()).translate(str.maketrans(LATEX))


def _latex_spans(headings: list[str]) -> str:
    cells, rules, first = [], "", 1
    for heading, columns in groupby(headings):
        width = len(list(columns))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{heading}}}")
        if heading:
            rules += rf"\cmidrule(lr){{{first}-{first + width - 1}}}"
        first += width
    return " & ".join(cells) + rf" \\ {rules}"
