"""`Trainer` with GloVe's own update in place of backpropagation."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import TrainingArguments

from ...data.corpus import Corpus
from ...data.examples import batched
from ...errors import InputError
from ...training.trainers import KernelTrainer, map_in_threads, merge_changes
from .counting_glove import Cooccurrences, Span
from .kernel_glove import CONTEXT, FIXED, WORD, build_kernel, row_width
from .modeling_glove import GloveForPreTraining

_CELLS_AT_ONCE = 1 << 17  # What a thread reads from the disk at a time.
_MIN_BLOCKS = 2048
# Longer blocks learn worse. But a step copies the matrices, which a large vocabulary needs many cells to repay.
_USUAL_BLOCK_CELLS = 512
_WORDS_PER_BLOCK_CELL = 128
_AUTHORS_BIAS_LEARNING_RATE = 1.0
_SMALL_TEXT_TOKENS = 2_000_000  # See `bias_learning_rate`.
_MIN_LEARNING_RATE = 1e-12  # It is divided by.


def _blocks(n_cells: int, vocab_size: int) -> list[Span]:
    """Return the spans of cells that batches are made of."""
    max_size = max(_USUAL_BLOCK_CELLS, vocab_size // _WORDS_PER_BLOCK_CELL)
    size = min(max(n_cells // _MIN_BLOCKS, 1), max_size)
    return [(start, min(start + size, n_cells)) for start in range(0, n_cells, size)]


class GloveTrainer(KernelTrainer):
    """Trains a `GloveForPreTraining` on a `Corpus`, with Trainer's logging, checkpoints, resuming and pushing.

    It first counts the co-occurrences, on disk. A batch is `per_device_train_batch_size` blocks of up to about 500
    cells. `learning_rate` is AdaGrad's (the authors use 0.05, with `lr_scheduler_type="constant"`). Several processes
    each take their own blocks, and merge their changes after every batch.

    Args:
        model: The model to train.
        args: The training arguments.
        train_dataset: The text, from `Corpus.from_texts`.
        threads: CPU threads, by default torch's number. One thread with a seed repeats exactly.
        bias_learning_rate: The authors' program has 1, which is the default from two million tokens on. In a smaller
            text, the biases could then explain the counts before the vectors learn, so they get `learning_rate`.
        **kwargs: Passed on to `Trainer`, such as `processing_class` and `callbacks`.

    Examples:
        ```python
        vectors = hf_pretrain.GloveForPreTraining(hf_pretrain.GloveConfig(vocab_size=len(tokenizer)))
        corpus = hf_pretrain.Corpus.from_texts(["The film was great."], tokenizer)
        hf_pretrain.GloveTrainer(vectors, TrainingArguments("trained", learning_rate=0.05), corpus).train()
        ```
    """

    def __init__(
        self,
        model: GloveForPreTraining,
        args: TrainingArguments,
        train_dataset: Corpus,
        *,
        threads: int | None = None,
        bias_learning_rate: float | None = None,
        **kwargs: Any,
    ) -> None:
        config = model.config
        if not isinstance(train_dataset, Corpus):
            raise InputError("GloveTrainer reads a Corpus. Make one with `Corpus.from_texts(texts, tokenizer)`.")
        # The compiled loops check no index.
        if len(train_dataset.counts) > config.vocab_size or len(model.output.weight) != config.vocab_size:
            raise InputError(
                f"The corpus has more words than vocab_size, {config.vocab_size:,}. "
                "Use the same tokenizer for the corpus and the config."
            )
        threads = threads or torch.get_num_threads()
        self._cells = Cooccurrences(
            train_dataset, config.vocab_size, config.window, model.skipped_ids, threads, args.seed
        )
        if not len(self._cells):
            raise InputError("No text has two known words, so nothing co-occurs. Add text, or lower min_count.")
        blocks: Any = _blocks(len(self._cells), config.vocab_size)  # A list serves as a `Dataset`.
        super().__init__(model, args, blocks, threads, **kwargs)
        if not bias_learning_rate and train_dataset.tokens >= _SMALL_TEXT_TOKENS:
            bias_learning_rate = _AUTHORS_BIAS_LEARNING_RATE
        self._bias_learning_rate = bias_learning_rate
        self._rows = torch.zeros(config.vocab_size, 2, row_width(config.hidden_size))

    @torch.no_grad()
    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: object = None) -> Tensor:
        """Update the model on a batch of blocks, and return the mean loss of an update."""
        sums = self._adagrad_sums()
        self._copy_model_to_rows()
        before = None
        if self.args.world_size > 1:
            before = (self._rows.clone(), sums.clone())
        loss = self._train_on_blocks(inputs["blocks"], sums)
        if before is not None:
            self._merge(sums, *before)
        self._copy_rows_to_model()
        return torch.tensor(loss / self.current_gradient_accumulation_steps, device=self.args.device)

    def _first_learning_rate(self) -> float:
        return max(self.args.learning_rate, _MIN_LEARNING_RATE)

    def _adagrad_sums(self) -> Tensor:
        """Return AdaGrad's sums, which lie in the optimizer's state so that checkpoints hold them."""
        state = self.optimizer.state[self.model.output.weight]
        if "sum" not in state:
            size = self.model.config.hidden_size
            learning_rate = self._first_learning_rate()
            bias_learning_rate = self._bias_learning_rate or learning_rate
            sums = torch.full_like(self._rows, FIXED)
            sums[:, :, :size] = learning_rate**-2
            sums[:, WORD, size] = bias_learning_rate**-2
            sums[:, CONTEXT, size + 1] = bias_learning_rate**-2
            state["sum"] = sums
        state["sum"] = state["sum"].cpu().float()
        return state["sum"]

    def _copy_model_to_rows(self) -> None:
        """Fill the kernel's rows, [w, b, 1] and [u, 1, c], from the model, whose embeddings are w + u."""
        size = self.model.config.hidden_size
        words = self._rows[:, WORD]
        contexts = self._rows[:, CONTEXT]
        contexts[:, :size] = self.model.output.weight
        torch.sub(self.model.get_input_embeddings().weight.cpu(), contexts[:, :size], out=words[:, :size])
        biases = self.model.output.biases.cpu()
        words[:, size] = biases[:, WORD]
        words[:, size + 1] = 1
        contexts[:, size] = 1
        contexts[:, size + 1] = biases[:, CONTEXT]

    def _copy_rows_to_model(self) -> None:
        """Put the kernel's rows back into the model. This overwrites w in the rows."""
        size = self.model.config.hidden_size
        words = self._rows[:, WORD]
        contexts = self._rows[:, CONTEXT]
        self.model.output.weight.copy_(contexts[:, :size])
        self.model.output.biases.copy_(torch.stack([words[:, size], contexts[:, size + 1]], 1))
        embeddings = words[:, :size].add_(contexts[:, :size])
        self.model.get_input_embeddings().weight.copy_(embeddings)

    def _train_on_blocks(self, blocks: list[Span], sums: Tensor) -> float:
        """Run the kernel on the blocks' cells, and return the mean loss of an update."""
        config = self.model.config
        kernel = build_kernel(self._rows.shape[2])
        # The first learning rate is in the sums, so the kernel needs only what the scheduler has made of it.
        scale = self.optimizer.param_groups[0]["lr"] / self._first_learning_rate()

        def train(spans: list[Span]) -> tuple[float, int]:
            cells = self._cells.read(spans)
            return kernel(cells, self._rows.numpy(), sums.numpy(), float(config.x_max), float(config.alpha), scale)

        longest = max(stop - start for start, stop in blocks)
        blocks_at_once = max(_CELLS_AT_ONCE // longest, 1)
        results = map_in_threads(train, batched(blocks, blocks_at_once), threads=self.threads)
        losses, updates = zip(*results, strict=True)
        return sum(losses) / sum(updates)

    def _merge(self, sums: Tensor, rows_before: Tensor, sums_before: Tensor) -> None:
        """Merge the changes that the processes have made to the rows and to their sums."""
        device = self.args.device  # Where the processes can exchange tensors.
        rows = self._rows.to(device).flatten(0, 1)
        added = (sums - sums_before).to(device)
        merge_changes(rows, rows_before.to(device).flatten(0, 1))
        torch.distributed.all_reduce(added)
        self._rows.copy_(rows.view_as(self._rows))
        sums.copy_(sums_before + added.cpu())
