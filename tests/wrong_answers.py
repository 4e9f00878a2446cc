"""For each notebook and exercise, the tempting mistakes that its check must catch.

A mistake is (text of the solution, what replaces it, words of the hint that it must get).
"""

WRONG_ANSWERS = {
    "01_tour": [
        [
            (" + (unknown == known) / 2", "", "tie"),
            ("unknown > known", "unknown < known", "higher"),
        ],
        [("seed=k", "seed=0", "same seed"), ("made_up_label=0", "made_up_label=k", "same label")],
    ],
    "02_learning_curves": [
        [(" + 1", "", "count from 1")],
        [("best + 1", "now + 1", "not the last"), ("break", "pass", "has ended")],
    ],
    "03_ensemble_size": [
        [
            ("min(", "max(", "lowest"),
            ("combinations(range(len(outputs)), 2)", "[(0, 1), (1, 2)]", "neighbours"),
        ],
        [("np.mean", "np.any", "two of three")],
    ],
    "04_your_own_images": [
        [('[~table["flagged"]]', "", "flagged")],
        [("// 2 + 100", "* 0 + np.arange(8, dtype=np.uint8)[:, None] * 30", "same digits")],
    ],
    "05_calibration": [
        [
            ("else np.inf", "else max(calibration_scores)", "1 / 41"),
            ("[-rank]", "[-rank - 1]", "How many"),
        ],
        [(" - 1\n", "\n", "Fewer will do"), ("(q * u)", "u", "Too few")],
        [("max(each.sum(), 1)", "is_known.sum()", "all its flags")],
    ],
    "06_why_it_works": [
        [
            (
                "first.argmax(axis=1) != second.argmax(axis=1)",
                "abs(first - second).sum(1) > 1",
                "highest",
            )
        ],
        [("(-3.9, -1.2)", "(-2.3, -1.2)", "too near"), ("(-3.9, -1.2)", "(-3, 3)", "tilt")],
    ],
    "07_benchmark": [
        [
            (
                "return np.mean(score[~is_ood] >=",
                "return np.mean(score[~is_ood] >",
                "at the threshold",
            ),
            (
                "from_the_top[int(np.ceil(0.95 * len(from_the_top))) - 1]",
                "np.percentile(from_the_top, 5)",
                "between two",
            ),
        ],
        [("count_pairs(is_ood[r], second[r])", "count_pairs(is_ood, second)", "same draw")],
        [("-logits.logsumexp(", "-logits.amax(", "not 0 yet")],
    ],
    "08_test_set_composition": [
        [("(labelled + known_in_batch)", "labelled", "share of all")],
        [(".std()", ".std() / 300**0.5", "error of their mean")],
    ],
    "09_task_hardness": [
        [
            (
                "np.random.default_rng(0).permutation(len(images)) % 2 == 0",
                "np.arange(len(images)) < len(images) / 2",
                "sorted by class",
            )
        ],
        [("np.log", "np.log2", "natural")],
        [("range(right,", "range(right + 1,", "itself")],
    ],
    "10_corruptions": [
        [("share / 2, 0, np.where(draw < share,", "share, 0, np.where(draw < 2 * share,", "Half")],
        [("abs(rank - 0.5)", "abs(score - usual.mean())", "symmetric")],
    ],
    "11_ablations": [
        [("[0.5, 0.5]", "[1, 0]", "without being sure")],
        [("entr(f).sum(2).mean(0)", "entr(f).sum(2).sum(0)", "average over the members")],
        [("break", "pass", "look ahead"), ("epoch - best >=", "epoch >=", "restarts")],
    ],
    "12_medical": [
        [
            (
                "np.isin(patients, everyone[: round(0.4 * len(everyone))])",
                "np.arange(len(patients)) % 5 < 2",
                "both sides",
            )
        ],
        [
            (
                "found * rare / (found * rare + false_alarms * (1 - rare))",
                "found / (found + false_alarms)",
                "commoner",
            )
        ],
        [
            ("train.mean(0)", "0", "training mean"),
            ("(lost**2).sum(1)", "np.linalg.norm(lost, axis=1)", "squared"),
        ],
    ],
    "13_resize_effects": [
        [("abs(cycles * step - round(cycles * step))", "cycles * step % 0.5", "nearest to 0")],
        [("4::8, 4::8", "::8, ::8", "Which pixel")],
        [("sigma=(4, 4, 0)", "sigma=4", "colour channels")],
    ],
    "14_training_variations": [
        [
            ("images.clone()", "images", "Clone"),
            ("torch.randint(length - side + 1, ())", "2", "each image"),
        ],
        [("stats.t.ppf(0.975, 2 * count - 2)", "1.96", "degrees of freedom")],
    ],
    "15_class_overlap": [
        [(">= observed - 1e-12", "> observed", "observed one counts")],
        [("each - np.polyval(np.polyfit(quality, each, 1), quality)", "each", "share nothing")],
    ],
    "16_reto_from_scratch": [
        [("batch=[]", "batch=digits.test_images[:10]", "small batch")],
        [
            ("batch=today", "batch=tomorrow", "trained on tomorrow"),
            ("batch=today", "batch=[]", "need today"),
        ],
    ],
    "17_two_cameras": [
        [("group.var(axis=0)", "group.var(axis=1)", "over images")],
        [
            ("class_means).mean(axis=0)", "class_means)", "One shift"),
            ("(vectors - class_means).mean", "vectors.mean", "from the class means"),
        ],
    ],
}
