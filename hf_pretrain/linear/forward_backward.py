"""The forward-backward algorithm of a linear-chain CRF, compiled, for many sentences laid end to end.

It works on exponentiated scores, and rescales the forward sums at each word so that they stay in float32's range.
Transitions are (states + 1, states + 1), where the last row and column, `edge`, stand for the sentence's edge.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._compiling import compiled

Floats = NDArray[np.float32]

LEAST_SCORE = -40.0  # No state of a word is taken to be further than this below its best one.
_LEAST_SUM = 1e-30  # Added to each sum that is divided by.


def expectations(emissions: Tensor, transition_odds: Tensor, ends: NDArray[np.int64]) -> tuple[float, Tensor, Tensor]:
    """Return the log partition, and its gradients by the emissions and by the transitions' scores.

    Args:
        emissions: (words, states), the scores of all the sentences' words.
        transition_odds: The exponentiated scores of the transitions, and 0 for those that are not allowed.
        ends: The index after each sentence's last word.
    """
    shifts = emissions.amax(1, keepdim=True)
    odds = (emissions - shifts).clamp(min=LEAST_SCORE).exp()
    transition_counts = torch.zeros_like(transition_odds)
    log_partition = _forward_backward(odds.numpy(), transition_odds.numpy(), ends, transition_counts.numpy())
    marginals = odds  # They were written in place.
    return log_partition + float(shifts.double().sum()), marginals, transition_counts


@compiled(fastmath=True, nogil=True)
def _forward_backward(odds: Floats, transitions: Floats, ends: NDArray[np.int64], counts: Floats) -> float:
    """Return the log partition. Turn `odds` into marginals, and fill `counts` with those of the transitions."""
    edge = odds.shape[1]
    transitions_into = np.ascontiguousarray(transitions.T)
    forward = np.empty_like(odds)  # (words, states), each row divided by its scale
    scales = np.empty(len(odds), np.float32)
    arriving = np.empty(edge, np.float32)  # The forward sums of a word, before its own odds.
    backward = np.empty(edge, np.float32)
    weighted = np.empty(edge, np.float32)  # The backward sums of a word, with its own odds.
    log_partition = 0.0
    start = 0
    for end in ends:
        arriving[:] = transitions[edge, :edge]
        for word in range(start, end):
            scale = np.float32(_LEAST_SUM)
            for state in range(edge):
                scale += arriving[state] * odds[word, state]
            for state in range(edge):
                forward[word, state] = arriving[state] * odds[word, state] / scale
            for state in range(edge):
                arriving[state] = _dot(forward[word], transitions_into[state], edge)
            scales[word] = scale
            log_partition += np.log(scale)

        # The step from the last word to the edge ends the forward pass, and starts the backward one.
        scale = _dot(forward[end - 1], transitions_into[edge], edge) + np.float32(_LEAST_SUM)
        log_partition += np.log(scale)
        backward[:] = transitions_into[edge, :edge] / scale
        counts[:edge, edge] += forward[end - 1] / scale

        for word in range(end - 1, start - 1, -1):
            for state in range(edge):
                weighted[state] = backward[state] * odds[word, state] / scales[word]
                odds[word, state] = backward[state] * forward[word, state]
            if word > start:
                _step_back(forward, word - 1, transitions, weighted, backward, counts)
        counts[edge, :edge] += weighted
        start = end
    counts *= transitions
    return log_partition


@numba.njit(inline="always", fastmath=True)
def _step_back(
    forward: Floats, word: int, transitions: Floats, weighted: Floats, backward: Floats, counts: Floats
) -> None:
    """Fill `backward` for `word` from the next word's `weighted`, and add the steps between the two to `counts`."""
    n_states = forward.shape[1]
    for state in range(n_states):
        share = forward[word, state]
        backward[state] = _dot(transitions[state], weighted, n_states)
        for following in range(n_states):
            counts[state, following] += share * weighted[following]


@numba.njit(inline="always", fastmath=True)
def _dot(first: Floats, second: Floats, length: int) -> np.float32:
    """Return the dot product of the first `length` entries of two vectors."""
    total = np.float32(0)
    for index in range(length):
        total += first[index] * second[index]
    return total
