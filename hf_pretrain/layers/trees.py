"""The highest-scoring dependency tree (Chu & Liu 1965; Edmonds 1967), crossing arcs allowed."""

import numpy as np
from numpy.typing import NDArray

# Memory grows with the square of a sentence's length, and time faster still.
MAX_WORDS = 1000


def _cycle(heads: NDArray[np.int64]) -> list[int]:
    parents, visitor = heads.tolist(), [0] * len(heads)
    for start in range(1, len(parents)):
        node, path = start, []
        while node and not visitor[node]:
            visitor[node] = start
            path.append(node)
            node = parents[node]
        if node and visitor[node] == start:
            return path[path.index(node) :]
    return []


def _arborescence(scores: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each node's head, given (dependents, heads) scores. Node 0 is the root."""
    contractions = []
    while cycle := _cycle(heads := scores.argmax(1)):
        # The cycle becomes one node, the last.
        ring, rest = np.array(cycle), np.setdiff1d(np.arange(len(scores)), cycle, assume_unique=True)
        entering = scores[ring][:, rest] - scores[ring, heads[ring]][:, None]
        leaving = scores[rest][:, ring]
        contractions.append((heads, ring, rest, entering.argmax(0), leaving.argmax(1)))
        scores = np.block([[scores[rest][:, rest], leaving.max(1)[:, None]], [entering.max(0), -np.inf]])
    for outer, ring, rest, entries, exits in reversed(contractions):
        outer[rest] = np.where(heads[:-1] == len(rest), ring[exits], np.append(rest, 0)[heads[:-1]])
        outer[ring[entries[heads[-1]]]] = rest[heads[-1]]
        heads = outer
    return heads


def best_tree(arcs: NDArray[np.floating]) -> NDArray[np.int64]:
    """From (words, 1 + words) scores, each word's head, counted from 1. Exactly one word gets 0, the root."""
    scores = np.vstack([np.zeros(arcs.shape[1]), np.nan_to_num(arcs, neginf=-1e9, posinf=1e9)])
    spread = np.ptp(scores)
    np.fill_diagonal(scores, -np.inf)
    heads = _arborescence(scores)[1:]
    if np.count_nonzero(heads == 0) > 1:
        # A second root now costs more than any tree could gain by it.
        scores[:, 0] -= 1 + len(scores) * spread
        heads = _arborescence(scores)[1:]
    return heads
