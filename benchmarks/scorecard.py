"""Write the scorecard into docs/study.md, from the tables in results/. It trains nothing.

python benchmarks/scorecard.py
"""

import re
from pathlib import Path

from ood_lib.study.scorecard import scorecard
from ood_lib.support.storage import write_atomically

PAGE = Path(__file__).parents[1] / "docs" / "study.md"


def with_scorecard(page: str) -> str:
    card = scorecard()
    rows = [list(card.columns), ["---"] * card.shape[1], *card.to_numpy().tolist()]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return re.sub(r"(?m)^\| source \|.*\n(\|.*\n)*", lambda _: table, page)


if __name__ == "__main__":
    write_atomically(PAGE, with_scorecard(PAGE.read_text("utf-8")))
