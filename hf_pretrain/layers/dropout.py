"""Dropouts, most with masks that are shared across time or across a word's occurrences."""

import torch
from torch import Tensor


def _mask(like: Tensor, shape: tuple[int, ...], p: float) -> Tensor:
    return (torch.rand(shape, device=like.device) >= p).to(like.dtype) / (1 - p)


def locked_dropout(states: Tensor, p: float, training: bool) -> Tensor:
    """Drop features of (batch, words, size) with one mask per sequence."""
    return states * _mask(states, (len(states), 1, states.shape[2]), p) if training and p else states


def row_dropout(embedded: Tensor, ids: Tensor, vocab_size: int, p: float, training: bool) -> Tensor:
    """Drop whole rows of the embedding matrix: a dropped word is gone from the entire batch."""
    return embedded * _mask(embedded, (vocab_size, 1), p)[ids] if training and p else embedded


def word_dropout(embedded: Tensor, p: float, training: bool) -> Tensor:
    """Drop single occurrences of words from (batch, words, size)."""
    return embedded * _mask(embedded, (*embedded.shape[:2], 1), p) if training and p else embedded


def unknown_dropout(ids: Tensor, p: float, unknown: int | None) -> Tensor:
    """Turn single occurrences of words into the unknown token, which trains its row, in any mode."""
    return ids.masked_fill(torch.rand(ids.shape, device=ids.device) < p, unknown or 0) if p else ids


def dropout(values: Tensor, p: float) -> Tensor:
    """Drop single entries, in any mode. On a CPU this is faster than `F.dropout`."""
    return values * _mask(values, tuple(values.shape), p) if p else values
