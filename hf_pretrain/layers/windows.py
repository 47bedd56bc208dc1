"""Reading an input that is longer than an encoder can, in windows that overlap."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .exporting import is_exporting, stable_order

_TOKENS_AT_ONCE = 8192


class Windows(NamedTuple):
    """These are the windows that cover one input."""

    positions: list[list[int]]  # For each window, the positions in the input of its tokens.
    sources: list[tuple[int, int]]  # For each position, the window where it has the most context, and its place there.


def special_tokens_around(word_ids: list[int | None]) -> tuple[int, int]:
    """Return how many tokens come before the first word, and after the last."""
    word_positions = [position for position, word_id in enumerate(word_ids) if word_id is not None]
    if not word_positions:
        return 0, 0
    return word_positions[0], len(word_ids) - 1 - word_positions[-1]


def windows(length: int, size: int, frame: tuple[int, int] = (0, 0)) -> Windows:
    """Return windows of at most `size` tokens that cover `length` tokens. Each overlaps the next by half.

    `frame` counts the special tokens at the input's start and at its end. Every window has those too.
    """
    if length <= size:
        return Windows([list(range(length))], [(0, position) for position in range(length)])
    n_before, n_after = frame
    text_width = size - n_before - n_after
    if text_width < 1:
        raise ValueError(f"A window of {size} tokens has no room for text. Give a greater max_length.")

    # The last window ends where the text does, so it may overlap the one before it by more.
    text_end = length - n_after
    last_start = text_end - text_width
    stride = max(text_width // 2, 1)
    starts = [*range(n_before, last_start, stride), last_start]
    opening = range(n_before)
    closing = range(text_end, length)
    positions = [[*opening, *range(start, start + text_width), *closing] for start in starts]

    # Each window answers for the `stride` tokens in its middle. The first and the last also take the input's ends.
    first_middle_start = n_before + (text_width - stride) // 2
    last_window = len(starts) - 1
    sources = []
    for position in range(length):
        window = (position - first_middle_start) // stride
        window = min(max(window, 0), last_window)
        place_in_window = n_before + position - starts[window]
        sources.append((window, place_in_window))
    return Windows(positions, sources)


def in_windows(
    encode: Callable[[Tensor, Tensor], Tensor], input_ids: Tensor, mask: Tensor, size: int, frame: tuple[int, int]
) -> Tensor:
    """`encode` maps ids and a mask (rows, at most `size`) to (rows, tokens, ...). Its padding is on the right."""
    if is_exporting():
        return _in_equal_windows(encode, input_ids, mask, size, frame)
    width, rows, sources = input_ids.shape[1], list[list[int]](), [0] * input_ids.numel()
    for row, real in enumerate(mask.tolist()):
        places = [row * width + place for place, is_real in enumerate(real) if is_real]
        cut = windows(len(places), size, frame)
        for place, (number, inside) in zip(places, cut.sources, strict=True):
            sources[place] = (len(rows) + number) * min(size, width) + inside
        rows += [[places[at] for at in one] + [-1] * (min(size, width) - len(one)) for one in cut.positions]
    parts = torch.tensor(rows, device=mask.device).split(max(_TOKENS_AT_ONCE // min(size, width), 1))
    states = torch.cat([encode(input_ids.flatten()[part], part >= 0) for part in parts])
    return states.flatten(0, 1)[torch.tensor(sources, device=mask.device)].unflatten(0, mask.shape)


def _in_equal_windows(
    encode: Callable[[Tensor, Tensor], Tensor], input_ids: Tensor, mask: Tensor, size: int, frame: tuple[int, int]
) -> Tensor:
    """`windows` in tensors. Every row gets as many as the longest needs."""
    (before, after), (rows, tokens), width = frame, mask.shape, size - sum(frame)
    stride, lengths = max(width // 2, 1), mask.sum(1, keepdim=True)
    count = (torch.sym_max(tokens, size) - size + stride - 1) // stride + 1
    excess = (lengths - size).clamp(min=0)  # (rows, 1): how far the last window lies from the first
    shifts = (torch.arange(count, device=mask.device) * stride).minimum(excess)  # (rows, count)
    places = torch.arange(torch.sym_min(tokens, size), device=mask.device)
    moved = torch.where(places < size - after, shifts[..., None], excess[..., None]) * (places >= before)
    positions = (places + moved).flatten(1)  # (rows, count * places)
    ids = input_ids.gather(1, stable_order(~mask)).gather(1, positions)
    states = encode(ids.reshape(rows * count, -1), (positions < lengths).reshape(rows * count, -1))
    at = (mask.cumsum(1) - 1).clamp(min=0)
    numbers = ((at - before - (width - stride) // 2).clamp(min=0) // stride).minimum((excess + stride - 1) // stride)
    sources = numbers + count * torch.arange(rows, device=mask.device)[:, None]
    return states[sources, at - shifts.gather(1, numbers)]
