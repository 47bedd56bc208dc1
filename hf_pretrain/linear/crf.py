"""Fits a linear CRF by L-BFGS, on sparse features and on any fixed vectors of the words."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from ..layers.crf import Crf
from .crf_settings import CrfSettings
from .forward_backward import LEAST_SCORE, expectations

_MOST_WEIGHTS = 3_000_000  # Past these, the rarest features are left out.
_FEWEST_EVALUATIONS = 12  # Of the loss, however late it is. After fewer, the tagger finds nothing.
_LARGEST_TRANSITION = 20  # Transitions are exponentiated in float32.

# A dimension of the vectors that hardly varies is not blown up: its spread counts as at least the sum of these two.
_LEAST_SPREAD = 1e-6
_LEAST_SHARE_OF_MEAN_SPREAD = 0.3

# The prior covariance of a feature's weights for two states of spans is the sum of those of these that apply.
_ANY_SPAN_COVARIANCE = 0.5
_SAME_TYPE_COVARIANCE = 1.0
_SAME_PLACE_COVARIANCE = 0.5


class Sentence(NamedTuple):
    """The features and labels of a sentence's words."""

    keys: Tensor  # (words, templates)
    vectors: Tensor  # (words, size), where size may be 0
    labels: Tensor  # (words,)


class LinearCrf(NamedTuple):
    """The weights of a fitted CRF."""

    keys: Tensor  # (keys,), sorted
    key_weights: Tensor  # (keys, states)
    vector_weights: Tensor  # (size, states)
    bias: Tensor  # (states,)
    transitions: Tensor  # (states + 1, states + 1)

    def emissions(self, sentence: Sentence) -> Tensor:
        """Return the scores (words, states) of the sentence. A key that has no weights adds nothing."""
        rows = torch.searchsorted(self.keys, sentence.keys).clamp(max=len(self.keys) - 1)  # (words, templates)
        is_unknown = self.keys[rows] != sentence.keys
        key_scores = self.key_weights[rows].masked_fill(is_unknown[..., None], 0).sum(1)
        vector_scores = sentence.vectors[:, : len(self.vector_weights)] @ self.vector_weights
        return key_scores + vector_scores + self.bias


@torch.no_grad()
def fit_crf(
    sentences: Sequence[Sentence],
    names: Sequence[str],
    settings: CrfSettings,
    is_late: Callable[[], bool] = lambda: False,
) -> LinearCrf:
    """Return the weights that minimise `Crf.loss`, with the costs and the penalty of `settings`.

    `names` are the tags that the sentences' labels stand for. Once `is_late` is true, the fit ends where it is.
    """
    crf = Crf(names, learns=False)
    sentences = [sentence for sentence in sentences if len(sentence.labels)]
    ends = np.cumsum([len(sentence.labels) for sentence in sentences])
    keys, sparse = _sparse_features(sentences, most_keys=_MOST_WEIGHTS // crf.size)
    dense, centre, scale = _dense_features(sentences, settings.vector_norm)
    sharing = _sharing(names, crf)

    is_gold = torch.cat([crf.gold_states(sentence.labels[None])[0] for sentence in sentences])  # (words, states)
    allowed = torch.tensor(crf.states.allowed).float()
    costs = crf.costs(is_gold, settings.margin, settings.miss_cost)
    # The labels settle one path, whose counts are those of every step.
    _, gold_states, gold_steps = expectations(torch.where(is_gold, 0.0, LEAST_SCORE), allowed, ends)

    shapes = [(len(keys), crf.size), (dense.shape[1], crf.size), (crf.size + 1, crf.size + 1)]
    weights, (key_weights, dense_weights, transitions) = _zeros_with_views(shapes)
    evaluations = count(1)

    def loss_with_gradient() -> Tensor:
        key_scores = torch.from_numpy(sparse @ key_weights.numpy())
        # Both products with `dense` are transposed. With the few states as their rows, they take a third less time.
        dense_scores = (dense_weights.T @ dense.T).T
        emissions = (key_scores + dense_scores) @ sharing
        transition_odds = transitions.clamp(-_LARGEST_TRANSITION, _LARGEST_TRANSITION).exp() * allowed
        log_partition, expected_states, expected_steps = expectations(emissions + costs, transition_odds, ends)

        errors = (expected_states - gold_states) @ sharing.T
        key_gradient = torch.from_numpy(sparse.T @ errors.numpy())
        dense_gradient = (errors.T @ dense).T
        gradients = [key_gradient, dense_gradient, expected_steps - gold_steps]
        weights.grad = torch.cat([gradient.flatten() for gradient in gradients])
        weights.grad.add_(weights, alpha=settings.l2)
        if next(evaluations) >= _FEWEST_EVALUATIONS and is_late():
            weights.grad.zero_()  # L-BFGS then stops at the first point that lowers the loss.

        gold_score = (emissions * gold_states).sum(1).double().sum() + (transitions * gold_steps).sum()
        penalty = settings.l2 / 2 * weights.dot(weights)
        return log_partition - gold_score + penalty

    optimizer = torch.optim.LBFGS(
        [weights], max_iter=settings.iterations, history_size=6, line_search_fn="strong_wolfe", tolerance_change=1e-4
    )
    optimizer.step(loss_with_gradient)

    # The sharing, and the centring and scaling of the vectors, are folded into the weights.
    vector_weights = scale[:, None] * (dense_weights[:-1] @ sharing)
    bias = dense_weights[-1] @ sharing - centre @ vector_weights
    return LinearCrf(keys, key_weights @ sharing, vector_weights, bias, transitions.clone())


def _sparse_features(sentences: Sequence[Sentence], most_keys: int) -> tuple[Tensor, csr_array]:
    """Return the commonest keys, sorted, and the matrix (words, keys) of those that each word has."""
    keys = torch.cat([sentence.keys for sentence in sentences])  # (words, templates)
    distinct, columns, counts = np.unique(keys.numpy(), return_inverse=True, return_counts=True)
    row_starts = np.arange(0, keys.numel() + 1, keys.shape[1])
    matrix = csr_array((np.ones(keys.numel(), np.float32), columns.ravel(), row_starts), (len(keys), len(distinct)))
    kept = np.sort(np.argsort(-counts, kind="stable")[:most_keys])
    return torch.from_numpy(distinct[kept]), matrix[:, kept]


def _dense_features(sentences: Sequence[Sentence], vector_norm: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the words' standardised vectors (words, size + 1), and the centre and the scale (size,) that made them.

    The last column is all ones, for the bias.
    """
    dense = torch.cat([F.pad(sentence.vectors, (0, 1), value=1.0) for sentence in sentences])
    vectors = dense[:, :-1]  # A view, which is changed in place.
    centre = vectors.mean(0)
    vectors -= centre
    spread = vectors.norm(dim=0) / len(vectors) ** 0.5
    spread = spread.clamp(min=_LEAST_SPREAD + _LEAST_SHARE_OF_MEAN_SPREAD * spread.mean())
    scale = vector_norm / (spread * max(len(spread), 1) ** 0.5)
    vectors *= scale
    return dense, centre, scale


def _zeros_with_views(shapes: Sequence[tuple[int, int]]) -> tuple[Tensor, list[Tensor]]:
    """Return one flat vector for L-BFGS, and a view of a part of it in each of `shapes`."""
    sizes = [rows * columns for rows, columns in shapes]
    flat = torch.zeros(sum(sizes))
    return flat, [part.view(shape) for part, shape in zip(flat.split(sizes), shapes, strict=True)]


class _SpanState(NamedTuple):
    """What a state of the chain says of its word."""

    span_type: str  # Empty for `O`.
    place: tuple[str, bool]  # B or I, and whether the span ends at this word.


def _sharing(names: Sequence[str], crf: Crf) -> Tensor:
    """Return a root (states, states) of the prior covariance of a feature's weights.

    States of one type, or of one place in a span, share what they learn, so a word seen as B-LOC also suggests I-LOC.
    """
    covariance = torch.eye(crf.size)
    has_spans = crf.size > len(names)
    if has_spans:
        states = []
        for state, label in enumerate(crf.states.labels):
            name = names[label]
            ends_span = state < len(names)
            states.append(_SpanState(span_type=name[2:], place=(name[0], ends_span)))
        covariance += torch.tensor([[_covariance(first, second) for second in states] for first in states])
    return torch.linalg.cholesky(covariance).T


def _covariance(first: _SpanState, second: _SpanState) -> float:
    """Return how much of a feature's weight two states share."""
    if not first.span_type or not second.span_type:
        return 0.0
    covariance = _ANY_SPAN_COVARIANCE
    if first.span_type == second.span_type:
        covariance += _SAME_TYPE_COVARIANCE
    if first.place == second.place:
        covariance += _SAME_PLACE_COVARIANCE
    return covariance
