"""From several heads' scores on held-out texts to calibrated probabilities, and from those to labels."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls
from scipy.special import expit, softmax
from torch.nn import functional as F

Array = NDArray[np.float32]
# The most accurate rule would hardly ever choose a rare class. This much of the log of its prior is given back.
_RARE_CLASS_BOOST = 0.15
_EVEN_MIX_LABELS = 4  # The prior on a mix of regressions weighs as much as this many labels.
_LEAST_SHARE = 0.05  # Even where cross-validation finds no signal, the texts keep their order.
_THRESHOLDS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2)


class Calibration(NamedTuple):
    scales: Array  # (heads,)
    bias: Array  # (labels,)
    threshold: float | None  # From which a label is given, if a text can have several.

    def logits(self, scores: Array) -> Array:
        """(heads, texts, labels) -> (texts, labels). In regression, these are the predictions."""
        return np.tensordot(self.scales, scores, 1) + self.bias

    def probabilities(self, scores: Array) -> Array:
        logits = self.logits(scores)
        return softmax(logits, 1) if self.threshold is None else expit(logits)


def is_regression(targets: Array) -> bool:
    """Whether `targets` (texts, labels) are scores. A classifier has at least two labels."""
    return targets.shape[1] == 1


def calibrate(scores: Array, targets: Array, is_multi_label: bool) -> Calibration:
    """Return how to mix the heads, whose `scores` (heads, texts, labels) are of texts that they were not fitted to."""
    if is_regression(targets):
        return _mix_regressions(scores[..., 0], targets[:, 0])
    return _mix_classifiers(scores, targets, is_multi_label)


def _mix_regressions(predictions: Array, targets: Array) -> Calibration:
    """Return the shares, none below 0, with the least squared error. A prior keeps them even while labels are few."""
    mean = targets.mean(dtype=np.float64)
    spread = targets.std(dtype=np.float64) or 1.0
    heads = len(predictions)
    prior = _EVEN_MIX_LABELS**0.5 * np.eye(heads)
    inputs = np.vstack([(predictions.T - mean) / spread, prior])
    outputs = np.concatenate([(targets - mean) / spread, prior.sum(1) / heads])
    shares = np.maximum(nnls(inputs, outputs)[0], _LEAST_SHARE / heads)
    return Calibration(shares.astype(np.float32), np.array([mean * (1 - shares.sum())], np.float32), None)


def _mix_classifiers(scores: Array, targets: Array, is_multi_label: bool) -> Calibration:
    """The likeliest scales and bias, under priors that mix the heads evenly until there are labels enough to differ."""
    heads, prior = len(scores), (targets.sum(0) + 0.5) / (len(targets) + 1)
    base = torch.from_numpy(np.log(prior / (1 - prior) if is_multi_label else prior)).double()
    values, truths = torch.from_numpy(scores).double(), torch.from_numpy(targets).double()

    def unpacked(parameters: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (size, shift), shares, bias = parameters.split([2, heads, len(prior)])
        return 6 * size.exp() * shares.softmax(0), base + shift + bias

    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(point, requires_grad=True)
        with torch.enable_grad():
            scales, bias = unpacked(parameters)
            logits = torch.tensordot(scales, values, 1) + bias
            criterion = F.binary_cross_entropy_with_logits if is_multi_label else F.cross_entropy
            strengths = torch.tensor([0.5, 0.1, *[0.5] * heads, *[2.0] * len(prior)])
            (loss := criterion(logits, truths, reduction="sum") + (strengths * parameters.square()).sum()).backward()
        return loss.item(), parameters.grad.numpy()  # type: ignore[union-attr]

    best = minimize(loss_and_gradient, np.zeros(2 + heads + len(prior)), jac=True, method="L-BFGS-B", tol=1e-5).x
    scales, bias = (part.float().numpy() for part in unpacked(torch.from_numpy(best)))
    calibration = Calibration(scales, bias, 0.5 if is_multi_label else None)
    if not np.isin(targets, (0, 1)).all():
        return calibration  # A teacher's probabilities are to be copied as they are.
    if is_multi_label:
        return calibration._replace(threshold=_best_threshold(calibration.probabilities(scores), targets))
    return calibration._replace(bias=(bias - _RARE_CLASS_BOOST * np.log(prior)).astype(np.float32))


def decisions(probabilities: Array, threshold: float | None, at_least_one: bool) -> NDArray[np.bool_]:
    """(texts, labels). Without a threshold, each text gets just its likeliest label."""
    likeliest = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(1)]
    return likeliest if threshold is None else (probabilities >= threshold) | (likeliest & at_least_one)


def _best_threshold(probabilities: Array, targets: Array) -> float:
    """For micro and macro F1 together. With calibrated probabilities, a half gives up most rare labels."""
    truths = targets > 0.5

    def merit(threshold: float) -> float:
        chosen = decisions(probabilities, threshold, bool(truths.any(1).all()))
        correct, total = 2 * (chosen & truths).sum(0), np.maximum(chosen.sum(0) + truths.sum(0), 1)
        return correct.sum() / total.sum() + (correct / total).mean()

    return max(_THRESHOLDS, key=merit)
