"""Pre-training for transformers' own models: masked language modelling, or causal for those that decode."""

import logging
import math
from collections import Counter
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
from ...hub.loading import head_of, load_config, load_tokenizer, load_weights
from ...hub.registration import model_classes
from ...runs.run import Run
from ...training.building import with_padding
from ...training.pretraining import Pretraining
from ...training.request import Request, Start, Trained
from ...training.settings import Options
from ...training.stage import VOCABULARY_OPTIONS, Stage, new_trainer
from .pooling_pretrained import has_pooling_layer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_MASKED, _CAUSAL = "ForMaskedLM", "ForCausalLM"
_TEXTS_FOR_VOCABULARY = 100_000


@dataclass(frozen=True)
class MaskedOptions(Options):
    sequence_length: PositiveInt = 128
    mlm_probability: Annotated[float, Field(gt=0, le=1)] = 0.15


def new_bert(stage: Stage, texts: Iterable[str], head: str, fields: dict[str, object]) -> Trained:
    """With every character, the commonest endings and the commonest words, since WordPiece's trainer never repeats."""
    options, is_lowercase = stage.options, stage.options.lowercase is not False
    settings = {"do_lower_case": is_lowercase, "strip_accents": False}
    settings["tokenize_chinese_chars"] = options.split_chinese is not False
    empty = transformers.BertTokenizer(**settings)
    normalize, split = empty.backend_tokenizer.normalizer.normalize_str, empty.backend_tokenizer.pre_tokenizer
    counts = Counter[str]()
    for chunk, count in Counter(chunk for text in texts for chunk in text.split()).items():
        for word, _ in split.pre_tokenize_str(normalize(encodable(chunk))):
            counts[word] += count
    most, letters = options.max_vocab_size or 30_000, sorted(set("".join(counts)))
    endings = Counter(word[-size:] for word in counts for size in (2, 3, 4) if len(word) > size + 2)
    pieces = [*letters, *(ending for ending, count in endings.most_common(most // 10) if count > 2)]
    words = [word for word, count in counts.most_common(most) if count >= options.min_count]
    tokens = dict.fromkeys(
        [
            *sorted(empty.get_vocab(), key=empty.convert_tokens_to_ids),
            *letters,
            *words,
            *(f"##{piece}" for piece in pieces),
        ]
    )
    config = stage.settings.apply_to(transformers.BertConfig(vocab_size=len(tokens)))
    config.update(fields)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.BertTokenizer(vocabulary, model_max_length=config.max_position_embeddings, **settings)
    return Trained(model_classes(config)[head].from_config(config), tokenizer)


@dataclass
class _Collator:
    """Adds the special tokens and the labels. `probability` is None for a causal model."""

    tokenizer: TokenizersBackend
    probability: float | None

    def __call__(self, rows: list[Example]) -> dict[str, Tensor]:
        tokenizer, special = self.tokenizer, self.tokenizer("")["input_ids"]
        if self.probability is None:
            special = special[:1] or [
                tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
            ]
        batch = PaddingCollator(tokenizer.pad_token_id)(
            [{"input_ids": special[:1] + row["input_ids"] + special[1:]} for row in rows]
        )
        ids, mask = batch["input_ids"], batch["attention_mask"].bool()
        if self.probability is None:
            return batch | {"labels": ids.masked_fill(~mask, IGNORED)}
        draws = torch.rand(ids.shape).masked_fill(~mask | torch.isin(ids, torch.tensor(special)), 2)
        # With nothing masked, the loss would be NaN.
        chosen, kind = (draws < self.probability) | (draws == draws.min()), torch.rand(ids.shape)
        hidden = torch.where(
            kind < 0.8, tokenizer.mask_token_id, torch.where(kind < 0.9, torch.randint_like(ids, len(tokenizer)), ids)
        )
        return batch | {"input_ids": torch.where(chosen, hidden, ids), "labels": ids.masked_fill(~chosen, IGNORED)}


def _objective(config: PreTrainedConfig) -> str | None:
    is_decoder = getattr(config, "is_decoder", False)
    if config.is_encoder_decoder or has_pooling_layer(config):
        return None
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder:
        return _MASKED
    return _CAUSAL if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING else None


def _segments(corpus: Corpus, length: int, config: PreTrainedConfig) -> TextSegments:
    # Two special tokens, and RoBERTa's two unused positions.
    return TextSegments(corpus, max(min(length, getattr(config, "max_position_embeddings", length + 4) - 4), 1))


class HubPretraining(Pretraining):
    """The vocabulary of a saved model stays as it is."""

    options: MaskedOptions

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        if (objective := _objective(self.config)) is None:
            raise InputError(f"{request.start.name} can be fine-tuned or self-trained here, but not pre-trained.")
        if request.vectors is not None:
            raise InputError(
                "This model uses subword tokens, so word vectors cannot initialise its embedding matrix. "
                "Leave out --vectors."
            )
        self.head = objective

    def unread(self) -> set[str]:
        unread = {*VOCABULARY_OPTIONS} if not self.request.start.is_new else set()
        return super().unread() | unread | ({"mlm_probability"} if self.head == _CAUSAL else set())

    @classmethod
    def can_score(cls, config: PreTrainedConfig) -> bool:
        return head_of(config) == _objective(config)

    @classmethod
    def corpus_of(cls, texts: Iterable[str], tokenizer: TokenizersBackend) -> Corpus:
        def spans() -> Iterator[np.ndarray]:
            for batch in batched(filter(str.strip, texts), 1024):
                rows = tokenizer(encodable(batch), add_special_tokens=False, verbose=False)["input_ids"]
                yield np.fromiter(chain.from_iterable((*row, LINE_END) for row in rows if row), np.int32)

        return Corpus(spans(), tokenizer.convert_ids_to_tokens(range(len(tokenizer))))

    @classmethod
    @torch.no_grad()
    def perplexity(cls, model: PreTrainedModel, tokenizer: TokenizersBackend, corpus: Corpus) -> float:
        """For a masked model, of a seeded 15% of the tokens."""
        is_masked, total, count = _objective(model.config) == _MASKED, 0.0, 0
        collator = _Collator(with_padding(tokenizer), MaskedOptions.mlm_probability if is_masked else None)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for batch in progress(
                DataLoader(_segments(corpus, 128, model.config), 8, collate_fn=collator), "Scoring", "batches"
            ):
                scored = int((batch["labels"][:, int(not is_masked) :] != IGNORED).sum())
                loss = model.eval()(**{name: value.to(model.device) for name, value in batch.items()}).loss
                total, count = total + float(loss) * scored, count + scored
        return math.exp(total / count)

    def run(self, run: Run, start: Start) -> Trained:
        source, texts = self.raw_texts()
        set_seed(self.request.seed)
        if start.is_new:
            sample = list(islice(texts, _TEXTS_FOR_VOCABULARY))
            (model, tokenizer), texts = new_bert(self, sample, self.head, {}), chain(sample, texts)
        else:
            if head_of(start.config) != self.head:
                logger.warning(f"{start.name} has no pre-training head, so the output weights are newly initialised.")
            model = load_weights(start.name, self.settings.apply_to(load_config(start.name)), self.head, new_head=True)
            tokenizer = with_padding(load_tokenizer(start.name, start.config))
        if not (corpus := self.corpus_of(progress(texts, "Reading", "texts"), tokenizer)).tokens:
            raise InputError(
                f"{source}: there is no text to train on. Check the file, and its column with --text-column."
            )
        run.facts.data.append((self.name, source, f"{corpus.lines:,} texts, {corpus.tokens:,} tokens"))
        model.config.architectures = [type(model).__name__]
        self.train(run, model, tokenizer, corpus)
        return Trained(model, tokenizer)

    def observe(self, model: PreTrainedModel, corpus: Corpus) -> None:
        """These models keep no counts."""

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        collator = _Collator(tokenizer, self.options.mlm_probability if self.head == _MASKED else None)
        segments = _segments(corpus, self.options.sequence_length, model.config)
        return new_trainer(model, arguments, collator, segments, None, tokenizer)
