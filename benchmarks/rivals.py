"""Other libraries' detectors, each at several settings, on the features that ours get."""

from collections.abc import Iterator

import numpy as np
import torch
from cleanlab.outlier import OutOfDistribution
from pytorch_ood.detector import KNN, EnergyBased, Mahalanobis, ViM
from sklearn.linear_model import LogisticRegression

from ood_lib.calibration import benjamini_hochberg, conformal_p_values
from ood_lib.detectors.shared.geometry import nearest, unit_length
from ood_lib.metrics import auroc
from ood_lib.study.draws import Draw, flag_rates


def rival_scores(draw: Draw) -> Iterator[tuple[str, str, np.ndarray]]:
    """(method, setting, scores). They train on all known images: none are set aside."""
    targets = torch.from_numpy(np.unique(draw.labels, return_inverse=True)[1])
    train, batch = torch.from_numpy(draw.train), torch.from_numpy(draw.batch)
    unit_train, unit_batch = unit_length(draw.train), unit_length(draw.batch)

    def fitted(detector, known=train, new=batch) -> np.ndarray:
        return detector.fit_features(known, targets).predict_features(new).detach().numpy()

    yield "nearest neighbour", "", nearest(unit_batch, unit_train, 1)[0][:, 0]
    for k in (k for k in (1, 5, 10, 50) if k < len(train)):
        yield "pytorch-ood kNN", f"k={k}", fitted(KNN(None, k=k))
    yield "pytorch-ood Mahalanobis", "raw", fitted(Mahalanobis(None))
    unit = torch.from_numpy(unit_train), torch.from_numpy(unit_batch)
    yield "pytorch-ood Mahalanobis", "unit length", fitted(Mahalanobis(None), *unit)

    for strength in (0.001, 0.1):
        probe = LogisticRegression(C=strength, max_iter=500).fit(draw.train, targets)
        weight, bias = (torch.tensor(part).float() for part in (probe.coef_, probe.intercept_))
        energy = EnergyBased(None).predict_logits(batch @ weight.T + bias)
        yield "pytorch-ood energy", f"C={strength}", energy.numpy()
        for d in (8, 32, 128, 256):
            yield "pytorch-ood ViM", f"C={strength} d={d}", fitted(ViM(None, d, weight, bias))

    for k in (3, 10):
        cleanlab = OutOfDistribution(params={"k": k})
        cleanlab.fit(features=draw.train, verbose=False)
        yield "cleanlab", f"k={k}", -cleanlab.score(features=draw.batch)

    both = np.concatenate([unit_train, unit_batch])
    in_batch = np.arange(len(both)) >= len(unit_train)
    for strength in (0.1, 1, 10):
        regression = LogisticRegression(C=strength, max_iter=500).fit(both, in_batch)
        yield "logistic regression", f"C={strength}", regression.decision_function(unit_batch)


def rival_flags(draw: Draw, seed: int) -> dict[str, float]:
    """AdaDetect (Marandon et al., 2024) at fdr=0.1, with Storey's estimate."""
    train, batch = unit_length(draw.train), unit_length(draw.batch)
    taught, hidden = np.array_split(np.random.default_rng(seed).permutation(train), 2)
    pool = np.concatenate([hidden, batch])
    in_pool = np.arange(len(taught) + len(pool)) >= len(taught)
    scores = LogisticRegression().fit(np.r_[taught, pool], in_pool).decision_function(pool)
    p_values = conformal_p_values(scores[: len(hidden)], scores[len(hidden) :])
    known_share = min(1, 2 * (1 + np.sum(p_values > 0.5)) / len(batch))
    rates = flag_rates(benjamini_hochberg(p_values, 0.1 / known_share), draw.is_ood)
    return {
        "auroc": auroc(draw.is_ood, scores[len(hidden) :]),
        "false_flags": rates["false_discoveries"],
        "found": rates["found"],
    }
