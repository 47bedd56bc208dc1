"""`Trainer` with word2vec's own update in place of backpropagation."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset
from transformers import TrainingArguments
from transformers.trainer_utils import TrainOutput

from ...data.corpus import Corpus
from ...errors import InputError
from ...training.trainers import KernelTrainer, merge_changes
from .engines_word2vec import KernelEngine, TorchEngine
from .modeling_word2vec import Word2VecForPreTraining

# Averaging dilutes each process's changes, so each trains at this times the learning rate. Much more would diverge.
_MULTI_PROCESS_FACTOR = 2
_MIN_BLOCKS = 2048  # Small corpora still need enough steps for the learning rate to fall smoothly.
_MAX_BLOCK_TOKENS = 10_000


class _Blocks(Dataset):
    """This is the corpus in blocks that end at line ends where they can. A thread trains on one at a time."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        block_tokens = max(len(corpus) // _MIN_BLOCKS, 1)
        self._bounds = corpus.block_bounds(min(block_tokens, _MAX_BLOCK_TOKENS))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> NDArray[np.int32]:
        return self._corpus.read(self._bounds[index], self._bounds[index + 1])


class Word2VecTrainer(KernelTrainer):
    """Trains a `Word2VecForPreTraining` on a `Corpus`, with Trainer's logging, checkpoints, resuming and pushing.

    A batch is `per_device_train_batch_size` blocks of up to about 10,000 tokens. `learning_rate` is that of
    per-example SGD (the authors use 0.025 for skip-gram and 0.05 for CBOW) and follows the usual scheduler.
    Several processes each take their own blocks, and merge their changes after every batch.

    Args:
        model: The model to train.
        args: The training arguments.
        train_dataset: The text, from `Corpus.from_texts`.
        threads: CPU threads, by default torch's number. One thread with a seed repeats exactly.
        engine: `kernel` or `torch`; by default the kernel, which runs on the CPU wherever the model is.
        reuse_negatives: Let the kernel use a noise word in several windows, if the model has `share_negatives` and no
            subwords. Threads then wait far less for each other.
        **kwargs: Passed on to `Trainer`, such as `processing_class` and `callbacks`.

    Examples:
        ```python
        vectors = hf_pretrain.Word2VecForPreTraining(hf_pretrain.Word2VecConfig(vocab_size=len(tokenizer)))
        corpus = hf_pretrain.Corpus.from_texts(["The film was great."], tokenizer)
        hf_pretrain.Word2VecTrainer(vectors, TrainingArguments("trained", learning_rate=0.05), corpus).train()
        ```
    """

    def __init__(
        self,
        model: Word2VecForPreTraining,
        args: TrainingArguments,
        train_dataset: Corpus,
        *,
        threads: int | None = None,
        engine: str | None = None,
        reuse_negatives: bool = True,
        **kwargs: Any,
    ) -> None:
        if not isinstance(train_dataset, Corpus):
            raise InputError("Word2VecTrainer reads a Corpus. Make one with `Corpus.from_texts(texts, tokenizer)`.")
        if engine not in (None, "kernel", "torch"):
            raise InputError(f"engine is {engine!r}; choose from: kernel, torch.")
        if engine == "torch" and model.config.subwords:
            raise InputError("Only the kernel trains subwords. Leave out engine=torch.")
        if not model.output.counts.any():
            model.observe_counts(torch.from_numpy(train_dataset.counts))
        super().__init__(model, args, _Blocks(train_dataset), threads, **kwargs)
        self._uses_kernel = engine != "torch"
        self._reuse_negatives = reuse_negatives
        self._words = train_dataset.words
        self._engine: KernelEngine | TorchEngine | None = None

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        try:
            return super().train(*args, **kwargs)
        finally:
            self._finish()

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if self._engine is not None:
            self._engine.finish()
        super().save_model(*args, **kwargs)

    def _finish(self) -> None:
        """Leave the model up to date, and let a later training start from it."""
        if self._engine is not None:
            self._engine.finish()
        self._engine = None

    def training_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: object = None
    ) -> torch.Tensor:
        """Update the model on a batch of blocks, and return the mean loss of a prediction."""
        if self._engine is None:
            self._engine = self._new_engine()
        blocks = inputs["blocks"]
        # Derived from the step, so that resuming needs no generator state.
        seed = (self.args.seed, self.state.global_step, len(blocks[0]), self.args.process_index)
        learning_rate = self.optimizer.param_groups[0]["lr"]
        weights_to_merge = []
        if self.args.world_size > 1:
            weights_to_merge = [(weight, weight.clone()) for weight in self._engine.weights]
            learning_rate = learning_rate * _MULTI_PROCESS_FACTOR
        loss, predictions = self._engine.update(blocks, learning_rate, seed)
        for weight, before in weights_to_merge:
            merge_changes(weight, before, 1 / _MULTI_PROCESS_FACTOR)
        mean_loss = loss / max(predictions, 1) / self.current_gradient_accumulation_steps
        return torch.tensor(mean_loss, device=self.args.device)

    def _new_engine(self) -> KernelEngine | TorchEngine:
        if self._uses_kernel:
            return KernelEngine(self.model, self.threads, self._words, self._reuse_negatives)
        return TorchEngine(self.model)
