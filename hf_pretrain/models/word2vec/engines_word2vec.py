"""Two ways to apply word2vec's SGD updates to blocks of token ids: a numba kernel and batched torch operations."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...base.subwords import Subwords
from ...data.corpus import LINE_END
from ...training.trainers import map_in_threads
from . import kernel_word2vec as kernel
from .modeling_word2vec import Word2VecForPreTraining
from .sampling_word2vec import ContextWindows, draw_windows, keep_probabilities, noise_distribution
from .subwords_word2vec import NgramRows

_OBJECTIVES = {
    "negative-sampling": kernel.NEGATIVE_SAMPLING,
    "hierarchical-softmax": kernel.HIERARCHICAL_SOFTMAX,
    "softmax": kernel.SOFTMAX,
}

# The torch engine's batches, in windows.
_WORDS_PER_WINDOW = 8  # A batch has one window for this many words of the vocabulary.
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 8192
_MAX_SOFTMAX_BATCH_SIZE = 64


class KernelEngine:
    """This engine makes per-example updates on CPU threads, each of which takes one block at a time.

    A model on another device is copied to and fro.

    Args:
        words: The string of each id, which a model with subwords needs.
        reuse_negatives: As in `Word2VecTrainer`.

    Attributes:
        weights: What an update changes.
    """

    def __init__(
        self, model: Word2VecForPreTraining, threads: int, words: Sequence[str] = (), reuse_negatives: bool = True
    ) -> None:
        config = model.config
        self._model = model
        self._threads = threads
        self._kernel = kernel.build_kernel(
            size=config.hidden_size,
            cbow=config.architecture == "cbow",
            objective=_OBJECTIVES[config.objective],
            negatives=config.negatives,
            per_pair=not config.share_negatives,
            has_subwords=config.subwords,
            # With subwords, reuse costs 0.01 in analogies and in similarity.
            reuses_noise=reuse_negatives and config.share_negatives and not config.subwords,
        )
        if config.objective == "hierarchical-softmax":
            paths = model.huffman_paths()
            path_nodes = paths.nodes.cpu().numpy()
            path_signs = paths.signs.cpu().numpy()
        else:
            path_nodes = np.zeros((1, 1), np.int32)
            path_signs = np.zeros((1, 1), np.int8)
        counts = model.output.counts.cpu()
        keep = (keep_probabilities(counts, config) * kernel.PROBABILITY_SCALE).int().numpy()
        noise_table = kernel.alias_table(noise_distribution(counts, config).double().numpy())
        self._tables = (keep, noise_table, path_nodes, path_signs)
        self.weights = [model.get_input_embeddings().weight.data, model.output.weight.data]
        self._ngrams = NgramRows(np.zeros(1, np.int64), np.zeros(0, np.int32))
        if config.subwords:
            self._split_into_subwords(words)

    def _split_into_subwords(self, words: Sequence[str]) -> None:
        """Train the words' own rows and the table of subwords, in place of the embedding matrix."""
        config = self._model.config
        if len(words) != config.vocab_size:
            raise ValueError(f"The corpus has {len(words)} words, but vocab_size is {config.vocab_size}.")
        special_ids = (config.pad_token_id, config.unk_token_id)
        spellings = (None if index in special_ids else word.encode() for index, word in enumerate(words))
        subwords = Subwords(config.min_subword_length, config.max_subword_length, config.subword_buckets)
        self._ngrams = NgramRows.of(spellings, subwords)
        vectors, outputs = self.weights
        table = self._model.get_buffer("model.subwords.weight")
        own_rows = self._ngrams.own_rows(vectors.cpu().numpy(), table.cpu().numpy())
        self.weights = [torch.from_numpy(own_rows).to(vectors.device), outputs, table]

    def finish(self) -> None:
        """Bring the model's embedding matrix up to date, which with subwords an update does not."""
        if self._model.config.subwords:
            own_rows, _, table = (weight.cpu().numpy() for weight in self.weights)
            vectors = np.empty_like(own_rows)
            self._ngrams.compose(own_rows, table, vectors)
            self._model.get_input_embeddings().weight.data.copy_(torch.from_numpy(vectors))

    def update(
        self, blocks: Sequence[NDArray[np.int32]], learning_rate: float, seed: Sequence[int]
    ) -> tuple[float, int]:
        """Train on `blocks`; return the summed loss and the number of predictions."""
        config = self._model.config
        on_host = [weight.cpu() for weight in self.weights]
        matrices = [weight.numpy() for weight in on_host]
        self._check_bounds(matrices, blocks)
        # Without subwords the kernel ignores its table, so any matrix will do.
        arrays = (*matrices[:2], *self._tables, *self._ngrams, matrices[-1])

        def train(block: NDArray[np.int32], state: np.uint64) -> tuple[float, int]:
            return self._kernel(block, *arrays, config.window, config.shrink_window, np.float32(learning_rate), state)

        states = np.random.SeedSequence(seed).generate_state(len(blocks), np.uint64)
        results = map_in_threads(train, blocks, states, threads=self._threads)
        losses, predictions = zip(*results, strict=True)
        for weight, trained in zip(self.weights, on_host, strict=True):
            if trained is not weight:
                weight.copy_(trained)
        return sum(losses), sum(predictions)

    def _check_bounds(self, matrices: Sequence[np.ndarray], blocks: Sequence[NDArray[np.int32]]) -> None:
        """Refuse what would lead the kernel, which works on raw addresses, outside the matrices."""
        config = self._model.config
        heights = (config.vocab_size, config.vocab_size, config.subword_buckets)
        for matrix, n_rows in zip(matrices, heights, strict=False):
            shape = (n_rows, config.hidden_size)
            if matrix.dtype != np.float32 or not matrix.flags.c_contiguous or matrix.shape != shape:
                raise ValueError(
                    f"The word2vec kernel needs contiguous float32 weights of the config's shape, {shape}."
                )
        highest_id = max(block.max(initial=0) for block in blocks)
        if highest_id >= config.vocab_size:
            raise ValueError(
                f"The corpus holds id {highest_id}, but vocab_size is {config.vocab_size}. "
                "Use the same tokenizer for the corpus and the config."
            )


class TorchEngine:
    """This engine sums the updates for many windows at once, on any device."""

    # Updates in one batch cannot see each other, so a row in more predictions gets this many times their mean.
    _MAX_REPEATS = 32
    _MAX_PAIRS = 32_768  # In a larger batch, that would hold back too many words.

    def __init__(self, model: Word2VecForPreTraining) -> None:
        config = model.config
        self._model = model
        self._keep = keep_probabilities(model.output.counts, config)
        batch_size = max(config.vocab_size // _WORDS_PER_WINDOW, _MIN_BATCH_SIZE)
        self._batch_size = min(batch_size, _MAX_BATCH_SIZE, self._MAX_PAIRS // config.window + 1)
        if config.objective == "softmax":
            self._batch_size = min(self._batch_size, _MAX_SOFTMAX_BATCH_SIZE)
        self.weights = [weight.data for weight in model.parameters()]

    def finish(self) -> None:
        """Do nothing, since every update goes straight to the model."""

    def update(
        self, blocks: Sequence[NDArray[np.int32]], learning_rate: float, seed: Sequence[int]
    ) -> tuple[float, int]:
        """Train on `blocks`; return the summed loss and the number of predictions."""
        model = self._model
        state = np.random.SeedSequence(seed).generate_state(1)[0]
        generator = torch.Generator(model.device).manual_seed(int(state))
        joined = np.concatenate([np.append(block, LINE_END) for block in blocks])
        ids = torch.from_numpy(joined).to(model.device).long()
        is_word = ids >= 0
        line_numbers = (~is_word).cumsum(0)
        windows = draw_windows(ids[is_word], line_numbers[is_word], self._keep, model.config, generator)
        negatives = model.draw_negatives(windows, generator)
        order = torch.randperm(len(windows.centres), device=model.device, generator=generator)
        total = torch.zeros((), device=model.device)
        for batch in order.split(self._batch_size):
            batch_windows = ContextWindows(windows.centres[batch], windows.neighbours[batch], windows.present[batch])
            batch_negatives = None
            if negatives is not None:
                batch_negatives = negatives[batch]
            total += self._step(batch_windows, batch_negatives, learning_rate)
        return float(total), model.count_predictions(windows)

    def _step(self, windows: ContextWindows, negatives: Tensor | None, learning_rate: float) -> Tensor:
        """Take one SGD step on a batch, and return its summed loss."""
        inputs = self._model.get_input_embeddings().weight
        outputs = self._model.output.weight
        loss = self._model.summed_loss(windows, negatives, for_sgd=True)
        input_gradient, output_gradient = torch.autograd.grad(loss, [inputs, outputs])
        # The output rows that a skip-gram window shares are each in one prediction for every neighbour.
        shares_rows = negatives is None or negatives.shape[1] == 1
        pairs_per_window = None
        if self._model.config.architecture == "skip-gram" and shares_rows:
            pairs_per_window = windows.present.sum(1)
        self._descend(inputs.data, input_gradient, learning_rate)
        self._descend(outputs.data, output_gradient, learning_rate, pairs_per_window)
        return loss.detach()

    def _descend(
        self, weight: Tensor, gradient: Tensor, learning_rate: float, pairs_per_window: Tensor | None = None
    ) -> None:
        """Subtract the gradient, damped for the rows that are in more than `_MAX_REPEATS` predictions."""
        if not gradient.is_sparse:
            weight.add_(gradient, alpha=-learning_rate)
            return
        rows = gradient._indices()[0]
        values = gradient._values()
        uses = values.ne(0).any(1).to(values.dtype)
        if pairs_per_window is not None:
            uses = (uses.view(len(pairs_per_window), -1) * pairs_per_window[:, None]).flatten()
        repeats = values.new_zeros(len(weight)).index_add_(0, rows, uses)
        damping = (self._MAX_REPEATS / repeats[rows]).clamp(max=1)
        weight.index_add_(0, rows, values * damping[:, None], alpha=-learning_rate)
