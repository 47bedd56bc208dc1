"""Settings that every model has: its format, its vocabulary and its task heads."""

from typing import Any

from transformers import PreTrainedConfig

from ..layers.pooling import POOLINGS

FORMAT_VERSION = 1
_FEWEST_CHARACTERS = 3  # One byte, between the marks of a word's start and end.


class EncoderConfig(PreTrainedConfig):
    """The fields that every model's config has.

    Attributes:
        format_version: The checkpoint format. A newer one than this code knows is refused.
        method: The name of the method that the commands trained it with, if they did.
        classifier_pooling: Any of `last`, `max` and `mean`, joined by `+`.
        pool_all_layers: Give the task heads every layer, embeddings included, instead of the top one.
        distinct_words: The mean of the embeddings takes each known word of a text once, however often it occurs.
        classifier_norm: `none`, `batch` (BatchNorm before each linear layer), `standardize` (fixed statistics) or
            `cosine` (the words' states, and then their centred mean, have length 1).
        classifier_hidden_size: Width of the classifier's ReLU layer; 0 makes the classifier linear.
        classifier_dropout: Dropout on the pooled features.
        classifier_hidden_dropout: Dropout after the ReLU layer.
        classifier_l2: The training loss gains half this times the squared norm of the last linear layer.
        classifier_min_labels: With several labels for a text, `predict` gives this many even if none is likely.
        classifier_threshold: With several labels for a text, the probability from which `predict` gives one.
        pool_embeddings: A linear layer on the mean of the text's word vectors adds to the classifier's logits.
        tagger_hidden_size: Cells per direction in the tagger's BiLSTM; 0 makes the tagger linear.
        tagger_dropout: Dropout on the inputs and outputs of that BiLSTM.
        tagger_crf: The tagger ends in a conditional random field, which scores whole sequences of tags.
        tagger_miss_cost: In training, the CRF must beat a wrong `O` by this much more, which raises recall.
        tagger_spelling_size: Width of a vector for each word's case, shape and affixes, beside the encoder's states.
        tagger_window: The tagger also reads the states of this many words on each side.
        tag_constraints: Even without a CRF, decoding gives only well-formed spans.
        tag_feature_count: The CRF's sparse features: words, shapes and affixes in a window. Training sets it.
        head_labels: The names that a tagger's head was built for, if its labels were renamed afterwards.
        tag_scheme: The scheme of the training data's spans, which `predict` writes. The labels are always BIO.
        tag_column: The CoNLL-U column that the tags came from, and that `predict` fills.
        tag_from_spans: The tags came from spans of characters, so `predict` splits raw text as those texts were split.
        input_columns: The training data's `text`, `pair` and `label` columns, which the commands then look for.
        vocab_size: The number of rows in the embedding matrix.
        hidden_size: The width of the encoder's top layer.
        pad_token_id: The id of the padding token.
        unk_token_id: The id of the unknown token, if there is one.
        bos_token_id: The id of the token that starts a text, if there is one.
        eos_token_id: The id of the token that ends a text, if there is one.
        tie_word_embeddings: Whether a language model's output layer shares the embedding matrix.
    """

    format_version: int = FORMAT_VERSION
    method: str | None = None
    vocab_size: int = 30000
    hidden_size: int = 100
    pad_token_id: int | None = 0
    unk_token_id: int | None = 1
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    tie_word_embeddings: bool = False

    classifier_pooling: str = "mean"
    pool_all_layers: bool = False
    distinct_words: bool = False
    classifier_norm: str = "none"
    classifier_hidden_size: int = 0
    classifier_dropout: float = 0.0
    classifier_hidden_dropout: float = 0.0
    classifier_l2: float = 0.0
    classifier_min_labels: int = 0
    classifier_threshold: float = 0.5
    pool_embeddings: bool = False
    tagger_hidden_size: int = 128
    tagger_dropout: float = 0.3
    tagger_crf: bool = False
    tagger_miss_cost: float = 0.0
    tagger_spelling_size: int = 0
    tagger_window: int = 0
    tag_constraints: bool = False
    tag_feature_count: int = 0
    head_labels: list[str] | None = None
    tag_scheme: str | None = None
    tag_column: str | None = None
    tag_from_spans: bool = False
    input_columns: dict[str, list[str]] | None = None

    # Which field sets the width of the embedding matrix.
    embedding_size_field = "hidden_size"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check()

    @property
    def layer_sizes(self) -> list[int]:
        """Return the width of each of the encoder's `hidden_states`, embeddings first."""
        return [self.hidden_size]

    @property
    def task_size(self) -> int:
        """Return the width of what the task heads get for each word."""
        if self.pool_all_layers:
            return sum(self.layer_sizes)
        return self.layer_sizes[-1]

    @property
    def tags_words(self) -> bool:
        """Return whether a tagger pools each word's tokens and decodes jointly, and does not label each token alone."""
        return bool(self.tagger_crf or self.tag_constraints or self.tagger_spelling_size or self.tagger_window)

    @property
    def label_names(self) -> list[str]:
        return [self.id2label[index] for index in range(self.num_labels)]

    @property
    def head_label_names(self) -> list[str]:
        """Return the labels that a tagger's head was built for. Its shape and its constraints follow from these."""
        if self.head_labels and len(self.head_labels) == self.num_labels:
            return self.head_labels
        return self.label_names

    @property
    def is_regression(self) -> bool:
        if self.problem_type is None:
            return self.num_labels == 1
        return self.problem_type == "regression"

    @property
    def is_multi_label(self) -> bool:
        return self.problem_type == "multi_label_classification"

    @property
    def token_count(self) -> int:
        """Return the number of tokens that the model has embeddings for."""
        return self.vocab_size

    @property
    def reads_backward(self) -> bool:
        return False

    def check(self) -> None:
        """Raise `ValueError` for a setting that cannot work."""
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format_version {self.format_version}, and this hf_pretrain reads up to "
                f"{FORMAT_VERSION}. Upgrade hf_pretrain."
            )
        if any(pooling not in POOLINGS for pooling in self.classifier_pooling.split("+")):
            raise ValueError(f"classifier_pooling is {self.classifier_pooling!r}; join any of {POOLINGS} with '+'.")
        self._check_choice("classifier_norm", "none", "batch", "standardize", "cosine")
        self._check_at_least(1, "vocab_size", "hidden_size")
        self._check_at_least(0, "classifier_hidden_size", "tagger_hidden_size", "classifier_l2")
        self._check_at_least(0, "tagger_miss_cost", "tagger_spelling_size", "tagger_window")
        for name, value in vars(self).items():
            if name.endswith("_dropout") and not 0 <= value < 1:
                raise ValueError(f"{name} is {value!r}; a dropout must be at least 0 and below 1.")

    def _check_choice(self, name: str, *choices: str) -> None:
        value = getattr(self, name)
        if value not in choices:
            raise ValueError(f"{name} is {value!r}; choose from: {', '.join(choices)}.")

    def _check_filters(self) -> None:
        """Check the `filters` and `max_characters` of a config that has a character CNN."""
        if not self.filters or any(len(pair) != 2 or min(pair) < 1 for pair in self.filters):
            raise ValueError(f"filters is {self.filters}; give positive [width, count] pairs.")
        widest_filter = max(width for width, _ in self.filters)
        self._check_at_least(max(_FEWEST_CHARACTERS, widest_filter), "max_characters")

    def _check_at_least(self, least: int, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value < least:
                raise ValueError(f"{name} is {value!r}; it must be at least {least}.")


class VectorConfig(EncoderConfig):
    """The config of a model that is only an embedding matrix.

    Attributes:
        min_count: Rarer words are left out of the vocabulary.
        ngram_count: The words and word pairs for which a classifier has weights of its own. Training sets it.
    """

    min_count: int = 5
    ngram_count: int = 0
    distinct_words: bool = True
    classifier_norm: str = "standardize"

    def check(self) -> None:
        super().check()
        self._check_at_least(1, "min_count")


class RecurrentConfig(EncoderConfig):
    """The config of a stack of LSTMs.

    peft sizes a prompt by a Transformer's fields in `to_dict`, so a `text_config` there stands in for them.
    """

    def __post_init__(self, **kwargs: Any) -> None:
        kwargs.pop("text_config", None)
        super().__post_init__(**kwargs)

    def to_dict(self) -> dict[str, Any]:
        sizes = {"hidden_size": self.layer_sizes[0], "num_layers": len(self.layer_sizes) - 1, "num_attention_heads": 1}
        return super().to_dict() | {"text_config": sizes}

    def to_diff_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_diff_dict().items() if name != "text_config"}
