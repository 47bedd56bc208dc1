"""What word2vec derives from word counts, and the training examples that it draws from text."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .configuration_word2vec import Word2VecConfig


class ContextWindows(NamedTuple):
    centres: Tensor  # (windows,)
    neighbours: Tensor  # (windows, 2 * window)
    present: Tensor  # (windows, 2 * window): which neighbours count


class HuffmanPaths(NamedTuple):
    nodes: Tensor  # (vocabulary, depth): rows of the output matrix
    signs: Tensor  # (vocabulary, depth): 1 - 2 * bit, and 0 past the path's end


def keep_probabilities(counts: Tensor, config: Word2VecConfig) -> Tensor:
    """Return each id's probability to survive subsampling. Padding and unknown words never do."""
    keep = torch.ones(len(counts), device=counts.device)
    if config.subsample and bool(counts.any()):
        ratio = config.subsample * counts.sum() / counts  # t / f
        keep = ratio.sqrt()
        if config.subsample_formula == "reference":
            keep = keep + ratio
        keep = keep.clamp(max=1)
    return keep.index_fill(0, _special_ids(config, counts), 0)


def noise_distribution(counts: Tensor, config: Word2VecConfig) -> Tensor:
    """Return each id's probability to be drawn as a negative. It is uniform over words while there are no counts."""
    weights = counts + 1.0
    if bool(counts.any()):
        weights = torch.where(counts > 0, counts.float() ** config.noise_exponent, 0)
    weights = weights.index_fill(0, _special_ids(config, counts), 0)
    return weights / weights.sum()


def _special_ids(config: Word2VecConfig, like: Tensor) -> Tensor:
    return like.new_tensor([index for index in (config.pad_token_id, config.unk_token_id) if index is not None])


def _huffman_tree(leaf_weights: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's parent and sign, by the two-queue method: parents are made in order of weight.

    The leaves, in rising order of weight, are the first nodes. The root is the last, and has the sign 0.
    """
    weights = list(leaf_weights)
    n_leaves = len(weights)
    root = 2 * n_leaves - 2
    parents = np.full(root + 1, root)
    signs = np.zeros(root + 1, np.int8)
    next_leaf = 0
    next_inner = n_leaves
    for parent in range(n_leaves, root + 1):
        weight = 0
        for sign in (1, -1):
            if next_leaf < n_leaves and (next_inner == parent or weights[next_leaf] <= weights[next_inner]):
                child = next_leaf
                next_leaf += 1
            else:
                child = next_inner
                next_inner += 1
            parents[child] = parent
            signs[child] = sign
            weight += weights[child]
        weights.append(weight)
    return parents, signs


def huffman_paths(counts: Tensor) -> HuffmanPaths:
    """Return each word's path up to the root of the Huffman tree."""
    order = counts.cpu().argsort(stable=True)
    parents, signs = _huffman_tree(counts.cpu()[order].clamp(min=1).tolist())
    current = order.argsort().numpy()  # Each word's node, from its leaf upwards.
    nodes_by_level = []
    signs_by_level = []
    while signs[current].any():
        nodes_by_level.append((parents[current] - len(counts)).astype(np.int32))
        signs_by_level.append(signs[current])
        current = parents[current]
    return HuffmanPaths(
        nodes=torch.from_numpy(np.stack(nodes_by_level, 1)).to(counts.device),
        signs=torch.from_numpy(np.stack(signs_by_level, 1)).to(counts.device),
    )


def draw_windows(
    ids: Tensor, lines: Tensor, keep: Tensor, config: Word2VecConfig, generator: torch.Generator | None = None
) -> ContextWindows:
    """Subsample the flat `ids`, then give every survivor its neighbours among those with the same `lines` number."""
    kept = torch.rand(len(ids), device=ids.device, generator=generator) < keep[ids]
    ids = ids[kept]
    lines = lines[kept]
    span = torch.arange(-config.window, config.window + 1, device=ids.device)
    offsets = span[span != 0]
    positions = torch.arange(len(ids), device=ids.device)[:, None] + offsets  # (windows, 2 * window)
    clamped = positions.clamp(0, max(len(ids) - 1, 0))
    present = (positions == clamped) & (lines[clamped] == lines[:, None])
    if config.shrink_window:
        radii = torch.randint(1, config.window + 1, (len(ids), 1), device=ids.device, generator=generator)
        present &= offsets.abs() <= radii
    has_neighbours = present.any(1)
    return ContextWindows(ids[has_neighbours], ids[clamped][has_neighbours], present[has_neighbours])
