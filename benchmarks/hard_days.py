"""`detect` at fdr=0.1 on the days that a practitioner has, with each class unknown in turn.

python benchmarks/hard_days.py rates|clean|strangers|singles|looks|days|ablations|rivals

Each row is the mean of draws seeded from 0, and is kept as it finishes. The days are made in
real_sets.py.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import real_sets as sets
from common import kept, save, show
from real_sets import Day, detected

from ood_lib.calibration import conformal_p_values
from ood_lib.metrics import auroc
from ood_lib.screening import decision, folds, groups, kernel_scorer, screen, shifts
from ood_lib.study.draws import Draw

ALL, TWO = ("flowers", "bloodcells", "steel", "mri", "eurosat"), ("flowers", "steel")
DAYS = {
    "file order": (sets.in_file_order, ALL),
    "shuffled": (sets.shuffled, ALL),
    "5% unknown": (partial(sets.shuffled, share=0.05), ("flowers", "mri")),
    "clean": (partial(sets.shuffled, share=0), ("flowers",)),
    "file order, nameless": (sets.nameless, TWO),
    "thin class": (sets.thin_class, TWO),
    "copies": (partial(sets.repeated, change="copies"), TWO),
    "bursts": (partial(sets.repeated, change="burst"), TWO),
}
CLEAN = {
    f"{known} of each class": partial(sets.in_file_order, known=known, new=0) for known in (60, 110)
}
# The known collection, the strangers', and the numbers of known images, new ones and strangers.
STRANGERS = [
    ("steel", "flowers", 60, 36, 1),
    ("steel", "bloodcells", 60, 36, 1),
    ("bloodcells", "flowers", 60, 36, 1),
    ("flowers", "steel", 60, 36, 1),
    ("flowers", "bloodcells", 150, 100, 10),
    ("flowers", "steel", 150, 100, 10),
    *((name, "eurosat", 60, 36, 0) for name in ALL[:4]),
]
LOOKS = [("office/amazon", "office/webcam"), ("office/webcam", "office/amazon")]
LOOKS += [(name, look) for name in ALL[1:3] + ALL[4:] for look in ("blur", "dim", "jpeg")]
LOOK_DAYS = {
    "a third": partial(sets.new_look, plain=120, changed=60),
    "whole": partial(sets.new_look, plain=0, changed=150),
    "after a review": partial(sets.new_look, plain=120, changed=60, confirmed=10),
}


WITHOUT_REHEARSAL = patch.object(kernel_scorer.KernelScorer, "_rehearse", lambda *_: [])


def _at_random(known, new, seed):
    return folds.random_folds(known, seed)


def _without_mix(scores, calibration, *_):
    return conformal_p_values(calibration.scores, scores, calibration.weights)


# Each rule, how it is taken out, and the day on which it should be missed.
ABLATIONS = {
    "runs": (patch.object(screen, "choose_folds", _at_random), "file order"),
    "clusters": (patch.object(folds, "_keeps_to_itself", lambda *_: False), "file order, nameless"),
    "random folds": (patch.object(folds, "_is_named_among", lambda *_: False), "shuffled"),
    "class mix": (patch.object(decision, "p_values_in_batch", _without_mix), "thin class"),
    "groups": (patch.object(groups, "OF_CLASSMATES", 0), "bursts"),
    "label": (patch("ood_lib.detectors.shared.kernel_label.LABEL_WEIGHT", 0), "shuffled"),
    "looks": (patch.object(shifts, "FEWEST_IMAGES", np.inf), "new look"),
}


def facts(day: Day, result) -> dict[str, float]:
    def share(rows: np.ndarray, among: np.ndarray) -> float:
        return rows[among].mean() if among.any() else np.nan

    is_ood, flagged, causes = day.is_ood, result.flagged, result.causes
    in_look = np.array([file in day.in_new_look for file in day.batch])
    is_told_right = min(share(causes == "look", in_look), share(causes == "kind", is_ood)) > 0.5
    return {
        "false_flags": np.nan_to_num(share(~is_ood, flagged)),
        "false_kind": np.nan_to_num(share(~is_ood, causes == "kind")),
        "found": share(flagged, is_ood),
        "found_or_shown": share(flagged | result.possible_series, is_ood),
        "alarm": float(flagged.any()),
        "alarm_under_rate": float("at most" in result.verdict),
        "kinds_called_kind": share(causes == "kind", is_ood & flagged),
        "look_flagged": share(flagged, in_look),
        "look_called_look": share(causes == "look", in_look & flagged),
        "told_right": float(is_told_right) if in_look.any() else np.nan,
        "auroc": auroc(is_ood, result.scores) if is_ood.any() else np.nan,
        "clear": float(result.outcome == "clear"),
    }


def means(draw: Callable[[int], Day], draws: int, rehearse: bool = False) -> dict[str, float]:
    """The rehearsal changes no flag, so it runs only where the outcome is measured."""
    rows = []
    with nullcontext() if rehearse else WITHOUT_REHEARSAL:
        for seed in range(draws):
            result = detected(day := draw(seed), seed)
            rows.append(facts(day, result) | {"sensitivity": result.sensitivity})
    table = pd.DataFrame(rows, dtype=float).drop(columns=[] if rehearse else "clear")
    error = {"false_flags_error": table["false_flags"].sem()}
    return {"draws": draws} | table.mean().to_dict() | error


def singles(draw: Callable[[int], Day], name: str, draws: int = 100) -> dict[str, float]:
    """A saved detector at fpr=0.05, on the day's batch and on 20 images of each other set."""
    rows, others = [], [other for other in (*ALL, "office/amazon") if other != name]
    for seed in range(draws):
        day, random = draw(seed), np.random.default_rng(seed)
        strangers = [
            file for each in others for file in random.choice(sets.collection(each), 20, False)
        ]
        with WITHOUT_REHEARSAL:
            detector = detected(day._replace(batch=day.batch[:1]), seed).detector
            result = detector.score(day.batch + strangers, fpr=0.05)
        own, of_others = np.split(result.flagged, [len(day.batch)])
        row = {"false_positives": own[~day.is_ood].mean(), "found": own[day.is_ood].mean()}
        row["rate_stated"] = "at most" in result.verdict
        rows.append(row | dict(zip(others, of_others.reshape(-1, 20).mean(axis=1), strict=True)))
    return {"draws": draws} | pd.DataFrame(rows).mean().to_dict()


def ten_days(name: str, runs: int = 10) -> list[dict]:
    """Each day has the next 15 files of each known class. One new kind comes from day 1 on, and
    another on day 9. Every flag is confirmed with its true class. Day 0 is day 1 with the second
    kind in place of the first."""
    rows = []
    for seed in range(runs):
        first, second = sets.sides(name, seed, 2)[2]
        random = np.random.default_rng(seed)
        files = {
            c: own[random.integers(len(own) - 259) :] for c, own in sets.by_class(name).items()
        }
        usual = [own for each, own in files.items() if each not in (first, second)]
        train, confirmed = [file for own in usual for file in own[:110]], ()
        for number in range(11):
            start = 110 + 15 * max(number - 1, 0)
            batch = [file for own in usual for file in own[start : start + 15]]
            batch += files[first][start : start + 15] if number else []
            batch += files[second][15 * (number == 10) :][:15] if number in (0, 9, 10) else []
            unknown = list({first, second} - set(sets.classes_of(confirmed)))
            day = Day(train, batch, unknown, confirmed)
            with WITHOUT_REHEARSAL:
                result = detected(day, seed)
            rows.append({"day": number} | facts(day, result))
            confirmed += tuple(np.array(batch)[result.flagged]) if number else ()
    table = pd.DataFrame(rows).groupby("day")[["false_flags", "false_kind", "found"]].mean()
    return table.assign(draws=runs).reset_index().to_dict("records")


def rivals(draw: Callable[[int], Day], draws: int = 5) -> list[dict]:
    """They get the class token, as their docs would have it, and the features of `detect`."""
    from rivals import rival_flags, rival_scores

    rows = []
    for seed in range(draws):
        day = draw(seed)
        with WITHOUT_REHEARSAL:
            rows.append({"method": "detect", "setting": ""} | facts(day, detected(day, seed)))
        for features, (train, batch) in sets.rival_features(day).items():
            data = Draw(train, sets.classes_of(day.train), batch, day.is_ood)
            for method, setting, scores in rival_scores(data):
                row = {"method": method, "setting": f"{features} {setting}"}
                rows.append(row | {"auroc": auroc(day.is_ood, scores)})
            rows.append({"method": "AdaDetect", "setting": features} | rival_flags(data, seed))
    by_setting = pd.DataFrame(rows).groupby(["method", "setting"], sort=False)
    table = by_setting[["auroc", "false_flags", "found"]].mean().reset_index()
    best = table.sort_values("auroc").groupby("method").tail(1)  # in hindsight
    return best.assign(draws=draws).to_dict("records")


def cases(part: str) -> Iterator[tuple[dict, Callable]]:
    """What names each row, and what measures it."""
    if part == "rates":
        for day, (draw, names) in DAYS.items():
            for name in names:
                rehearse = day in ("5% unknown", "clean")
                yield {"day": day, "data": name}, partial(means, partial(draw, name), 100, rehearse)
    elif part == "clean":
        for (day, draw), name in product(CLEAN.items(), ALL):
            yield {"day": day, "data": name}, partial(means, partial(draw, name), 100)
    elif part == "strangers":
        for name, *values in STRANGERS:
            case = dict(zip(("other", "known", "batch", "count"), values, strict=True))
            yield (
                {"data": name} | case,
                partial(means, partial(sets.with_strangers, name, **case), 100),
            )
    elif part == "singles":
        draws = {
            "shuffled": partial(sets.shuffled, known=300),
            "file order": partial(sets.in_file_order, known=60),
        }
        for (day, draw), name in product(draws.items(), TWO):
            yield {"day": day, "data": name}, partial(singles, partial(draw, name), name)
    elif part == "looks":
        for day, draw in LOOK_DAYS.items():
            for name, look in LOOKS[: 2 if day == "after a review" else None]:
                case = {"day": day, "data": name, "look": look}
                yield (
                    case,
                    partial(
                        means,
                        partial(draw, name, look=look),
                        30 if "/" in look and day != "after a review" else 8,
                    ),
                )
    elif part == "days":
        yield from (({"data": name}, partial(ten_days, name)) for name in TWO)
    elif part == "ablations":
        draws = {day: draw for day, (draw, _) in DAYS.items()}
        draws["new look"] = partial(LOOK_DAYS["whole"], look="blur")
        for rule, (without, day) in ABLATIONS.items():
            for name in ("bloodcells", "steel") if day == "new look" else TWO:
                measure = partial(means, partial(draws[day], name), 20)
                yield {"without": rule, "day": day, "data": name}, without(measure)
    else:
        for day in ("file order", "shuffled"):
            for name in ALL:
                yield {"day": day, "data": name}, partial(rivals, partial(DAYS[day][0], name))


if __name__ == "__main__":
    table = f"hard_{sys.argv[1]}"
    for case, measure in cases(sys.argv[1]):
        if not any(case.items() <= row.items() for row in kept(table)):
            found = measure()
            rows = [case | row for row in (found if isinstance(found, list) else [found])]
            save(table, kept(table) + rows)
    show(pd.DataFrame(kept(table)))
