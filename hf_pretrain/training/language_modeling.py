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
from ..evaluation.word_vectors import WordVectors
from ..runs.reports import Report
from ..runs.run import Run
from .pretraining import Pretraining
from .request import Request
from .stage import new_trainer
from .vector_start import VectorOptions, VectorStart

if TYPE_CHECKING:
    from transformers import Trainer

# Each row of a stream starts without context, so for scoring the rows are few and long.
_SCORED_TOKENS_PER_ROW = 5000
_MOST_SCORED_ROWS = 16
_SCORED_WINDOW = 32
_SCORED_TOKENS_PER_BATCH = 512


@dataclass(frozen=True)
class LanguageModelOptions(VectorOptions):
    sequence_length: PositiveInt = 70


class WithoutLogits(NamedTuple):
    """This collator asks the model for the loss alone, which lets it sample the softmax."""

    collate: Callable[[list[Any]], dict[str, Any]]

    def __call__(self, rows: list[Any]) -> dict[str, Any]:
        return {**self.collate(rows), "return_logits": False}


class LanguageModeling(VectorStart, Pretraining):
    """This stage trains a language model, whose embedding matrix may start from word vectors of the same text."""

    options: LanguageModelOptions
    fixed_fields = frozenset({"segment_length"})
    repeats_small_text = True  # After a few epochs of it, all the vectors still point one way.

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        self.vector_stage = self.plan_embedding_start()

    def before_training(self, run: Run, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> Report:
        vectors, report = self.train_vectors(run, corpus, tokenizer)
        if vectors is not None:
            self.start_from_own_vectors(model, tokenizer, vectors)
        return report + super().before_training(run, model, tokenizer, corpus)

    def start_from_own_vectors(self, model: PreTrainedModel, tokenizer: TextTokenizer, vectors: WordVectors) -> None:
        """Copy in the vectors that `vector_stage` has trained."""
        self.start_embeddings(model, tokenizer, vectors)


def text_stream(model: PreTrainedModel, corpus: Corpus, rows: int, length: int) -> TextStream:
    """Return the corpus as streams in the model's direction, with its boundary token between texts."""
    config = model.config
    separator = config.bos_token_id
    if separator is None:
        separator = config.eos_token_id
    if separator is None:
        raise InputError("A language model needs bos_token_id or eos_token_id in its config to separate texts.")
    return TextStream(corpus, rows, length, separator, config.reads_backward)


class StreamPretraining(LanguageModeling):
    """This is truncated backpropagation through time: each batch starts from the state that the last one ended in."""

    head = "ForCausalLM"

    def shuffles_examples(self) -> bool:
        return False

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        arguments.train_sampling_strategy = "sequential"
        rows = arguments.train_batch_size * arguments.world_size
        stream = text_stream(model, corpus, rows, self.options.sequence_length)
        collator = WithoutLogits(default_collate)
        return new_trainer(model, arguments, collator, stream, None, tokenizer, callbacks=[CarryStateCallback()])

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        rows = min(max(len(corpus) // _SCORED_TOKENS_PER_ROW, 1), _MOST_SCORED_ROWS)
        batches = DataLoader(text_stream(model, corpus, rows, _SCORED_WINDOW), batch_size=rows)
        return stream_perplexity(model, progress(batches, "Scoring", "batches"))


def _segments(corpus: Corpus, length: int, tokenizer: TextTokenizer) -> TextSegments:
    if corpus.spelt is None:
        return TextSegments(corpus, length)
    return SpeltSegments(corpus, length, tokenizer)


class SegmentPretraining(LanguageModeling):
    """Here each text is an example of its own, cut into segments of at most `sequence_length` tokens."""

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
        batch_size = max(_SCORED_TOKENS_PER_BATCH // length, 1)
        batches = DataLoader(_segments(corpus, length, tokenizer), batch_size, collate_fn=collator)
        return sentence_perplexity(model, progress(batches, "Scoring", "batches"))
