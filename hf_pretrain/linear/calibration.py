"""From several heads' scores on held-out texts to calibrated probabilities, and from those to labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize, nnls
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional as F

from .priors import label_prior, log_odds

Array = NDArray[np.float32]

# The most accurate rule would hardly ever choose a rare class. This much of the log of its prior is given back.
_RARE_CLASS_BOOST = 0.15
_EVEN_MIX_LABELS = 4  # The prior on a mix of regressions weighs as much as this many labels.
_LEAST_SHARE = 0.05  # Even where cross-validation finds no signal, the texts keep their order.
_THRESHOLDS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2)

# The prior on a mix of classifiers: the sum of the heads' scales, and the L2 penalty on each kind of parameter.
_USUAL_TOTAL_SCALE = 6
_SCALE_PER_LOG_CLASS = 2  # It takes a greater lead to outweigh many other classes.
_TOTAL_SCALE_PENALTY = 0.5
_SHARED_BIAS_PENALTY = 0.1
_SHARE_PENALTY = 0.5
_LABEL_BIAS_PENALTY = 2.0


class Calibration(NamedTuple):
    """A mix of several heads' scores.

    Attributes:
        scales: (heads,).
        bias: (labels,).
        threshold: The probability from which a label is given, if a text can have several. Otherwise None.
    """

    scales: Array
    bias: Array
    threshold: float | None

    def logits(self, scores: Array) -> Array:
        """Mix `scores` (heads, texts, labels) into (texts, labels). In regression, these are the predictions."""
        return np.tensordot(self.scales, scores, 1) + self.bias

    def probabilities(self, scores: Array) -> Array:
        """Return the probabilities (texts, labels) for `scores` (heads, texts, labels)."""
        logits = self.logits(scores)
        if self.threshold is None:
            return softmax(logits, 1)
        return expit(logits)


def is_regression(targets: Array) -> bool:
    """Return whether `targets` (texts, labels) are scores. A classifier has at least two labels."""
    return targets.shape[1] == 1


def calibrate(scores: Array, targets: Array, is_multi_label: bool, balances_classes: bool = False) -> Calibration:
    """Return how to mix the heads, whose `scores` (heads, texts, labels) are of texts that they were not fitted to.

    With `balances_classes`, the probabilities are those that would hold if every class were as common as any other.
    """
    if is_regression(targets):
        return _mix_regressions(scores[..., 0], targets[:, 0])

    prior = label_prior(targets)
    if is_multi_label:
        scales, bias = _mix_classifiers(scores, targets, log_odds(prior), F.binary_cross_entropy_with_logits)
    else:
        scales, bias = _mix_classifiers(scores, targets, np.log(prior), F.cross_entropy)
    threshold = 0.5 if is_multi_label else None
    calibration = Calibration(scales, bias, threshold)
    if not np.isin(targets, (0, 1)).all():
        return calibration  # A teacher's probabilities are to be copied as they are.
    if is_multi_label:
        return calibration._replace(threshold=_best_threshold(calibration.probabilities(scores), targets))
    boost = 1 if balances_classes else _RARE_CLASS_BOOST
    boosted_bias = bias - boost * np.log(prior)
    return calibration._replace(bias=boosted_bias.astype(np.float32))


def calibrate_with_even_prior(scores: Array, targets: Array) -> Calibration:
    """Return what `calibrate` does for classes whose labels may be none, or no sample of the texts."""
    n_classes = targets.shape[1]
    usual_scale = _USUAL_TOTAL_SCALE + _SCALE_PER_LOG_CLASS * float(np.log(n_classes / 2))
    scales, bias = _mix_classifiers(scores, targets, np.zeros(n_classes), F.cross_entropy, usual_scale)
    return Calibration(scales, bias, threshold=None)


def _mix_regressions(predictions: Array, targets: Array) -> Calibration:
    """Return the shares, none below 0, with the least squared error. A prior keeps them even while labels are few."""
    mean = targets.mean(dtype=np.float64)
    spread = targets.std(dtype=np.float64) or 1.0
    n_heads = len(predictions)
    prior = _EVEN_MIX_LABELS**0.5 * np.eye(n_heads)
    inputs = np.vstack([(predictions.T - mean) / spread, prior])
    outputs = np.concatenate([(targets - mean) / spread, prior.sum(1) / n_heads])
    shares, _ = nnls(inputs, outputs)
    shares = np.maximum(shares, _LEAST_SHARE / n_heads)
    bias = mean * (1 - shares.sum())
    return Calibration(shares.astype(np.float32), np.array([bias], np.float32), threshold=None)


def _mix_classifiers(
    scores: Array,
    targets: Array,
    prior_logits: NDArray[np.floating],
    criterion: Callable[..., Tensor],
    usual_scale: float = _USUAL_TOTAL_SCALE,
) -> tuple[Array, Array]:
    """Return the most probable scales and bias.

    Their priors mix the heads evenly until there are labels enough to tell them apart.
    """
    n_heads = len(scores)
    n_labels = targets.shape[1]
    prior_bias = torch.from_numpy(prior_logits).double()
    score_tensor = torch.from_numpy(scores).double()
    target_tensor = torch.from_numpy(targets).double()
    penalties = torch.tensor(
        [_TOTAL_SCALE_PENALTY, _SHARED_BIAS_PENALTY] + [_SHARE_PENALTY] * n_heads + [_LABEL_BIAS_PENALTY] * n_labels
    )

    def scales_and_bias(parameters: Tensor) -> tuple[Tensor, Tensor]:
        (log_total_scale, shared_bias), share_logits, label_bias = parameters.split([2, n_heads, n_labels])
        scales = usual_scale * log_total_scale.exp() * share_logits.softmax(0)
        return scales, prior_bias + shared_bias + label_bias

    @torch.enable_grad()
    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        parameters = torch.tensor(point, requires_grad=True)
        scales, bias = scales_and_bias(parameters)
        logits = torch.tensordot(scales, score_tensor, 1) + bias
        loss = criterion(logits, target_tensor, reduction="sum") + (penalties * parameters.square()).sum()
        (gradient,) = torch.autograd.grad(loss, parameters)
        return loss.item(), gradient.numpy()

    optimum = minimize(loss_and_gradient, np.zeros(len(penalties)), jac=True, method="L-BFGS-B", tol=1e-5)
    scales, bias = scales_and_bias(torch.from_numpy(optimum.x))
    return scales.float().numpy(), bias.float().numpy()


def decisions(probabilities: Array, threshold: float | None, at_least_one: bool) -> NDArray[np.bool_]:
    """Return which labels each text gets, as (texts, labels). Without a threshold, that is its most probable one."""
    is_most_probable = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(1)]
    if threshold is None:
        return is_most_probable
    is_chosen = probabilities >= threshold
    if at_least_one:
        is_chosen |= is_most_probable
    return is_chosen


def _best_threshold(probabilities: Array, targets: Array) -> float:
    """Return the threshold with the best sum of micro and macro F1.

    With calibrated probabilities, a threshold of a half gives up most rare labels.
    """
    truths = targets > 0.5
    every_text_has_a_label = bool(truths.any(1).all())

    def objective(threshold: float) -> float:
        chosen = decisions(probabilities, threshold, every_text_has_a_label)
        numerators = 2 * (chosen & truths).sum(0)  # (labels,)
        denominators = np.maximum(chosen.sum(0) + truths.sum(0), 1)
        micro_f1 = numerators.sum() / denominators.sum()
        macro_f1 = (numerators / denominators).mean()
        return micro_f1 + macro_f1

    return max(_THRESHOLDS, key=objective)
