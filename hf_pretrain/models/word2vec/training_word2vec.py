"""Word2vec's presets, options and pre-training stage."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from transformers import PreTrainedConfig, PreTrainedModel, TrainingArguments

from ...base.tokenization_base import TextTokenizer
from ...data.corpus import Corpus
from ...data.vocabulary import subword_vectors
from ...errors import InputError
from ...tasks.classification import Classification
from ...tasks.tagging import Tagging
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining, ScannedText
from ...training.readers import reads
from ...training.request import ModelSource, Request
from ...training.settings import Preset, Size, Values
from ...training.word_vectors import (
    CLASSIFIER,
    TAGGER,
    TINY_TASKS,
    VectorFineTuning,
    VectorPretraining,
    VectorTrainingOptions,
)
from .configuration_word2vec import Word2VecConfig
from .convert_word2vec import EXPORTS, convert, recognizes
from .phrases_word2vec import learn_phrases
from .tokenization_word2vec import Word2VecTokenizer

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)


_LEARNING_RATES = {"cbow": 0.05, "skip-gram": 0.025}
_FASTTEXTS_LEARNING_RATE = 0.05
_SUBWORD_FIELDS = ("subwords", "min_subword_length", "max_subword_length", "subword_buckets")
_PRETRAINING: Values = {"per_device_train_batch_size": 32}
_PRESETS: dict[Size, Preset] = {
    "tiny": Preset(
        TINY_TASKS,
        model={
            "architecture": "skip-gram",
            "hidden_size": 12,
            "min_count": 1,
            "subsample": 0.0,
            "tagger_hidden_size": 10,
        },
        pretraining=_PRETRAINING,
    ),
    # A wide window favours topic and sentiment, which a classifier needs; a narrow one, syntax.
    "small": Preset(
        {
            Classification: CLASSIFIER._replace(pretraining={"window": 30}),
            Tagging: TAGGER._replace(
                pretraining={"window": 2}, before_linear_start={"window": 3, "subsample": 1e-3, "small_text": True}
            ),
        },
        model={"architecture": "skip-gram", "window": 10, "subsample": 1e-4},
        pretraining=_PRETRAINING | {"num_train_epochs": 10},
    ),
    "paper": Preset(
        {Classification: CLASSIFIER._replace(before_linear_start={}), Tagging: TAGGER},
        model={
            "architecture": "skip-gram",
            "hidden_size": 300,
            "negatives": 15,
            "share_negatives": False,
            "subsample": 1e-5,
            "subsample_formula": "paper",
        },
        pretraining=_PRETRAINING | {"num_train_epochs": 5, "phrases": [200, 100]},
    ),
}


@dataclass(frozen=True)
class Word2VecOptions(VectorTrainingOptions):
    phrases: Sequence[float] = ()
    engine: Literal["kernel", "torch"] = "kernel"


def _refuse_other_subwords(source: ModelSource, config: PreTrainedConfig) -> None:
    """Refuse settings that would change the subwords of a model that has been trained."""
    if source.is_new:
        return
    for name in _SUBWORD_FIELDS:
        if getattr(config, name) != getattr(source.config, name):
            raise InputError(f"{name} cannot change in a saved model. Leave it out, or start from `word2vec`.")


class Word2VecPretraining(VectorPretraining):
    """This stage trains CBOW or skip-gram, after joining any phrases."""

    options: Word2VecOptions

    def __init__(self, request: Request, time_share: float = 1.0) -> None:
        super().__init__(request, time_share)
        _refuse_other_subwords(request.source, self.config)

    @reads("min_subword_length", "max_subword_length", "subword_buckets")
    def has_subwords(self) -> bool:
        return self.config.subwords

    def _continued(
        self, source: ModelSource, old_tokenizer: TextTokenizer, tokenizer: TextTokenizer
    ) -> PreTrainedModel:
        """Return the saved model, in which new words start at the vectors that their subwords gave them."""
        model = super()._continued(source, old_tokenizer, tokenizer)
        n_old = len(old_tokenizer)
        if self.has_subwords() and len(tokenizer) > n_old:
            new_words = tokenizer.words[n_old:]
            model.get_input_embeddings().weight.data[n_old:] = subword_vectors(model, tokenizer, new_words)
        return model

    def default_arguments(self) -> Values:
        learning_rate = _FASTTEXTS_LEARNING_RATE if self.has_subwords() else _LEARNING_RATES[self.config.architecture]
        return super().default_arguments() | {"learning_rate": learning_rate}

    def scan(self, texts: Iterable[str], tokenizer: TextTokenizer) -> ScannedText:
        scanned = super().scan(texts, tokenizer)
        if not self.options.phrases or not scanned.corpus.tokens:
            return scanned
        has_spaces = not scanned.tokenizer.has_learnt_words
        corpus, passes = learn_phrases(scanned.corpus, self.options.phrases, scanned.min_count, has_spaces)
        logger.info(f"Learnt {sum(map(len, passes)):,} phrases.")
        return scanned._replace(corpus=corpus, tokenizer=scanned.tokenizer.with_phrases(passes))

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        from .trainer_word2vec import Word2VecTrainer  # Only this stage waits for numba.

        self.fit_epochs_to(corpus, arguments)
        return Word2VecTrainer(
            model,
            arguments,
            corpus,
            threads=self.options.threads,
            engine=self.options.engine,
            reuse_negatives=self.request.setup.rules.reuses_negatives,
            processing_class=tokenizer,
        )


class Word2VecFineTuning(VectorFineTuning):
    """This stage keeps any subwords that the model has. A new model gets none, since no task trains them."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        _refuse_other_subwords(request.source, self.config)
        fields = {name: value for name, value in self.settings.config.items() if name not in _SUBWORD_FIELDS}
        self.settings = replace(self.settings, config=fields)
        self.fixed_fields |= {"subwords"}


WORD2VEC = Method(
    "word2vec",
    "Mikolov et al. 2013, https://arxiv.org/abs/1310.4546",
    Word2VecConfig,
    Word2VecTokenizer,
    _PRESETS,
    Word2VecPretraining,
    Word2VecFineTuning,
    field_readers={
        Pretraining: (
            "architecture",
            "objective",
            "*window",
            "*negatives",
            "noise_exponent",
            "subsample*",
            "*_subword_length",
            "subword_buckets",
        ),
        Classification: ("ngram_count",),
    },
    converter=Converter(recognizes, convert, EXPORTS, cuts_vocabulary=True),
    characters_per_second=math.inf,
    most_epochs=50,
    title="Word2vec",
    lora_targets=("embeddings",),
    trainer_arguments={"learning_rate": 1e-4, "num_train_epochs": 10, "per_device_train_batch_size": 16},
)
METHODS = [WORD2VEC]
