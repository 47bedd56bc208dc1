"""`Trainer` with GloVe's own update in place of backpropagation."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from transformers import TrainingArguments

from ...data.corpus import Corpus
from ...data.examples import batched
from ...errors import InputError
from ...training.kernel_trainer import KernelTrainer, merge_changes
from .counting_glove import Cooccurrences
from .kernel_glove import CONTEXT, FIXED, WORD, build_kernel, row_width
from .modeling_glove import GloveForPreTraining

_CELLS_AT_ONCE, _SMALL_TEXT = 1 << 17, 2_000_000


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
        if not (total := len(self._cells)):
            raise InputError("No text has two known words, so nothing co-occurs. Add text, or lower min_count.")
        # Longer blocks learn worse. But a step copies the matrices, which a large vocabulary needs many cells to repay.
        size = min(max(total // 2048, 1), max(512, config.vocab_size // 128))
        blocks: Any = [(start, min(start + size, total)) for start in range(0, total, size)]
        super().__init__(model, args, blocks, threads, **kwargs)
        self._bias_learning_rate = bias_learning_rate or (1.0 if train_dataset.tokens >= _SMALL_TEXT else None)
        self._rows = torch.zeros(config.vocab_size, 2, row_width(config.hidden_size))

    def _sums(self) -> Tensor:
        """AdaGrad's, in the optimizer's state so that checkpoints hold them."""
        state, size = self.optimizer.state[self.model.output.weight], self.model.config.hidden_size
        if "sum" not in state:
            state["sum"] = sums = torch.full_like(self._rows, FIXED)
            sums[:, :, :size] = (learning_rate := max(self.args.learning_rate, 1e-12)) ** -2
            sums[:, WORD, size] = sums[:, CONTEXT, size + 1] = (self._bias_learning_rate or learning_rate) ** -2
        state["sum"] = state["sum"].cpu().float()
        return state["sum"]

    @torch.no_grad()
    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        config, output, embeddings = self.model.config, self.model.output, self.model.get_input_embeddings().weight
        rows, sums, size, blocks = self._rows, self._sums(), config.hidden_size, inputs["blocks"]
        words, contexts = rows[:, WORD, :size], rows[:, CONTEXT, :size]
        torch.sub(embeddings.cpu(), contexts.copy_(output.weight), out=words)
        rows[:, WORD, size], rows[:, CONTEXT, size + 1] = output.biases.cpu().T
        rows[:, WORD, size + 1] = rows[:, CONTEXT, size] = 1
        before = (rows.clone(), sums.clone()) if self.args.world_size > 1 else None
        kernel, scale = (
            build_kernel(rows.shape[2]),
            self.optimizer.param_groups[0]["lr"] / max(self.args.learning_rate, 1e-12),
        )

        def train(some: list[tuple[int, int]]) -> tuple[float, int]:
            return kernel(
                self._cells.read(some), rows.numpy(), sums.numpy(), float(config.x_max), float(config.alpha), scale
            )

        at_once = max(_CELLS_AT_ONCE // max(stop - start for start, stop in blocks), 1)
        with ThreadPoolExecutor(self.threads) as pool:
            losses, updates = zip(*pool.map(train, batched(blocks, at_once)), strict=True)
        if before is not None:
            self._merge(sums, *before)
        output.weight.copy_(contexts)
        output.biases.copy_(torch.stack([rows[:, WORD, size], rows[:, CONTEXT, size + 1]], 1))
        embeddings.copy_(words.add_(contexts))
        return torch.tensor(
            sum(losses) / sum(updates) / self.current_gradient_accumulation_steps, device=self.args.device
        )

    def _merge(self, sums: Tensor, rows_before: Tensor, sums_before: Tensor) -> None:
        device = self.args.device  # Where the processes can exchange tensors.
        rows, added = self._rows.to(device).flatten(0, 1), (sums - sums_before).to(device)
        merge_changes(rows, rows_before.to(device).flatten(0, 1))
        torch.distributed.all_reduce(added)
        self._rows.copy_(rows.view_as(self._rows))
        sums.copy_(sums_before + added.cpu())
