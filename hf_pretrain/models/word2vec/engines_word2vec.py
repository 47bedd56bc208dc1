"""Two ways to apply word2vec's SGD updates to blocks of token ids: a numba kernel and batched torch operations."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from . import kernel_word2vec as kernel
from .modeling_word2vec import Word2VecForPreTraining
from .sampling_word2vec import Windows, draw_windows, keep_probabilities, noise_distribution

_OBJECTIVES = {
    "negative-sampling": kernel.NEGATIVE_SAMPLING,
    "hierarchical-softmax": kernel.HIERARCHICAL_SOFTMAX,
    "softmax": kernel.SOFTMAX,
}


class KernelEngine:
    """Per-example updates on CPU threads, one block each at a time. A model on another device is copied to and fro."""

    def __init__(self, model: Word2VecForPreTraining, threads: int) -> None:
        config, counts = model.config, model.output.counts.cpu()
        self._model, self._threads = model, threads
        self._kernel = kernel.build_kernel(
            config.hidden_size,
            config.architecture == "cbow",
            _OBJECTIVES[config.objective],
            config.negatives,
            not config.share_negatives,
        )
        paths = [np.zeros((1, 1), np.int32), np.zeros((1, 1), np.int8)]
        if config.objective == "hierarchical-softmax":
            paths = [part.cpu().numpy() for part in model.huffman_paths()]
        keep = (keep_probabilities(counts, config) * (1 << 24)).int().numpy()
        self._tables = (keep, kernel.alias_table(noise_distribution(counts, config).double().numpy()), *paths)

    def update(
        self, blocks: Sequence[NDArray[np.int32]], learning_rate: float, seed: Sequence[int]
    ) -> tuple[float, int]:
        """Train on `blocks`; return the summed loss and the number of predictions."""
        config = self._model.config
        weights = [self._model.get_input_embeddings().weight.data, self._model.output.weight.data]
        on_host = [weight.cpu() for weight in weights]
        matrices = [weight.numpy() for weight in on_host]
        # The kernel works on raw addresses.
        shape = (config.vocab_size, config.hidden_size)
        if any(
            matrix.dtype != np.float32 or not matrix.flags.c_contiguous or matrix.shape != shape for matrix in matrices
        ):
            raise ValueError(f"The word2vec kernel needs contiguous float32 weights of the config's shape, {shape}.")
        if (highest := max(block.max(initial=0) for block in blocks)) >= config.vocab_size:
            raise ValueError(
                f"The corpus holds id {highest}, but vocab_size is {config.vocab_size}. "
                "Use the same tokenizer for the corpus and the config."
            )

        def train(block: NDArray[np.int32], state: np.uint64) -> tuple[float, int]:
            return self._kernel(
                block, *matrices, *self._tables, config.window, config.shrink_window, np.float32(learning_rate), state
            )

        states = np.random.SeedSequence(seed).generate_state(len(blocks), np.uint64)
        with ThreadPoolExecutor(self._threads) as pool:
            losses, predictions = zip(*pool.map(train, blocks, states), strict=True)
        for weight, trained in zip(weights, on_host, strict=True):
            if trained is not weight:
                weight.copy_(trained)
        return sum(losses), sum(predictions)


class TorchEngine:
    """Summed updates for many windows at once, on any device."""

    # Updates in one batch cannot see each other, so a row in more predictions gets this many times their mean.
    _MAX_REPEATS = 32
    _MOST_PAIRS = 32_768  # In a larger batch, that would hold back too many words.

    def __init__(self, model: Word2VecForPreTraining) -> None:
        self._model = model
        self._keep = keep_probabilities(model.output.counts, model.config)
        self._batch_size = min(max(model.config.vocab_size // 8, 16), 8192, self._MOST_PAIRS // model.config.window + 1)
        if model.config.objective == "softmax":
            self._batch_size = min(self._batch_size, 64)

    def update(
        self, blocks: Sequence[NDArray[np.int32]], learning_rate: float, seed: Sequence[int]
    ) -> tuple[float, int]:
        model = self._model
        generator = torch.Generator(model.device).manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        ids = torch.from_numpy(np.concatenate([np.append(block, -1) for block in blocks])).to(model.device).long()
        is_word = ids >= 0
        windows = draw_windows(ids[is_word], (~is_word).cumsum(0)[is_word], self._keep, model.config, generator)
        negatives = model.draw_negatives(windows, generator)
        order = torch.randperm(len(windows.centres), device=model.device, generator=generator)
        total = torch.zeros((), device=model.device)
        for batch in order.split(self._batch_size):
            total += self._step(
                Windows(*(part[batch] for part in windows)),
                negatives if negatives is None else negatives[batch],
                learning_rate,
            )
        return float(total), model.count_predictions(windows)

    def _step(self, windows: Windows, negatives: torch.Tensor | None, learning_rate: float) -> torch.Tensor:
        weights = [self._model.get_input_embeddings().weight, self._model.output.weight]
        loss = self._model.summed_loss(windows, negatives, for_sgd=True)
        # A skip-gram window's output rows are each in one prediction for every neighbour.
        pairs = windows.present.sum(1) if self._model.config.architecture == "skip-gram" else None
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            if not gradient.is_sparse:
                weight.data.add_(gradient, alpha=-learning_rate)
                continue
            rows, values = gradient._indices()[0], gradient._values()
            uses = values.ne(0).any(1).to(values.dtype)
            if weight is weights[1] and pairs is not None and (negatives is None or negatives.shape[1] == 1):
                uses = (uses.view(len(pairs), -1) * pairs[:, None]).flatten()
            repeats = values.new_zeros(len(weight)).index_add_(0, rows, uses)
            damping = (self._MAX_REPEATS / repeats[rows]).clamp(max=1)
            weight.data.index_add_(0, rows, values * damping[:, None], alpha=-learning_rate)
        return loss.detach()
