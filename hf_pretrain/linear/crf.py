"""Fits a linear CRF by L-BFGS, on sparse features and on any fixed vectors of the words."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from .._compiling import compiled
from ..layers.crf import Crf
from .crf_settings import CrfSettings

_MOST_WEIGHTS = 3_000_000  # Past these, the rarest features are left out.
Floats = NDArray[np.float32]


class Sentence(NamedTuple):
    keys: Tensor  # (words, templates)
    vectors: Tensor  # (words, size), where size may be 0
    labels: Tensor  # (words,)


class LinearCrf(NamedTuple):
    keys: Tensor
    key_weights: Tensor  # (keys, states)
    vector_weights: Tensor  # (size, states)
    bias: Tensor
    transitions: Tensor

    def emissions(self, sentence: Sentence) -> Tensor:
        rows = torch.searchsorted(self.keys, sentence.keys).clamp(max=len(self.keys) - 1)
        sparse = (self.key_weights[rows] * (self.keys[rows] == sentence.keys)[..., None]).sum(1)
        return sparse + sentence.vectors[:, : len(self.vector_weights)] @ self.vector_weights + self.bias


@compiled(fastmath=True, nogil=True)
def _forward_backward(odds: Floats, steps: Floats, ends: NDArray[np.int64], counts: Floats) -> float:
    """The log partition of exponentiated scores. Turns `odds` into marginals, and fills the transitions' `counts`."""
    edge, total, start = odds.shape[1], 0.0, 0
    ahead, into = np.empty_like(odds), np.ascontiguousarray(steps.T)
    arriving, behind, weighted = np.empty(edge, np.float32), np.empty(edge, np.float32), np.empty(edge, np.float32)
    scales = np.empty(len(odds), np.float32)
    for end in ends:
        arriving[:] = steps[edge, :edge]
        for word in range(start, end):
            scale = np.float32(1e-30)
            for state in range(edge):
                scale += arriving[state] * odds[word, state]
            for state in range(edge):
                ahead[word, state] = arriving[state] * odds[word, state] / scale
            for state in range(edge):
                arriving[state] = _dot(ahead[word], into[state], edge)
            scales[word], total = scale, total + np.log(scale)
        scale = _dot(ahead[end - 1], into[edge], edge) + np.float32(1e-30)
        total += np.log(scale)
        behind[:] = into[edge, :edge] / scale
        counts[:edge, edge] += ahead[end - 1] / scale
        for word in range(end - 1, start - 1, -1):
            for state in range(edge):
                weighted[state] = behind[state] * odds[word, state] / scales[word]
                odds[word, state] = behind[state] * ahead[word, state]
            for state in range(edge if word > start else 0):
                behind[state], share = _dot(steps[state], weighted, edge), ahead[word - 1, state]
                for following in range(edge):
                    counts[state, following] += share * weighted[following]
        counts[edge, :edge] += weighted
        start = end
    counts *= steps
    return total


@numba.njit(inline="always", fastmath=True)
def _dot(first: Floats, second: Floats, length: int) -> np.float32:
    total = np.float32(0)
    for index in range(length):
        total += first[index] * second[index]
    return total


def _expectations(emissions: Tensor, steps: Tensor, ends: NDArray[np.int64]) -> tuple[float, Tensor, Tensor]:
    """The log partition, and its gradients by the emissions (words, states) and by the transitions."""
    shifts, counts = emissions.amax(1, keepdim=True), torch.zeros_like(steps)
    odds = (emissions - shifts).clamp(min=-40).exp()
    total = _forward_backward(odds.numpy(), steps.numpy(), ends, counts.numpy())
    return total + float(shifts.double().sum()), odds, counts


def _sharing(names: Sequence[str], crf: Crf) -> Tensor:
    """(states, states): a root of the prior covariance of a feature's weights.

    States of one type, or of one place in a span, share what they learn, so a word seen as B-LOC also suggests I-LOC.
    """
    parts = [(names[label][2:], (names[label][0], state < len(names))) for state, label in enumerate(crf.states.labels)]
    covariance = torch.eye(crf.size)
    if crf.size > len(names):
        covariance += torch.tensor(
            [[bool(a[0] and b[0]) * (0.5 + (a[0] == b[0]) + 0.5 * (a[1] == b[1])) for b in parts] for a in parts]
        )
    return torch.linalg.cholesky(covariance).T


def _sparse_features(keys: Tensor, most: int) -> tuple[Tensor, csr_array]:
    """The commonest keys, sorted, and which of them each word has."""
    distinct, columns, counts = np.unique(keys.numpy(), return_inverse=True, return_counts=True)
    rows = np.arange(0, keys.numel() + 1, keys.shape[1])
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    matrix = csr_array((np.ones(keys.numel(), np.float32), columns.ravel(), rows), (len(keys), len(distinct)))
    return torch.from_numpy(distinct[kept]), matrix[:, kept]


@torch.no_grad()
def fit_crf(sentences: Sequence[Sentence], names: Sequence[str], settings: CrfSettings) -> LinearCrf:
    """Minimises `Crf.loss` with the costs and the penalty of `settings`."""
    crf, sentences = Crf(names, learns=False), [one for one in sentences if len(one.labels)]
    ends, sharing = np.cumsum([len(one.labels) for one in sentences]), _sharing(names, crf)
    keys, sparse = _sparse_features(torch.cat([one.keys for one in sentences]), _MOST_WEIGHTS // crf.size)
    dense = torch.cat([F.pad(one.vectors, (0, 1), value=1.0) for one in sentences])  # The last is for the bias.
    centre = dense[:, :-1].mean(0)
    spread = dense[:, :-1].sub_(centre).norm(dim=0) / len(dense) ** 0.5
    # The floor keeps a dimension that hardly varies from being blown up.
    scale = settings.vector_norm / (spread.clamp(min=1e-6 + 0.3 * spread.mean()) * max(len(spread), 1) ** 0.5)
    dense[:, :-1] *= scale
    gold = torch.cat([crf.gold_states(one.labels[None])[0] for one in sentences])
    allowed, costs = torch.tensor(crf.states.allowed).float(), crf.costs(gold, settings.margin, settings.miss_cost)
    # The labels settle one path, whose counts are those of every step.
    _, gold_states, gold_steps = _expectations(-40.0 * ~gold, allowed, ends)

    shapes = [(len(keys), crf.size), (dense.shape[1], crf.size), allowed.shape]
    weights = torch.zeros(sum(rows * columns for rows, columns in shapes))
    sizes = [rows * columns for rows, columns in shapes]
    of_keys, of_dense, transitions = (
        part.view(shape) for part, shape in zip(weights.split(sizes), shapes, strict=True)
    )

    def loss() -> Tensor:
        emissions = (torch.from_numpy(sparse @ of_keys.numpy()) + dense @ of_dense) @ sharing
        total, states, steps = _expectations(emissions + costs, transitions.clamp(-20, 20).exp() * allowed, ends)
        errors = (states - gold_states) @ sharing.T
        gradients = [torch.from_numpy(sparse.T @ errors.numpy()), dense.T @ errors, steps - gold_steps]
        weights.grad = torch.cat([part.flatten() for part in gradients]).add_(weights, alpha=settings.l2)
        gold_score = (emissions * gold_states).sum(1).double().sum() + (transitions * gold_steps).sum()
        return total - gold_score + settings.l2 / 2 * weights.dot(weights)

    options = {"history_size": 6, "line_search_fn": "strong_wolfe", "tolerance_change": 1e-4}
    torch.optim.LBFGS([weights], max_iter=settings.iterations, **options).step(loss)  # type: ignore[arg-type]
    of_vectors, bias = scale[:, None] * (of_dense[:-1] @ sharing), of_dense[-1] @ sharing
    return LinearCrf(keys, of_keys @ sharing, of_vectors, bias - centre @ of_vectors, transitions.clone())
