"""Tempting mistakes in the exercises that are checked by their properties.

A mistake is (text of the solution, what replaces it, words of what the check must say). Those of
the exercises that have a key stand in scripts/answer_keys.py.
"""

WRONG_ANSWERS = {
    "with_one_label": [
        ("seed=k", "seed=0", "All scores are equal"),
        ("made_up_label=0", "made_up_label=k", "same label"),
        ("disagreement([", "by_hand / 100  # ([", "agree better"),
    ],
    "other_camera": [
        ("// 2 + 100", "* 0 + np.arange(8, dtype=np.uint8)[:, None] * 30", "same digits")
    ],
    "hiding_place": [
        ("(-3.9, -1.2)", "(-2.3, -1.2)", "too near"),
        ("(-3.9, -1.2)", "(-3, 3)", "tilt"),
    ],
    "nothing_to_find": [
        (
            "np.random.default_rng(0).permutation(len(images)) % 2 == 0",
            "np.arange(len(images)) < len(images) / 2",
            "sorted by class",
        )
    ],
    "impulse_noise": [
        ("share / 2, 0, np.where(draw < share,", "share, 0, np.where(draw < 2 * share,", "0.1 of"),
        ("draw = ", "share = 0.2\n    draw = ", "share=0.05"),
    ],
    "two_sided": [("abs(rank - 0.5)", "abs(score - usual.mean())", "symmetric")],
    "hidden_by_the_mean": [("[0.5, 0.5]", "[1, 0]", "entropies should be equal")],
    "in_test": [
        (
            "np.isin(patients, everyone[: round(0.4 * len(everyone))])",
            "np.arange(len(patients)) % 5 < 2",
            "both sides",
        ),
        ("np.random.default_rng(0).permutation", "", "follows their numbers"),
    ],
    "trick": [("4::8, 4::8", "::8, ::8", "as dark as 0")],
    "shrink": [("sigma=(4, 4, 0)", "sigma=4", "colour channels")],
    "erase": [
        ("images.clone()", "images", "Clone"),
        ("torch.randint(length - side + 1, ())", "2", "each image"),
        ("torch.rand(side, side)", "0", "not uniform"),
    ],
    "ordinary_members": [("batch=[]", "batch=digits.test_images[:10]", "small batch")],
    "later_scores": [
        ("batch=today", "batch=tomorrow", "other images than today's"),
        ("batch=today", "batch=digits.test_images", "other images than today's"),
        ("batch=today", "batch=[]", "learnt today"),
    ],
}
