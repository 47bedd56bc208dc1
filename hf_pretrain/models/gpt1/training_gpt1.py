"""GPT-1's presets and stages."""

from typing import TYPE_CHECKING

from torch.utils.data import DataLoader, default_collate
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend, TrainingArguments

from ..._progress import progress
from ...base.tokenization_base import TextTokenizer
from ...data.corpus import Corpus
from ...data.examples import Example
from ...data.vocabulary import start_from_vectors
from ...evaluation.perplexity import stream_perplexity
from ...evaluation.word_vectors import WordVectors
from ...runs.reports import Report
from ...runs.run import Run
from ...tasks.classification import Classification, TextLabels
from ...tasks.multiple_choice import MultipleChoice
from ...tasks.regression import Regression
from ...tasks.similarity import Similarity
from ...tasks.tagging import Tagging
from ...training.fine_tuning import FineTuning
from ...training.language_modeling import LanguageModeling, WithoutLogits, text_stream
from ...training.method import Converter, Method
from ...training.pretraining import Pretraining
from ...training.request import ModelSource, Outcome
from ...training.settings import POOLED_LINEAR_START, Preset, TaskPreset
from ...training.stage import new_trainer
from ..word2vec.training_word2vec import WORD2VEC
from .configuration_gpt1 import Gpt1Config
from .convert_gpt1 import convert, recognizes
from .tokenization_gpt1 import Gpt1Tokenizer

if TYPE_CHECKING:
    from transformers import Trainer


_EMBEDDING_SCALE = 0.1  # The standard deviation of word vectors that start the embedding matrix.
_TASKS = (Classification, Similarity, MultipleChoice, Tagging)
_TINY_TASK = {"residual_dropout": 0.0, "lm_loss_weight": 0.1, "learning_rate": 1e-2, "min_steps": 20}
_TINY = Preset(
    tasks=dict.fromkeys(_TASKS, TaskPreset(_TINY_TASK | {"tagger_hidden_size": 9})),
    model={
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 128,
        "initializer_range": 0.15,
        "min_count": 1,
    },
    pretraining={
        "sequence_length": 24,
        "per_device_train_batch_size": 4,
        "learning_rate": 1e-2,
        "warmup_steps": 0.1,
        "num_train_epochs": 3,
    },
)

_SMALL_TASK = TaskPreset(
    base={
        "softmax_samples": 1024,
        "residual_dropout": 0.1,
        "embedding_dropout": 0.1,
        "learning_rate": 5e-4,
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
        "num_train_epochs": 3,
        "min_steps": 60,
    },
    # Converted weights need a lower learning rate. GPT-2's last states have huge features, which dropout makes noise.
    from_large_model={"learning_rate": 1e-4, "per_device_train_batch_size": 16, "classifier_dropout": 0.0},
)
_CUED_POOLING = "last+mean"
_LARGE_LINEAR_START = POOLED_LINEAR_START | {
    "pool_embeddings": False,
    "classifier_pooling": _CUED_POOLING,
    "lm_loss_weight": 0.0,
    "learning_rate": 6e-5,
    "num_train_epochs": 3,
}
_SMALL_CLASSIFIER = _SMALL_TASK._replace(
    linear_start=POOLED_LINEAR_START | {"learning_rate": 5e-5}, large_linear_start=_LARGE_LINEAR_START
)
_LABELS_FOR_LAST_TOKEN = 500  # With fewer, a large model's head starts from a linear fit.
# The tagger's new BiLSTM needs a high learning rate, at which the decoder would make all its states alike.
_SMALL_TAGGER = TaskPreset(
    base={
        **_SMALL_TASK.base,
        "pool_all_layers": True,
        "learning_rate": 3e-3,
        "discriminative_factor": 2.6,
        "min_steps": 400,
    },
    from_large_model=_SMALL_TASK.from_large_model | {"pool_all_layers": False, "discriminative_factor": 1.0},
)
_SMALL = Preset(
    tasks={**dict.fromkeys(_TASKS, _SMALL_TASK), Classification: _SMALL_CLASSIFIER, Tagging: _SMALL_TAGGER},
    model={
        "hidden_size": 192,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "softmax_samples": 1024,
        "unigram_start": True,
        "attention_dropout": 0.0,
        "max_vocab_size": 8192,
        "min_count": 1,
    },
    # A few minutes of training underfit, so dropout only slows it.
    pretraining={
        "vector_epochs": 5,
        "residual_dropout": 0.0,
        "embedding_dropout": 0.0,
        "sequence_length": 256,
        "per_device_train_batch_size": 8,
        "learning_rate": 2e-3,
        "adam_beta2": 0.99,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
        "num_train_epochs": 1,
        "min_steps": 300,
    },
    continued={"learning_rate": 3e-4, "min_steps": 50},
    continued_large={"learning_rate": 5e-5, "softmax_samples": 4096, "residual_dropout": 0.1},
)

_PAPER_TASK = {"learning_rate": 6.25e-5, "warmup_steps": 0.002, "num_train_epochs": 3, "weight_decay": 0.01}
_PAPER = Preset(
    tasks=dict.fromkeys(_TASKS, TaskPreset(_PAPER_TASK)),
    model={"max_vocab_size": 40478, "min_count": 1},
    pretraining={
        "sequence_length": 512,
        "per_device_train_batch_size": 64,
        "learning_rate": 2.5e-4,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 2000,
        "weight_decay": 0.01,
        "num_train_epochs": 100,
    },
)


class PackedPretraining(LanguageModeling):
    """This stage reads the texts end to end, cut into windows that are shuffled."""

    head = "ForCausalLM"

    def adds_words(self) -> bool:
        return self.builds_tokenizer()  # A saved tokenizer spells new words with the merges that it has.

    def make_trainer(
        self, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus, arguments: TrainingArguments
    ) -> "Trainer":
        length = min(self.options.sequence_length, model.config.max_position_embeddings)
        windows = text_stream(model, corpus, rows=1, length=length)
        return new_trainer(model, arguments, WithoutLogits(default_collate), windows, None, tokenizer)

    def start_from_own_vectors(self, model: PreTrainedModel, tokenizer: TextTokenizer, vectors: WordVectors) -> None:
        # These vectors are of the model's own subwords. The softmax shares them, so they must be small.
        # What they have in common would grow from layer to layer, until every token had the same state.
        centred = vectors.vectors - vectors.vectors.mean(0)
        scaled = centred * _EMBEDDING_SCALE / centred.std()
        start_from_vectors(model, tokenizer, vectors.words, scaled)

    @classmethod
    def perplexity(cls, model: PreTrainedModel, tokenizer: TextTokenizer, corpus: Corpus) -> float:
        length = min(model.config.max_position_embeddings, len(corpus))
        windows = DataLoader(text_stream(model, corpus, rows=1, length=length))
        return stream_perplexity(model, progress(windows, "Scoring", "batches"), carry=False)


class GptFineTuning(FineTuning):
    """This stage also gives converted weights a linear start, if the labels are very few and are of single texts."""

    _cue: str | None = None

    def suits_linear_start(self) -> bool:
        if not self.request.source.is_large:
            return super().suits_linear_start()
        examples = self.request.labelled.examples
        return len(examples) < _LABELS_FOR_LAST_TOKEN and not any("text_pair" in example for example in examples)

    def has_linear_start(self, config: PreTrainedConfig) -> bool:
        return config.pool_embeddings or config.classifier_pooling == _CUED_POOLING

    def start_head(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        # A model that was fine-tuned before has learnt its task tokens.
        has_new_task_tokens = self.request.source.is_large and self.saved_task is None
        if has_new_task_tokens and self.probes() and model.config.classifier_pooling == _CUED_POOLING:
            from .cues_gpt1 import start_from_cue  # scikit-learn is slow to import.

            self._cue = start_from_cue(model, tokenizer, rows)
        super().start_head(model, tokenizer, rows)

    def run(self, run: Run, source: ModelSource) -> Outcome:
        outcome = super().run(run, source)
        if self._cue is None:
            return outcome
        start = f"a linear fit, on the state of a last token that starts as the word {self._cue!r}"
        return outcome.after(Report(settings={"the head starts from": start}))


GPT = Method(
    "gpt",
    "Radford et al. 2018, Improving Language Understanding by Generative Pre-Training",
    Gpt1Config,
    Gpt1Tokenizer,
    {"tiny": _TINY, "small": _SMALL, "paper": _PAPER},
    PackedPretraining,
    GptFineTuning,
    field_readers={
        Pretraining: ("softmax_samples", "unigram_start"),
        TextLabels: ("softmax_samples", "lm_loss_weight", "symmetric"),
        Similarity: ("score_*",),
        Regression: ("score_*",),
        MultipleChoice: ("softmax_samples", "lm_loss_weight", "classifier_dropout"),
    },
    vector_method=WORD2VEC,
    title="GPT-1",
    lora_targets=("attention.input",),
    converter=Converter(recognizes, convert),
)
METHODS = [GPT]
