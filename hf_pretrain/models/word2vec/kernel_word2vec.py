"""Per-example SGD for word2vec on the CPU. Threads share the matrices without locks, as in the authors' program."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..._compiling import compiled
from .simd_word2vec import add_vector, prefetch_vector, score_rows, update_rows

NEGATIVE_SAMPLING, HIERARCHICAL_SOFTMAX, SOFTMAX = range(3)

_STEPS_PER_UNIT, _LIMIT = 64, 12
_MIDDLE = _STEPS_PER_UNIT * _LIMIT
_MARGINS = np.arange(-_MIDDLE, _MIDDLE + 1) / _STEPS_PER_UNIT
# For each margin m = sign * score: sigmoid(-m), the size of the gradient, and -log sigmoid(m), the loss.
_LOGISTIC = np.stack([1 / (1 + np.exp(_MARGINS)), np.logaddexp(0, -_MARGINS)], 1).astype(np.float32)
# Output rows scored in one pass over the input vector; more would not fit in the registers.
_MAX_GROUP = 6


_compiled = compiled(nogil=True, fastmath=True, error_model="numpy")


@njit(inline="always")
def _next_random(state: np.uint64) -> np.uint64:
    """Knuth's 64-bit linear congruential generator. Only its high bits are used."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@njit(inline="always")
def _below(state: np.uint64, bound: int) -> np.int64:
    return np.int64(((state >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@njit(inline="always")
def _draw(state: np.uint64, table: NDArray[np.int32]) -> tuple[np.uint64, np.int64]:
    state = _next_random(state)
    column = _below(state, len(table))
    state = _next_random(state)
    return state, column if _below(state, 1 << 24) < table[column, 0] else np.int64(table[column, 1])


@_compiled
def alias_table(probabilities: NDArray[np.float64]) -> NDArray[np.int32]:
    """Walker's table for draws in constant time: row i is (chance in 2^24 of i itself, the id drawn otherwise)."""
    size = len(probabilities)
    scaled = probabilities * size
    table = np.zeros((size, 2), np.int32)
    table[:, 1] = np.argmax(probabilities)
    small = [index for index in range(size) if scaled[index] < 1]
    large = [index for index in range(size) if scaled[index] >= 1]
    while small and large:
        short, donor = small.pop(), large[-1]
        table[short, 1] = donor
        scaled[donor] -= 1 - scaled[short]
        if scaled[donor] < 1:
            small.append(large.pop())
    for index in range(size):
        table[index, 0] = int(min(scaled[index], 1.0) * (1 << 24))
    return table


@_compiled
def _softmax_step(
    vector: NDArray, change: NDArray, outputs: NDArray, target: int, learning_rate: float, scores: NDArray
) -> float:
    highest, total = np.float32(-1e30), np.float32(0)
    for word in range(len(outputs)):
        score = np.float32(0)
        for axis in range(len(vector)):
            score += outputs[word, axis] * vector[axis]
        scores[word] = score
        highest = max(highest, score)
    loss = highest - scores[target]
    for word in range(len(outputs)):
        scores[word] = np.exp(scores[word] - highest)
        total += scores[word]
    for word in range(len(outputs)):
        step = learning_rate * (np.float32(word == target) - scores[word] / total)
        for axis in range(len(vector)):
            change[axis] += step * outputs[word, axis]
            outputs[word, axis] += step * vector[axis]
    return loss + np.log(total)


@cache
def build_kernel(size: int, cbow: bool, objective: int, negatives: int, per_pair: bool) -> Callable[..., tuple]:
    """Compile the training loop with these settings as constants. Numba keeps the result on disk."""
    row_bytes = 4 * size
    sampled_groups = -(-(negatives + 1) // _MAX_GROUP)
    group = -(-(negatives + 1) // sampled_groups) if objective == NEGATIVE_SAMPLING else 4
    one_by_one = not cbow and (objective == SOFTMAX or (objective == NEGATIVE_SAMPLING and per_pair))

    def train_block(
        ids: NDArray[np.int32],  # (tokens,), negative at line ends
        inputs: NDArray[np.float32],  # (vocabulary, size)
        outputs: NDArray[np.float32],  # (vocabulary, size)
        keep: NDArray[np.int32],  # (vocabulary,): chance in 2^24 to survive subsampling
        noise: NDArray[np.int32],  # from `alias_table`
        path_nodes: NDArray[np.int32],  # (vocabulary, depth)
        path_signs: NDArray[np.int8],  # (vocabulary, depth)
        window: int,
        shrink: bool,
        learning_rate: np.float32,
        state: np.uint64,
    ) -> tuple[float, int]:
        """Train on one block of text; return its summed loss and its number of predictions."""
        input_base, output_base = np.int64(inputs.ctypes.data), np.int64(outputs.ctypes.data)
        words = np.full(len(ids) + window + 2, -1, np.int32)
        length = 0
        for word in ids:
            state = _next_random(state)
            words[length] = word
            length += word < 0 or _below(state, 1 << 24) < keep[word]

        most_groups = max(sampled_groups, path_nodes.shape[1] // group + 1)
        # CBOW's mean, its change, and a spare row for the unused slots of a group.
        local = np.zeros((3, size), np.float32)
        mean_at = np.int64(local.ctypes.data)
        change_at, spare_at = mean_at + row_bytes, mean_at + 2 * row_bytes
        # Addresses: of the neighbours' rows, of CBOW's mean and change, and of the output rows to score.
        neighbours, averaged = np.empty(2 * window, np.int64), np.array([mean_at, change_at])
        rows, signs = np.full(most_groups * group, spare_at), np.zeros(most_groups * group, np.float32)
        steps = np.zeros(most_groups * 2 * window * group, np.float32)  # (groups, vectors, group)
        scores = np.empty(len(outputs) if objective == SOFTMAX else 0, np.float32)
        rows_at, steps_at = np.int64(rows.ctypes.data), np.int64(steps.ctypes.data)
        # Noise words are drawn one turn ahead, so that their rows are in the cache when their turn comes.
        drawn = np.zeros(negatives, np.int64)
        for slot in range(negatives):
            state, drawn[slot] = _draw(state, noise)

        loss, predictions, line_start = 0.0, 0, 0
        for position in range(length):
            centre = words[position]
            if centre < 0:
                line_start = position + 1
                continue
            state = _next_random(state)
            radius = 1 + _below(state, window) if shrink else window
            found = 0
            for other in range(max(line_start, position - radius), min(position + radius + 1, length)):
                if words[other] < 0:
                    break
                if other != position:
                    neighbours[found] = input_base + row_bytes * np.int64(words[other])
                    found += 1
            if found == 0:
                continue
            prefetch_vector(input_base + row_bytes * max(words[position + window + 1], 0), size)

            groups = sampled_groups
            if objective == HIERARCHICAL_SOFTMAX:
                depth = 0
                while depth < path_signs.shape[1] and path_signs[centre, depth] != 0:
                    rows[depth] = output_base + row_bytes * np.int64(path_nodes[centre, depth])
                    signs[depth] = path_signs[centre, depth]
                    depth += 1
                groups = (depth + group - 1) // group
                for slot in range(depth, groups * group):
                    rows[slot], signs[slot] = spare_at, 0

            if cbow:
                for axis in range(size):
                    local[0, axis] = local[1, axis] = 0
                for index in range(found):
                    add_vector(mean_at, neighbours[index], size)
                for axis in range(size):
                    local[0, axis] /= np.float32(found)

            vectors = 1 if cbow or one_by_one else found
            for turn in range(found if one_by_one else 1):
                predictions += vectors
                if objective == SOFTMAX:
                    if not cbow:
                        local[:2] = 0
                        add_vector(mean_at, neighbours[turn], size)
                    loss += _softmax_step(local[0], local[1], outputs, centre, learning_rate, scores)
                    if not cbow:
                        add_vector(neighbours[turn], change_at, size)
                    continue

                waiting = 0
                if objective == NEGATIVE_SAMPLING:
                    rows[0], signs[0] = output_base + row_bytes * np.int64(centre), 1
                    for slot in range(negatives):
                        rows[slot + 1] = output_base + row_bytes * drawn[slot]
                        signs[slot + 1] = 0 if drawn[slot] == centre else -1
                        state, drawn[slot] = _draw(state, noise)
                    waiting = negatives

                for part in range(groups):
                    for index in range(vectors):
                        vector_at = mean_at if cbow else neighbours[turn + index]
                        first = (part * vectors + index) * group
                        score_rows(vector_at, rows_at + 8 * part * group, steps_at + 4 * first, size, group)
                        # One row at a time: a burst of prefetches would stall the arithmetic.
                        if waiting:
                            waiting -= 1
                            prefetch_vector(output_base + row_bytes * drawn[waiting], size)
                turn_loss = np.float32(0)
                for part in range(groups):
                    for index in range(vectors):
                        for slot in range(group):
                            sign, at = (
                                signs[np.uint64(part * group + slot)],
                                np.uint64((part * vectors + index) * group + slot),
                            )
                            nearest = int(sign * steps[at] * np.float32(_STEPS_PER_UNIT) + np.float32(_MIDDLE + 0.5))
                            entry = np.uint64(min(max(nearest, 0), 2 * _MIDDLE))
                            steps[at] = learning_rate * sign * _LOGISTIC[entry, 0]
                            turn_loss += sign * sign * _LOGISTIC[entry, 1]
                        if waiting:
                            waiting -= 1
                            prefetch_vector(output_base + row_bytes * drawn[waiting], size)
                loss += float(turn_loss)
                for slot in range(waiting):
                    prefetch_vector(output_base + row_bytes * drawn[slot], size)
                if objective == NEGATIVE_SAMPLING:
                    prefetch_vector(output_base + row_bytes * max(words[position + 1], 0), size)

                sources = np.int64(averaged.ctypes.data) if cbow else np.int64(neighbours.ctypes.data) + 8 * turn
                targets = sources + 8 if cbow else sources
                for part in range(groups):
                    part_steps = steps_at + 4 * part * vectors * group
                    update_rows(sources, targets, vectors, rows_at + 8 * part * group, part_steps, size, group)

            if cbow:
                for index in range(found):
                    add_vector(neighbours[index], change_at, size)
        # Numba frees an array after its last use by name, and these were used by address.
        return loss + 0.0 * (local.size + rows.size + steps.size + neighbours.size + averaged.size), predictions

    # Numba names machine code and cache files after the function, so each variant needs its own name.
    train_block.__qualname__ = f"train_block_{size}_{cbow}_{objective}_{negatives}_{per_pair}"
    return _compiled(train_block)
