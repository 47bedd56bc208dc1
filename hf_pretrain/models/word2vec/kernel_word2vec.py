"""Per-example SGD for word2vec on the CPU. Threads share the matrices without locks, as in the authors' program.

`build_kernel`, at the end, holds the training loop. The functions before it are its steps, which are inlined there, so
the settings that they take are constants. A name that ends in `_at` is a memory address.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..._compiling import compiled
from .simd_word2vec import (
    ADDRESS_BYTES,
    FLOAT_BYTES,
    add_vector,
    borrowed,
    keep_alive,
    mean_of_vectors,
    prefetch_vector,
    score_rows,
    update_rows,
)
from .window_word2vec import new_ring, point_into_ring, slide_to

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Addresses = NDArray[np.int64]

NEGATIVE_SAMPLING, HIERARCHICAL_SOFTMAX, SOFTMAX = range(3)
PROBABILITY_SCALE = 1 << 24  # The kernel's tables hold probabilities as whole numbers out of this.

# Knuth's 64-bit linear congruential generator. Only its high bits are used.
_RANDOM_MULTIPLIER = np.uint64(6364136223846793005)
_RANDOM_INCREMENT = np.uint64(1442695040888963407)
_HALF_OF_BITS = np.uint64(32)

_ENTRIES_PER_UNIT = 64
_MAX_MARGIN = 12
_MIDDLE_ENTRY = _ENTRIES_PER_UNIT * _MAX_MARGIN
_MARGINS = np.arange(-_MIDDLE_ENTRY, _MIDDLE_ENTRY + 1) / _ENTRIES_PER_UNIT
# For each margin m = sign * score: sigmoid(-m), the size of the gradient, and -log sigmoid(m), the loss.
_LOGISTIC = np.stack([1 / (1 + np.exp(_MARGINS)), np.logaddexp(0, -_MARGINS)], 1).astype(np.float32)
_LOWEST_SCORE = -1e30

# A group is the output rows that are scored in one pass over an input vector.
_MAX_GROUP_SIZE = 6  # More would not fit in the registers.
_PATH_GROUP_SIZE = 4  # For hierarchical softmax.

# Where noise words are reused, this many sets of them take turns, and each turn replaces one word of its set. A word
# thus serves several windows while its row is in this core's cache. Fetching rows that another thread has written
# would otherwise take most of the time.
_REUSED_NOISE_SETS = 16

# The rows of the scratch matrix: CBOW's mean, its change, and a spare row for the unused slots of a group.
_MEAN, _CHANGE, _SPARE = range(3)

_compiled = compiled(nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(inline="always")


@_inlined
def _next_random(state: np.uint64) -> np.uint64:
    return state * _RANDOM_MULTIPLIER + _RANDOM_INCREMENT


@_inlined
def _random_below(state: np.uint64, bound: int) -> np.int64:
    """Return the whole number in [0, bound) that the generator's state stands for."""
    return np.int64(((state >> _HALF_OF_BITS) * np.uint64(bound)) >> _HALF_OF_BITS)


@_inlined
def _draw_noise_word(state: np.uint64, table: Ids) -> tuple[np.uint64, np.int64]:
    """Return the generator's next state, and a word drawn from an alias table."""
    state = _next_random(state)
    word = _random_below(state, len(table))
    state = _next_random(state)
    keeps_word = _random_below(state, PROBABILITY_SCALE) < table[word, 0]
    return state, word if keeps_word else np.int64(table[word, 1])


@_compiled
def alias_table(probabilities: NDArray[np.float64]) -> Ids:
    """Return Walker's table for draws in constant time. Row i is (the probability of i, the id drawn otherwise)."""
    size = len(probabilities)
    scaled = probabilities * size
    table = np.zeros((size, 2), np.int32)
    table[:, 1] = np.argmax(probabilities)
    small = [word for word in range(size) if scaled[word] < 1]
    large = [word for word in range(size) if scaled[word] >= 1]
    while small and large:
        receiver = small.pop()
        donor = large[-1]
        table[receiver, 1] = donor
        scaled[donor] -= 1 - scaled[receiver]
        if scaled[donor] < 1:
            small.append(large.pop())
    for word in range(size):
        table[word, 0] = int(min(scaled[word], 1.0) * PROBABILITY_SCALE)
    return table


@_inlined
def _subsample(ids: Ids, keep: Ids, words: Ids, state: np.uint64) -> tuple[np.uint64, int]:
    """Copy the line ends and the surviving words to `words`. Return the generator's next state, and their number."""
    length = 0
    for word in ids:
        state = _next_random(state)
        survives = word < 0 or _random_below(state, PROBABILITY_SCALE) < keep[word]
        # Without a branch on a random outcome: a word that does not survive is overwritten by the next.
        words[length] = word
        length += int(survives)
    return state, length


@_inlined
def _draw_noise_words(state: np.uint64, table: Ids, words: NDArray[np.int64], start: int, count: int) -> np.uint64:
    """Draw `count` of the `words`, from `start` on, from an alias table. Return the generator's next state."""
    for slot in range(start, start + count):
        state, words[slot] = _draw_noise_word(state, table)
    return state


@_inlined
def _find_neighbours(
    words: Ids, position: int, start: int, stop: int, inputs_at: int, row_bytes: int, neighbours: Addresses
) -> int:
    """Put the input rows of the other words from `start` to `stop` or a line end in `neighbours`, and count them."""
    n_neighbours = 0
    for other in range(start, stop):
        if words[other] < 0:
            break
        if other != position:
            neighbours[n_neighbours] = inputs_at + row_bytes * np.int64(words[other])
            n_neighbours += 1
    return n_neighbours


@_inlined
def _average_neighbours(scratch: Floats, mean_at: int, neighbours: Addresses, n_neighbours: int, size: int) -> None:
    """Set CBOW's mean to that of the neighbours' vectors, and its change to zero."""
    for axis in range(size):
        scratch[_CHANGE, axis] = 0
    mean_of_vectors(mean_at, np.int64(neighbours.ctypes.data), n_neighbours, size)


@_inlined
def _add_to_neighbours(neighbours: Addresses, n_neighbours: int, change_at: int, size: int) -> None:
    for index in range(n_neighbours):
        add_vector(neighbours[index], change_at, size)


@_compiled
def _softmax_step(
    vector: Floats, change: Floats, outputs: Floats, target: int, learning_rate: float, scores: Floats
) -> float:
    """Update `outputs` for one prediction by the full softmax, add the vector's step to `change`, return the loss."""
    highest = np.float32(_LOWEST_SCORE)
    for word in range(len(outputs)):
        score = np.float32(0)
        for axis in range(len(vector)):
            score += outputs[word, axis] * vector[axis]
        scores[word] = score
        highest = max(highest, score)
    loss = highest - scores[target]
    total = np.float32(0)
    for word in range(len(outputs)):
        scores[word] = np.exp(scores[word] - highest)
        total += scores[word]
    for word in range(len(outputs)):
        label = np.float32(word == target)
        step = learning_rate * (label - scores[word] / total)
        for axis in range(len(vector)):
            change[axis] += step * outputs[word, axis]
            outputs[word, axis] += step * vector[axis]
    return loss + np.log(total)


@_inlined
def _softmax_turn(
    scratch: Floats, neighbour_at: int, outputs: Floats, centre: int, learning_rate: np.float32, scores: Floats,
    cbow: bool, size: int,
) -> float:  # fmt: skip
    """Predict the centre by the full softmax, from CBOW's mean or from skip-gram's neighbour. Return the loss."""
    mean_at = np.int64(scratch.ctypes.data)
    if not cbow:
        scratch[:_SPARE] = 0
        add_vector(mean_at, neighbour_at, size)
    loss = _softmax_step(scratch[_MEAN], scratch[_CHANGE], outputs, centre, learning_rate, scores)
    if not cbow:
        add_vector(neighbour_at, mean_at + _CHANGE * FLOAT_BYTES * size, size)
    return loss


@_inlined
def _choose_path_rows(
    rows: Addresses, signs: Floats, centre: int, path_nodes: Ids, path_signs: NDArray[np.int8],
    outputs_at: int, spare_at: int, row_bytes: int, group_size: int,
) -> int:  # fmt: skip
    """Fill `rows` and `signs` with the centre's Huffman path, padded to whole groups. Return the number of groups."""
    depth = 0
    while depth < path_signs.shape[1] and path_signs[centre, depth] != 0:
        rows[depth] = outputs_at + row_bytes * np.int64(path_nodes[centre, depth])
        signs[depth] = path_signs[centre, depth]
        depth += 1
    n_groups = (depth + group_size - 1) // group_size
    for slot in range(depth, n_groups * group_size):
        rows[slot] = spare_at
        signs[slot] = 0
    return n_groups


@_inlined
def _choose_sampled_rows(
    rows: Addresses, signs: Floats, centre: int, noise_words: NDArray[np.int64], set_start: int,
    outputs_at: int, row_bytes: int, negatives: int,
) -> None:  # fmt: skip
    """Fill `rows` and `signs` with the centre and one set of noise words."""
    rows[0] = outputs_at + row_bytes * np.int64(centre)
    signs[0] = 1
    for slot in range(negatives):
        word = noise_words[np.uint64(set_start + slot)]
        rows[slot + 1] = outputs_at + row_bytes * word
        signs[slot + 1] = 0 if word == centre else -1


@_inlined
def _scores_to_steps(
    steps: Floats, first_step: int, signs: Floats, first_sign: int, group_size: int, learning_rate: np.float32,
    loss: np.float32,
) -> np.float32:  # fmt: skip
    """Replace a group's scores with their SGD steps, and return `loss` plus theirs. A sign of 0 gives neither."""
    for slot in range(group_size):
        sign = signs[np.uint64(first_sign + slot)]
        step = np.uint64(first_step + slot)
        nearest = int(sign * steps[step] * np.float32(_ENTRIES_PER_UNIT) + np.float32(_MIDDLE_ENTRY + 0.5))
        entry = np.uint64(min(max(nearest, 0), 2 * _MIDDLE_ENTRY))
        steps[step] = learning_rate * sign * _LOGISTIC[entry, 0]
        loss += sign * sign * _LOGISTIC[entry, 1]
    return loss


@_inlined
def _compute_steps(
    steps: Floats, vectors: Addresses, first_vector: int, n_vectors: int, rows_at: int, signs: Floats, n_groups: int,
    learning_rate: np.float32, noise_words: NDArray[np.int64], first_new: int, n_unfetched: int, outputs_at: int,
    size: int, group_size: int,
) -> float:  # fmt: skip
    """Fill `steps` (groups, vectors, group_size) with the logistic loss's SGD steps, and return the summed loss.

    Meanwhile the rows of `n_unfetched` noise words from `first_new` on are prefetched, one at a time: a burst of
    prefetches would stall the arithmetic.
    """
    steps_at = np.int64(steps.ctypes.data)
    row_bytes = FLOAT_BYTES * size
    for group in range(n_groups):
        group_at = rows_at + ADDRESS_BYTES * group * group_size
        for index in range(n_vectors):
            scores_at = steps_at + FLOAT_BYTES * (group * n_vectors + index) * group_size
            score_rows(vectors[first_vector + index], group_at, scores_at, size, group_size)
            if n_unfetched:
                n_unfetched -= 1
                prefetch_vector(outputs_at + row_bytes * noise_words[first_new + n_unfetched], size)
    loss = np.float32(0)
    for group in range(n_groups):
        for index in range(n_vectors):
            first_step = (group * n_vectors + index) * group_size
            loss = _scores_to_steps(steps, first_step, signs, group * group_size, group_size, learning_rate, loss)
            if n_unfetched:
                n_unfetched -= 1
                prefetch_vector(outputs_at + row_bytes * noise_words[first_new + n_unfetched], size)
    for slot in range(n_unfetched):
        prefetch_vector(outputs_at + row_bytes * noise_words[first_new + slot], size)
    return float(loss)


@_inlined
def _prefetch_centre(centre: int, outputs_at: int, objective: int, size: int) -> None:
    """Prefetch a coming centre's own output row, if the objective will score it."""
    if objective == NEGATIVE_SAMPLING:
        prefetch_vector(outputs_at + FLOAT_BYTES * size * max(centre, 0), size)


@_inlined
def _apply_steps(
    steps_at: int, vectors_at: int, n_vectors: int, rows_at: int, n_groups: int, cbow: bool, size: int, group_size: int
) -> None:
    """Update the output rows and the input vectors. CBOW's mean stays, and its steps are summed in its change."""
    targets_at = vectors_at
    if cbow:
        targets_at += _CHANGE * ADDRESS_BYTES
    for group in range(n_groups):
        group_at = rows_at + ADDRESS_BYTES * group * group_size
        group_steps_at = steps_at + FLOAT_BYTES * group * n_vectors * group_size
        update_rows(vectors_at, targets_at, n_vectors, group_at, group_steps_at, size, group_size)


def _group_shape(objective: int, negatives: int) -> tuple[int, int]:
    """Return the number of groups that the centre and its noise words fill, and the number of rows in a group."""
    n_groups = math.ceil((negatives + 1) / _MAX_GROUP_SIZE)
    if objective == NEGATIVE_SAMPLING:
        return n_groups, math.ceil((negatives + 1) / n_groups)
    return n_groups, _PATH_GROUP_SIZE


def _noise_shape(objective: int, negatives: int, reuses_noise: bool) -> tuple[int, int]:
    """Return the number of sets of noise words that take turns, and the number of words that a turn replaces."""
    if objective != NEGATIVE_SAMPLING:
        return 1, 0
    if reuses_noise:
        return _REUSED_NOISE_SETS, 1
    return 1, negatives


@cache
def build_kernel(
    size: int, cbow: bool, objective: int, negatives: int, per_pair: bool, has_subwords: bool, reuses_noise: bool
) -> Callable[..., tuple]:
    """Compile the training loop with these settings as constants. Numba keeps the result on disk."""
    row_bytes = FLOAT_BYTES * size
    n_sampled_groups, group_size = _group_shape(objective, negatives)
    n_noise_sets, n_new_words = _noise_shape(objective, negatives, reuses_noise)
    # A turn scores one set of output rows. A window takes one turn, unless each neighbour needs a set of its own.
    turn_per_neighbour = not cbow and (objective == SOFTMAX or (objective == NEGATIVE_SAMPLING and per_pair))

    def train_block(
        ids: Ids,  # (tokens,), negative at line ends
        inputs: Floats,  # (vocabulary, size)
        outputs: Floats,  # (vocabulary, size)
        keep: Ids,  # (vocabulary,): the probability to survive subsampling
        noise_table: Ids,  # from `alias_table`
        path_nodes: Ids,  # (vocabulary, depth)
        path_signs: NDArray[np.int8],  # (vocabulary, depth)
        ngram_starts: Addresses,  # These two are those of `NgramRows`.
        ngram_rows: Ids,
        table: Floats,  # (buckets, size); beside it, `inputs` has the words' own rows
        window: int,
        shrink: bool,
        learning_rate: np.float32,
        state: np.uint64,
    ) -> tuple[float, int]:
        """Train on one block of text; return its summed loss and its number of predictions."""
        words = np.full(len(ids) + window + 2, -1, np.int32)  # The prefetches look past the end.
        state, length = _subsample(ids, keep, words, state)
        # Noise words are drawn ahead, so that their rows are in the cache when their turn comes.
        noise_words = np.empty(n_noise_sets * negatives, np.int64)
        state = _draw_noise_words(state, noise_table, noise_words, 0, len(noise_words))

        inputs_at = np.int64(inputs.ctypes.data)
        outputs_at = np.int64(outputs.ctypes.data)
        scratch = np.zeros((_SPARE + 1, size), np.float32)
        mean_at = np.int64(scratch.ctypes.data)
        change_at = mean_at + _CHANGE * row_bytes
        spare_at = mean_at + _SPARE * row_bytes
        neighbours = np.empty(2 * window, np.int64)
        mean_and_change = np.array([mean_at, change_at])
        vectors = mean_and_change if cbow else neighbours  # The centre is predicted from these.
        max_rows = group_size * max(n_sampled_groups, path_nodes.shape[1] // group_size + 1)
        rows = np.full(max_rows, spare_at)  # The output rows to score.
        signs = np.zeros(max_rows, np.float32)
        steps = np.zeros(max_rows * 2 * window, np.float32)
        n_scores = len(outputs) if objective == SOFTMAX else 0
        scores = np.empty(n_scores, np.float32)
        vectors_at = np.int64(vectors.ctypes.data)
        rows_at = np.int64(rows.ctypes.data)
        steps_at = np.int64(steps.ctypes.data)
        ring = new_ring(window, size)
        table_at = np.int64(table.ctypes.data)
        # Handing an array to an inlined step counts a reference to it, which would take a tenth of the time.
        arrays = (words, noise_words, noise_table, scratch, neighbours, vectors, rows, signs, steps, ring)
        words, noise_words, noise_table, scratch, neighbours, vectors, rows, signs, steps, ring = borrowed(arrays)
        # Like `noise_table`, these are the caller's.
        path_nodes, path_signs, ngram_starts, ngram_rows = borrowed((path_nodes, path_signs, ngram_starts, ngram_rows))

        loss = 0.0
        n_predictions = 0
        n_sets_used = 0
        first_new = 0  # Where the latest noise words are.
        line_start = 0
        front = 0  # The words before this position have entered the ring.
        for position in range(length):
            centre = words[position]
            if centre < 0:
                line_start = position + 1
                continue
            state = _next_random(state)
            radius = 1 + _random_below(state, window) if shrink else window
            start = max(line_start, position - radius)
            stop = min(position + radius + 1, length)
            n_neighbours = _find_neighbours(words, position, start, stop, inputs_at, row_bytes, neighbours)
            if n_neighbours == 0:
                continue
            prefetch_vector(inputs_at + row_bytes * max(words[position + window + 1], 0), size)
            end = position + window + 1
            slide_to(end, front, ring, words, length, inputs_at, table_at, ngram_starts, ngram_rows, size, has_subwords)
            front = end
            point_into_ring(neighbours, n_neighbours, position, start, ring, row_bytes, has_subwords)
            if cbow:
                _average_neighbours(scratch, mean_at, neighbours, n_neighbours, size)

            n_turns = n_neighbours if turn_per_neighbour else 1
            n_vectors = 1 if cbow or turn_per_neighbour else n_neighbours
            for turn in range(n_turns):
                n_predictions += n_vectors
                if objective == SOFTMAX:
                    loss += _softmax_turn(scratch, neighbours[turn], outputs, centre, learning_rate, scores, cbow, size)
                    continue
                if objective == NEGATIVE_SAMPLING:
                    n_groups = n_sampled_groups
                    set_start = n_sets_used % n_noise_sets * negatives
                    _choose_sampled_rows(rows, signs, centre, noise_words, set_start, outputs_at, row_bytes, negatives)
                    first_new = set_start + n_sets_used // n_noise_sets * n_new_words % negatives
                    state = _draw_noise_words(state, noise_table, noise_words, first_new, n_new_words)
                    n_sets_used += 1
                else:
                    n_groups = _choose_path_rows(
                        rows, signs, centre, path_nodes, path_signs, outputs_at, spare_at, row_bytes, group_size
                    )
                loss += _compute_steps(
                    steps, vectors, turn, n_vectors, rows_at, signs, n_groups,
                    learning_rate, noise_words, first_new, n_new_words, outputs_at, size, group_size,
                )  # fmt: skip
                _prefetch_centre(words[position + 1], outputs_at, objective, size)
                turn_vectors_at = vectors_at + ADDRESS_BYTES * turn
                _apply_steps(steps_at, turn_vectors_at, n_vectors, rows_at, n_groups, cbow, size, group_size)

            if cbow:
                _add_to_neighbours(neighbours, n_neighbours, change_at, size)
        end = length + ring.shape[1]
        slide_to(end, front, ring, words, length, inputs_at, table_at, ngram_starts, ngram_rows, size, has_subwords)
        keep_alive(arrays)
        return loss, n_predictions

    # Numba names machine code and cache files after the function, so each variant needs its own name.
    variant = (size, cbow, objective, negatives, per_pair, has_subwords, reuses_noise)
    train_block.__qualname__ = "_".join(map(str, ["train_block", *variant]))
    return _compiled(train_block)
