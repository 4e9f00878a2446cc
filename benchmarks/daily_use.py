"""What follows the flags: their kinds, five days with a review, and images one at a time.

python benchmarks/daily_use.py kinds|days|later [SET ...]
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
from common import save, show
from real_sets import Row, collection, draw, vectors
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from ood_lib import detect
from ood_lib.geometry import unit_length
from ood_lib.study.draws import flag_rates


def shuffled(name: str, unknown: int, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows of the known classes, and those of each unknown one."""
    labels, random = collection(name)[1], np.random.default_rng(seed)
    order, kinds = random.permutation(len(labels)), random.permutation(np.unique(labels))[:unknown]
    return order[~np.isin(labels[order], kinds)], [order[labels[order] == kind] for kind in kinds]


def kinds(name: str) -> Iterator[dict]:
    """400 known images, and a batch of 200 with 30 to 50 more of each unknown kind."""
    files, labels = collection(name)
    for count, seed in np.ndindex(3, 30):
        known, unknown = shuffled(name, count + 1, seed)
        sizes = np.random.default_rng(seed).integers(30, 51, count + 1) * (1 + (count == 0))
        batch = np.concatenate(
            [known[400:600], *(u[:n] for u, n in zip(unknown, sizes, strict=True))]
        )
        result = detect(
            vectors(files[known[:400]]),
            vectors(files[batch]),
            labels=labels[known[:400]],
            seed=seed,
        )
        flagged, found = batch[result.flagged], result.kinds[result.flagged]
        if len(flagged) < 60:
            continue
        points = unit_length(vectors(files[flagged]))
        told = KMeans(count + 1, n_init=10, random_state=0).fit_predict(points)
        is_true, error = ~np.isin(flagged, known), abs(found.max() - count)
        truth = np.where(is_true, labels[flagged], "known")
        yield {"case": f"{count + 1} kinds", "seed": seed, "draws": 1} | {
            "right": error == 0,
            "off_by_one_at_most": error <= 1,
            "rand_index": adjusted_rand_score(truth[is_true], found[is_true]),
            "k_means": adjusted_rand_score(truth[is_true], told[is_true]),
            "rand_index_with_false_flags": adjusted_rand_score(truth, found),
            "k_means_with_false_flags": adjusted_rand_score(truth, told),
        }


def days(name: str) -> Iterator[dict]:
    """500 known images. Each day brings 120 of their classes, and 20 of each kind that has come."""
    files, labels = collection(name)
    for seed in range(40):
        known, (first, second) = shuffled(name, 2, seed)
        confirmed = None
        for day in range(1, 6):
            new = slice(20 * day, 20 * day + 20)
            usual = known[380 + 120 * day : 500 + 120 * day]
            batch = np.r_[usual, first[new][: 20 * (day >= 2)], second[new][: 20 * (day >= 4)]]
            train = vectors(files[known[:500]]), labels[known[:500]]
            result = detect(train, vectors(files[batch]), confirmed=confirmed, seed=seed)
            is_first, is_second = np.isin(batch, first), np.isin(batch, second)
            if day == 2:  # the ten highest are the least fair sample
                top = batch[is_first][np.argsort(-result.scores[is_first])[:10]]
                confirmed = vectors(files[top]), ["first"] * 10
            rates = flag_rates(result.flagged, is_second | (is_first & (day == 2)))
            yield {"case": f"day {day}", "seed": seed, "draws": 1} | {
                "false_discoveries": rates["false_discoveries"],
                "first_flagged": result.flagged[is_first].mean(),
                "first_set_apart": result.set_apart[is_first].mean(),
                "second_flagged": result.flagged[is_second].mean(),
            }


def later(name: str) -> Iterator[dict]:
    """A detector from 200 known images and a batch of 100 judges 300 more, at fpr=0.05."""
    for seed in range(100):
        files = draw(name, Row(200, 400, 0.1), seed)
        order = np.random.default_rng(seed).permutation(400)
        train, batch = vectors(files.train), vectors(files.batch)[order]
        detector = detect(train, batch[:100], labels=files.labels, seed=seed).detector
        flagged = detector.score(batch[100:], fpr=0.05).flagged
        yield {"case": "later", "seed": seed, "draws": 1} | flag_rates(
            flagged, files.is_ood[order[100:]]
        )


def main(part: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    measure = {"kinds": kinds, "days": days, "later": later}[part]
    for name in names or ("flowers", "steel"):
        cases = save(f"daily_{part}_{name}", list(measure(name))).drop(columns="seed")
        means = cases.groupby("case").mean().assign(draws=cases.groupby("case").size())
        print(name)
        show(means)
        show(cases.groupby("case").sem().drop(columns="draws").add_suffix(" ±"))


if __name__ == "__main__":
    main(*sys.argv[1:])
