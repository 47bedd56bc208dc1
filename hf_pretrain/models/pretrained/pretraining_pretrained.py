"""Pre-training for transformers' own models: masked language modelling, or causal for those that decode."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
import transformers
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments, set_seed

from ..._progress import progress
from ...base.losses import IGNORED
from ...base.tokenization_base import encodable
from ...data.corpus import LINE_END, Corpus
from ...data.examples import Example, batched
from ...data.padding import PaddingCollator
from ...data.streams import TextSegments
from ...errors import InputError
from ...hub.loading import head_of, load_tokenizer
from ...runs.run import Run
from ...training.building import SUBWORDS_TAKE_NO_VECTORS, with_padding
from ...training.pretraining import Built, Pretraining, cannot_pretrain, corpus_report, require_text
from ...training.readers import reads
from ...training.request import ModelSource, Request
from ...training.settings import Options
from ...training.stage import new_trainer
from .new_bert_pretrained import new_bert
from .pooling_pretrained import has_pooling_layer

if TYPE_CHECKING:
    from transformers import Trainer

_MASKED = "ForMaskedLM"
_CAUSAL = "ForCausalLM"
_TEXTS_FOR_VOCABULARY = 100_000
_TEXTS_AT_ONCE = 1024
_RESERVED_POSITIONS = 4  # They are for two special tokens, and RoBERTa's two unused positions.
_SCORED_LENGTH = 128
_SCORED_BATCH_SIZE = 8
# As in BERT, 80% of the chosen tokens are masked, 10% become random ones, and 10% stay.
_MASKED_SHARE = 0.8
_MASKED_OR_RANDOM_SHARE = 0.9
_NEVER_CHOSEN = 2  # It is above every draw.


@dataclass(frozen=True)
class MaskedOptions(Options):
    sequence_length: PositiveInt = 128
    mlm_probability: Annotated[float, Field(gt=0, le=1)] = 0.15


@dataclass
class _Collator:
    """This collator adds the special tokens and the labels. `probability` is None for a causal model."""

    tokenizer: TokenizersBackend
    probability: float | None

    def __call__(self, rows: list[Example]) -> dict[str, Tensor]:
        special = self._special_ids()
        framed = [{"input_ids": special[:1] + row["input_ids"] + special[1:]} for row in rows]
        batch = PaddingCollator(self.tokenizer.pad_token_id)(framed)
        ids = batch["input_ids"]
        is_padding = ~batch["attention_mask"].bool()
        if self.probability is None:
            return batch | {"labels": ids.masked_fill(is_padding, IGNORED)}

        is_special = torch.isin(ids, torch.tensor(special))
        draws = torch.rand(ids.shape).masked_fill(is_padding | is_special, _NEVER_CHOSEN)
        # The lowest draw is always chosen, since with nothing masked the loss would be NaN.
        is_chosen = (draws < self.probability) | (draws == draws.min())
        inputs = torch.where(is_chosen, self._corrupted(ids), ids)
        return batch | {"input_ids": inputs, "labels": ids.masked_fill(~is_chosen, IGNORED)}

    def _special_ids(self) -> list[int]:
        """Return the id that goes before a text, and then any that go after it."""
        tokenizer = self.tokenizer
        special = tokenizer("")["input_ids"]
        if self.probability is not None:
            return special
        if special:
            return special[:1]
        if tokenizer.bos_token_id is None:
            return [tokenizer.eos_token_id]
        return [tokenizer.bos_token_id]

    def _corrupted(self, ids: Tensor) -> Tensor:
        """Return what each token becomes if it is chosen."""
        draws = torch.rand(ids.shape)
        random_ids = torch.randint_like(ids, len(self.tokenizer))
        unless_masked = torch.where(draws < _MASKED_OR_RANDOM_SHARE, random_ids, ids)
        return torch.where(draws < _MASKED_SHARE, self.tokenizer.mask_token_id, unless_masked)


def _objective(config: PreTrainedConfig) -> str | None:
    """Return the head that this model is pre-trained with, or None if it cannot be pre-trained here."""
    if config.is_encoder_decoder or has_pooling_layer(config):
        return None
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return _MASKED
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return _CAUSAL
    return None


def _segments(corpus: Corpus, length: int, config: PreTrainedConfig) -> TextSegments:
    """Return the texts in segments of at most `length` tokens, or of as many as the model has room for."""
    if hasattr(config, "max_position_embeddings"):
        length = min(length, config.max_position_embeddings - _RESERVED_POSITIONS)
    return TextSegments(corpus, max(length, 1))


class HubPretraining(Pretraining):
    """This stage pre-trains one of transformers' own models. The vocabulary of a saved one stays as it is."""

    options: MaskedOptions

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        objective = _objective(self.config)
        if objective is None:
            raise cannot_pretrain(request.source.name)
        if request.source.vectors is not None:
            raise InputError(SUBWORDS_TAKE_NO_VECTORS)
        self.head = objective

    def adds_words(self) -> bool:
        return self.builds_tokenizer()

    @reads("mlm_probability")
    def masks_tokens(self) -> bool:
        return self.head == _MASKED

    @classmethod
    def can_score(cls, config: PreTrainedConfig) -> bool:
        return head_of(config) == _objective(config)

    @classmethod
    def corpus_of(cls, texts: Iterable[str], tokenizer: TokenizersBackend) -> Corpus:
        def spans() -> Iterator[np.ndarray]:
            for batch in batched(filter(str.strip, texts), _TEXTS_AT_ONCE):
                rows = tokenizer(encodable(batch), add_special_tokens=False, verbose=False)["input_ids"]
                lines = ((*row, LINE_END) for row in rows if row)
                yield np.fromiter(chain.from_iterable(lines), np.int32)

        return Corpus(spans(), tokenizer.convert_ids_to_tokens(range(len(tokenizer))))

    @classmethod
    @torch.no_grad()
    def perplexity(cls, model: PreTrainedModel, tokenizer: TokenizersBackend, corpus: Corpus) -> float:
        """Return the perplexity, which for a masked model is that of a seeded 15% of the tokens."""
        is_masked = _objective(model.config) == _MASKED
        collator = _Collator(with_padding(tokenizer), MaskedOptions.mlm_probability if is_masked else None)
        first_target = 0 if is_masked else 1  # Nothing comes before a causal model's first token.
        batches = DataLoader(_segments(corpus, _SCORED_LENGTH, model.config), _SCORED_BATCH_SIZE, collate_fn=collator)
        model.eval()
        total_loss = 0.0
        total_targets = 0
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for batch in progress(batches, "Scoring", "batches"):
                n_targets = int((batch["labels"][:, first_target:] != IGNORED).sum())
                mean_loss = model(**{name: value.to(model.device) for name, value in batch.items()}).loss
                total_loss += float(mean_loss) * n_targets
                total_targets += n_targets
        return math.exp(total_loss / total_targets)

    def build(self, run: Run, source: ModelSource) -> Built:
        name, texts = self.raw_texts()
        set_seed(self.request.setup.seed)
        if source.is_new:
            first_texts = list(islice(texts, _TEXTS_FOR_VOCABULARY))
            texts = chain(first_texts, texts)
            model, tokenizer = new_bert(self, first_texts, self.head, {})
        else:
            model = self.load(source)
            tokenizer = with_padding(load_tokenizer(source.name, source.config))
        model.config.architectures = [type(model).__name__]
        corpus = self.corpus_for_training(texts, tokenizer)
        require_text(corpus, name)
        return Built(model, tokenizer, corpus, corpus_report(self.name, name, corpus))

    def observe(self, model: PreTrainedModel, corpus: Corpus) -> None:
        """Do nothing, since these models keep no counts."""

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        collator = _Collator(tokenizer, self.options.mlm_probability if self.masks_tokens() else None)
        segments = _segments(corpus, self.options.sequence_length, model.config)
        return new_trainer(model, arguments, collator, segments, None, tokenizer)
