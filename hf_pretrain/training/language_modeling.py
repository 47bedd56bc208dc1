"""The pre-training stages that several language models share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import PositiveInt
from torch.utils.data import DataLoader, default_collate
from transformers import PreTrainedModel, TrainingArguments

from .._progress import progress
from ..base.tokenization_base import TextTokenizer
from ..callbacks.carried_state import CarryStateCallback
from ..data.corpus import Corpus
from ..data.padding import PaddingCollator
from ..data.streams import SpeltSegments, TextSegments, TextStream
from ..errors import InputError
from ..evaluation.perplexity import sentence_perplexity, stream_perplexity
from .pretraining import Pretraining, VectorOptions, plan_vector_stage, unread_vector_options
from .request import Request
from .stage import new_trainer

if TYPE_CHECKING:
    from transformers import Trainer


@dataclass(frozen=True)
class LanguageModelOptions(VectorOptions):
    sequence_length: PositiveInt = 70


class WithoutLogits(NamedTuple):
    """Asks the model for the loss alone, which lets it sample the softmax."""

    collate: Callable[[list[Any]], dict[str, Any]]

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        return {**self.collate(rows), "return_logits": False}


class LanguageModeling(Pretraining):
    options: LanguageModelOptions

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        self.vector_stage = plan_vector_stage(self, self.options)

    def unread(self) -> set[str]:
        return super().unread() | {"segment_length"} | unread_vector_options(self, self.options)


def text_stream(model: PreTrainedModel, corpus: Corpus, rows: int, length: int) -> TextStream:
    config = model.config
    if (separator := config.eos_token_id if config.bos_token_id is None else config.bos_token_id) is None:
        raise InputError("A language model needs bos_token_id or eos_token_id in its config to separate texts.")
    return TextStream(corpus, rows, length, separator, config.reads_backward)


class StreamPretraining(LanguageModeling):
    """Truncated backpropagation through time: each batch starts from the state that the last one ended in."""

    head = "ForCausalLM"

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        arguments.train_sampling_strategy = "sequential"
        stream = text_stream(
            model, corpus, arguments.train_batch_size * arguments.world_size, self.options.sequence_length
        )
        return new_trainer(
            model, arguments, WithoutLogits(default_collate), stream, None, tokenizer, callbacks=[CarryStateCallback()]
        )

    def unread(self) -> set[str]:
        return super().unread() | {"train_sampling_strategy"}

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        # Each row starts without context, so rows are few and long.
        rows = min(max(len(corpus) // 5000, 1), 16)
        return stream_perplexity(
            model, progress(DataLoader(text_stream(model, corpus, rows, 32), rows), "Scoring", "batches")
        )


def _segments(corpus: Corpus, length: int, tokenizer: TextTokenizer) -> TextSegments:
    return TextSegments(corpus, length) if corpus.spelt is None else SpeltSegments(corpus, length, tokenizer)


class SegmentPretraining(LanguageModeling):
    """Each text is an example of its own, cut into pieces of at most `sequence_length` tokens."""

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        model.config.segment_length = self.options.sequence_length
        segments = _segments(corpus, self.options.sequence_length, tokenizer)
        collator = WithoutLogits(PaddingCollator(tokenizer.pad_token_id))
        return new_trainer(model, arguments, collator, segments, None, tokenizer)

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        length = model.config.segment_length
        collator: Any = PaddingCollator(model.config.pad_token_id)
        batches = DataLoader(_segments(corpus, length, tokenizer), max(512 // length, 1), collate_fn=collator)
        return sentence_perplexity(model, progress(batches, "Scoring", "batches"))
