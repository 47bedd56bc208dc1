"""What word2vec derives from word counts, and the training examples that it draws from text."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .configuration_word2vec import Word2VecConfig


class Windows(NamedTuple):
    centres: Tensor  # (windows,)
    neighbours: Tensor  # (windows, 2 * window)
    present: Tensor  # (windows, 2 * window): which neighbours count


class HuffmanPaths(NamedTuple):
    nodes: Tensor  # (vocabulary, depth): rows of the output matrix
    signs: Tensor  # (vocabulary, depth): 1 - 2 * bit, and 0 past the path's end


def keep_probabilities(counts: Tensor, config: Word2VecConfig) -> Tensor:
    """Each id's chance to survive subsampling. Padding and unknown words never do."""
    keep = torch.ones(len(counts), device=counts.device)
    if config.subsample and bool(counts.any()):
        ratio = config.subsample * counts.sum() / counts  # t / f
        keep = (ratio.sqrt() + (ratio if config.subsample_formula == "reference" else 0)).clamp(max=1)
    return keep.index_fill(0, _special_ids(config, counts), 0)


def noise_distribution(counts: Tensor, config: Word2VecConfig) -> Tensor:
    """Each id's chance to be drawn as a negative; uniform over words while there are no counts."""
    weights = counts.float() ** config.noise_exponent * (counts > 0) if bool(counts.any()) else counts + 1.0
    weights = weights.index_fill(0, _special_ids(config, counts), 0)
    return weights / weights.sum()


def _special_ids(config: Word2VecConfig, like: Tensor) -> Tensor:
    return like.new_tensor([index for index in (config.pad_token_id, config.unk_token_id) if index is not None])


def huffman_paths(counts: Tensor) -> HuffmanPaths:
    """Each word's path up to the root, by the two-queue method: parents are made in order of weight."""
    size = len(counts)
    order = counts.cpu().argsort(stable=True)
    weights = counts.cpu()[order].clamp(min=1).tolist()
    root = 2 * size - 2
    parents, signs = np.full(root + 1, root), np.zeros(root + 1, np.int8)
    leaf, inner = 0, size
    for parent in range(size, root + 1):
        weight = 0
        for sign in (1, -1):
            if leaf < size and (inner == parent or weights[leaf] <= weights[inner]):
                child, leaf = leaf, leaf + 1
            else:
                child, inner = inner, inner + 1
            parents[child], signs[child] = parent, sign
            weight += weights[child]
        weights.append(weight)
    current, levels = order.argsort().numpy(), []
    while signs[current].any():
        levels.append(((parents[current] - size).astype(np.int32), signs[current]))
        current = parents[current]
    nodes, path_signs = (torch.from_numpy(np.stack(part, 1)).to(counts.device) for part in zip(*levels, strict=True))
    return HuffmanPaths(nodes, path_signs)


def draw_windows(
    ids: Tensor, lines: Tensor, keep: Tensor, config: Word2VecConfig, generator: torch.Generator | None = None
) -> Windows:
    """Subsample the flat `ids`, then give every survivor its neighbours among those with the same `lines` number."""
    kept = torch.rand(len(ids), device=ids.device, generator=generator) < keep[ids]
    ids, lines = ids[kept], lines[kept]
    span = torch.arange(-config.window, config.window + 1, device=ids.device)
    offsets = span[span != 0]
    positions = torch.arange(len(ids), device=ids.device)[:, None] + offsets  # (windows, 2 * window)
    clamped = positions.clamp(0, max(len(ids) - 1, 0))
    present = (positions == clamped) & (lines[clamped] == lines[:, None])
    if config.shrink_window:
        radii = torch.randint(1, config.window + 1, (len(ids), 1), device=ids.device, generator=generator)
        present &= offsets.abs() <= radii
    useful = present.any(1)
    return Windows(ids[useful], ids[clamped][useful], present[useful])
