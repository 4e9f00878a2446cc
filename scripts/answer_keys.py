"""Write the answer keys of the course's exercises, from notebooks/solutions/.

python scripts/answer_keys.py

A key holds seeded random inputs, and the outputs of the solution and of each tempting mistake. It
holds no code, so a student's copy gives no solution away.
"""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import special, stats

from ood_lib import calibration, metrics
from ood_lib.detectors.reto import disagreement
from ood_lib.study.exercises import KEYS, as_stored, outputs_of
from ood_lib.support.storage import write_atomically

SOLUTIONS = Path(__file__).parents[1] / "notebooks" / "solutions"
SIZES = range(3, 9)  # of the inputs; a student is shown the smallest one that goes wrong
OF_THE_NOTEBOOKS = {
    "np": np,
    "stats": stats,
    "entr": special.entr,
    "combinations": itertools.combinations,
    "calibration": calibration,
    "auroc": metrics.auroc,
    "count_pairs": lambda is_ood, s: np.mean(np.sign(s[is_ood, None] - s[~is_ood]) + 1) / 2,
    "disagreement": disagreement,
}


def truth(images):
    return np.arange(images) % 2 == 1


def shares(random, count=None):
    return np.round(random.uniform(0.02, 0.98, count), 2).tolist()


def numbers(random, *shape):
    return random.normal(size=shape).round(2)


def outputs(random, *shape):
    """Probabilities of three classes, which add up to 1 exactly and do not tie."""
    sixteenths = random.choice([[1, 2, 13], [2, 5, 9], [3, 6, 7], [0, 4, 12]], shape)
    return random.permuted(sixteenths, axis=-1) / 16


def one_worst_pair(random, size):
    while True:
        members, is_ood = outputs(random, 3 + size // 6, size), truth(size)
        pairs = itertools.combinations(members, 2)
        worst, next_, *_ = sorted(metrics.auroc(is_ood, disagreement(np.array(p))) for p in pairs)
        if worst < next_:
            return members, is_ood


def scores_csv(random, size):
    scores = random.permutation(np.r_[np.nan, np.arange(size + 1)])
    paths = [f"{name}.png" for name in "abcdefghij"[: size + 2]]
    return pd.DataFrame({"path": paths, "score": scores, "flagged": scores == size}), size // 2


def losses(random, size):
    return (random.permutation(2 * size) + np.arange(2 * size)[::-1] / 2).tolist(), 1 + size % 3


def two_detectors(random, size):
    is_ood = truth(40 * size)
    first = is_ood + numbers(random, 40 * size)
    return is_ood, first, (first + numbers(random, 40 * size) * (size % 3)).round(2)


# By the function's name: its arguments, from a generator and a size.
INPUTS = {
    "auroc_by_counting": lambda r, n: (truth(n), r.integers(3, size=n) + truth(n) * 1.0),
    "stop_by_accuracy": lambda r, n: (r.choice([0.6, 0.7, 0.8, 0.9], n).tolist(),),
    "stop_with_patience": losses,
    "worst_pair": one_worst_pair,
    "split_votes": lambda r, n: (outputs(r, 2 + n % 3, n),),
    "near_misses": scores_csv,
    "threshold_for": lambda r, n: (numbers(r, n * n - 4), [0.31, 0.04, 0.13][n % 3]),
    "images_needed": lambda r, n: (int(r.integers(5, 50)) * 10 + 1, 7 * (n - 2), 0.1 * (1 + n % 2)),
    "simulated_fdr": lambda r, n: (int(r.integers(2, 7)) / 10, n / 20),
    "is_disputed": lambda r, n: (outputs(r, n), outputs(r, n)),
    "false_alarms": lambda r, n: (truth(n * n), r.integers(n * n, size=n * n) / 2),
    "gap_interval": two_detectors,
    "shift": lambda r, n: (torch.tensor(numbers(r, n - 1, 3)),),
    "noise_floor": lambda r, n: tuple((r.integers(1, 20, 2) * 50).tolist()),
    "luck": lambda r, n: (int(r.integers(4, 50)) * 10, (n - 1) ** 2),
    "blind_loss": lambda r, n: (shares(r),),
    "p_value": lambda r, n: (int(r.integers(n, 2 * n + 1)), 2 * n),
    "mutual_information": lambda r, n: (outputs(r, 2 + n % 3, n - 1),),
    "chosen": losses,
    "precision": lambda r, n: tuple(shares(r, 3)),
    "rebuilding_error": lambda r, n: (numbers(r, n, 3) + 2, numbers(r, 2, 3), 1 + n // 6),
    "alias": lambda r, n: (shares(r) / 2, n),
    "seeds_needed": lambda r, n: (round(0.1 / (n - 2) ** 1.5, 3), int(r.integers(8, 13)) / 1000),
    "luck_of_r": lambda r, n: (shares(r, 3 + n // 4), shares(r, 3 + n // 4)),
    "partial_r": lambda r, n: tuple(numbers(r, 3, n + 2)),
    "spread": lambda r, n: (outputs(r, n), outputs(r, n + 1)),
    "without_look": lambda r, n: (numbers(r, n, 2) + r.integers(9, size=2), numbers(r, n, 2)),
}
# Simulations differ by chance, and a pair has no order.
OPTIONS = {
    "simulated_fdr": {"rtol": 0.12},
    "gap_interval": {"atol": 0.025},
    "luck": {"rtol": 0.2},
    "worst_pair": {"is_unordered": True},
}
# A text of the solution, what a student might write in its place, and the hint for that.
MISTAKES = {
    "auroc_by_counting": [
        (" + (unknown == known) / 2", "", "A tie counts half."),
        ("unknown > known", "unknown < known", "Count the pairs in which the unknown is higher."),
    ],
    "stop_by_accuracy": [
        (" + 1", "", "Epochs count from 1, and NumPy from 0."),
        (
            "int(np.argmax(accuracies)) + 1",
            "len(accuracies) - int(np.argmax(accuracies[::-1]))",
            "Of equally good epochs, take the first.",
        ),
        ("argmax", "argmin", "Take the highest accuracy, and not the lowest."),
    ],
    "stop_with_patience": [
        ("best + 1", "now + 1", "Return the best epoch, and not the last one."),
        ("best + 1", "best", "Epochs count from 1."),
        ("break", "pass", "Training has ended before the later epochs."),
    ],
    "worst_pair": [
        ("min(", "max(", "That is the best pair. Take the lowest AUROC."),
        (
            "combinations(range(len(outputs)), 2)",
            "[(k, k + 1) for k in range(len(outputs) - 1)]",
            "Members that are not neighbours are pairs too.",
        ),
    ],
    "split_votes": [("np.mean", "np.any", "Give the share of the pairs that differ.")],
    "near_misses": [('[~table["flagged"]]', "", "Leave out the flagged rows.")],
    "threshold_for": [
        ("else np.inf", "else max(calibration_scores)", "No p-value is below 1 / (n + 1)."),
        ("[-rank]", "[-rank - 1]", "One score too many lies above it. Mind the 1 in the formula."),
    ],
    "images_needed": [
        (" - 1\n", "\n", "One fewer will do: the smallest p-value is 1 / (n + 1)."),
        ("(q * u)", "u", "At rank u, the line stands at q u / m."),
    ],
    "simulated_fdr": [
        ("max(each.sum(), 1)", "is_known.sum()", "Divide by a batch's flags, not its known images.")
    ],
    "is_disputed": [
        (
            "first.argmax(axis=1) != second.argmax(axis=1)",
            "abs(first - second).sum(1) / 2 > 0.5",
            "Compare the classes with the highest probability, however small their lead is.",
        )
    ],
    "false_alarms": [
        ("[~is_ood] >=", "[~is_ood] >", "An image at the threshold is flagged too."),
        (
            "from_the_top[int(np.ceil(0.95 * len(from_the_top))) - 1]",
            "np.percentile(from_the_top, 5)",
            "The threshold is the score of an unknown image, and not a value between two.",
        ),
    ],
    "gap_interval": [
        ("(gaps,", "(np.negative(gaps),", "Take first less second."),
        ("second[r])", "second[r]) * 0 - count_pairs(is_ood, second)", "Give both the same draw."),
    ],
    "shift": [
        ("logsumexp(1, keepdim=True)", "amax(1, keepdim=True)", "The other logits count too."),
        ("-logits", "logits", "That doubles the energy."),
    ],
    "noise_floor": [
        ("(labelled + known_in_batch)", "labelled", "It is a share of all images that look alike.")
    ],
    "luck": [(".std()", ".std() / 300**0.5", "Give the AUROCs' spread, not their mean's error.")],
    "blind_loss": [("np.log", "np.log2", "Use the natural logarithm.")],
    "p_value": [("range(right,", "range(right + 1,", "Count `right` itself too.")],
    "mutual_information": [
        ("entr(f).sum(2).mean(0)", "entr(f).sum(2).sum(0)", "Average over the members.")
    ],
    "chosen": [
        ("break", "pass", "You may not look ahead."),
        ("epoch - best >=", "epoch >=", "Each new lowest loss restarts the count."),
    ],
    "precision": [
        (
            "found * rare / (found * rare + false_alarms * (1 - rare))",
            "found / (found + false_alarms)",
            "That holds if half are unknown. Of 1,000 scans, count the flagged ones of each kind.",
        )
    ],
    "rebuilding_error": [
        ("train.mean(0)", "0", "Take the training mean from both sets first."),
        ("(lost**2).sum(1)", "np.linalg.norm(lost, axis=1)", "Return the squared length."),
    ],
    "alias": [
        (
            "abs(cycles * step - round(cycles * step))",
            "cycles * step % 0.5",
            "Choose j in the formula so as to come nearest to 0. The cosine minds no sign.",
        )
    ],
    "seeds_needed": [
        ("stats.t.ppf(0.975, 2 * count - 2)", "1.96", "t changes with the degrees of freedom.")
    ],
    "luck_of_r": [(">= observed - 1e-12", "> observed + 1e-12", "The observed order counts too.")],
    "partial_r": [
        (
            "each - np.polyval(np.polyfit(quality, each, 1), quality)",
            "each",
            "That is the plain correlation. np.polyfit(quality, a, 1) gives the line.",
        )
    ],
    "spread": [(".var(axis=0)", ".var(axis=1)", "Take the variance over images, for each output.")],
    "without_look": [
        ("class_means).mean(axis=0)", "class_means)", "One shift serves all of the images."),
        ("(vectors - class_means).mean", "vectors.mean", "Measure the shift from the class means."),
    ],
}


def solution_of(name):
    texts = (file.read_text("utf-8") for file in SOLUTIONS.glob("*.py"))
    parts = (part for text in texts for part in re.split("(?m)^# %% .*", text))
    (solution,) = (part for part in parts if f"def {name}(" in part)
    return solution


def function_in(code, name):
    exec(code, variables := dict(OF_THE_NOTEBOOKS))
    return variables[name]


def key_of(name):
    random, solution = np.random.default_rng(0), solution_of(name)
    key = OPTIONS.get(name, {}) | {
        "inputs": [list(map(as_stored, INPUTS[name](random, size))) for size in [*SIZES, *SIZES]]
    }
    wrong = {hint: solution.replace(old, new) for old, new, hint in MISTAKES[name]}
    return key | {
        "outputs": outputs_of(function_in(solution, name), key),
        "mistakes": {hint: outputs_of(function_in(c, name), key) for hint, c in wrong.items()},
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(key_of(name))}" for name in INPUTS)
    write_atomically(KEYS, "{\n" + ",\n".join(lines) + "\n}\n")
