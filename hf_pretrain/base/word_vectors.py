"""What the models that are only an embedding matrix share."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput

from ..layers.ngrams import PAIR_SHIFT, TEXT_START, NgramScores, ngram_keys
from ..layers.normalization import Standardize
from ..layers.recurrent import Recomputed
from ..layers.softmax import inclusion_probabilities, zipf_shares
from .arguments import embedded, given_tokens, model_forward, require_ids
from .configuration_base import VectorConfig
from .heads import EncoderOutput, SequenceClassification
from .modeling_base import EncoderPreTrainedModel

# A new head's features have this standard deviation, so that Trainer's default learning rate moves it in a few epochs.
_FEATURE_SCALE = 30.0
_TYPICAL_WORDS = 60  # The length of the text that a new head's statistics are worked out for.
# A feature's deviation counts as at least this share of the mean deviation, plus a little in case that is zero.
_LEAST_DEVIATION_SHARE = 0.05
_LEAST_DEVIATION = 1e-6
_NEW_HEAD_SHRINKAGE = 1e-4  # A new head's weights are multiplied by this, so that its logits start near zero.
_WORDS_AT_ONCE = 100_000


class VectorPreTrainedModel(EncoderPreTrainedModel):
    """The base of the models on word vectors. A pre-training head keeps its own weights in `output`."""

    _keys_to_ignore_on_load_unexpected = [r"^output\.", r"^ngrams\."]
    new_words_start_at_mean = False

    def init_vectors(self, weight: Tensor) -> None:
        """Fill `weight` with small uniform values, as word2vec's authors do, and its special rows with zeros."""
        bound = 0.5 / weight.shape[1]
        matrix = torch.empty_like(weight).uniform_(-bound, bound)
        # Training never moves these rows, and at zero they add nothing to a mean.
        for special_id in (self.config.pad_token_id, self.config.unk_token_id):
            if special_id is not None:
                matrix[special_id] = 0
        init.copy_(weight, matrix)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            self.init_vectors(module.weight)
        elif isinstance(module, NgramScores):
            for tensor in (module.keys, module.idf, module.weight):
                init.zeros_(tensor)
        else:
            super()._init_weights(module)


class VectorEncoder(VectorPreTrainedModel):
    """An encoder that only looks up each word's vector."""

    def __init__(self, config: VectorConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.recomputed = Recomputed()  # For gradient checkpointing to switch on; a look-up has nothing to recompute.
        self.post_init()

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        """Return `last_hidden_state` (batch, words, hidden_size) for `input_ids` (batch, words)."""
        vectors = embedded(given_tokens(input_ids, inputs_embeds), self.embeddings)
        return BaseModelOutput(last_hidden_state=vectors, hidden_states=(vectors,) if output_hidden_states else None)


class VectorClassification(VectorPreTrainedModel, SequenceClassification):
    """A classifier on the mean vector of a text's distinct known words, and on its words and word pairs."""

    @classmethod
    def from_pretrained(cls, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        """Load a model, and give it a good start if its head is new or has another number of labels."""
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        config = model.config
        is_resized = any(key == "classifier.output.weight" for key, *_ in report["mismatched_keys"])
        is_new = "classifier.norm.mean" in report["missing_keys"]
        if is_resized and config.classifier_norm == "cosine" and "classifier_norm" not in kwargs:
            # That norm suits only the linear fit that it came with.
            config.classifier_norm = "standardize"
            model.classifier.norm = Standardize(len(model.classifier.norm.mean)).to(model.device, model.dtype)
        is_plain = config.classifier_norm == "standardize" and config.classifier_pooling == "mean"
        if is_plain and (is_resized or is_new):
            model.start_head()
        if output_loading_info:
            return model, report
        return model

    @torch.no_grad()
    def start_head(self) -> None:
        """Standardise the mean vector, as of a text whose words follow Zipf's law, and start the logits near zero.

        Statistics from the first batches would make training depend on how a step is split into them.
        """
        vectors = self.model.embeddings.weight.float()
        vectors = vectors[vectors.any(1)]  # Without the special tokens.
        if len(vectors) < 2:
            return
        probabilities = inclusion_probabilities(zipf_shares(len(vectors), vectors.device), _TYPICAL_WORDS)
        mean = probabilities @ vectors / probabilities.sum()
        deviation = (probabilities @ (vectors - mean).square()).sqrt() / probabilities.sum()
        least_deviation = _LEAST_DEVIATION_SHARE * float(deviation.mean()) + _LEAST_DEVIATION
        self.classifier.norm.mean.copy_(mean)
        self.classifier.norm.scale.copy_(deviation.clamp(min=least_deviation) / _FEATURE_SCALE)
        self.classifier.output.weight.mul_(_NEW_HEAD_SHRINKAGE)

    def build_task_layers(self) -> None:
        if self.config.ngram_count:
            self.ngrams = NgramScores(self.config.ngram_count, self.config.num_labels)

    @property
    def reads_distinct_words(self) -> bool:
        """Return whether the pooled vector depends only on which ids a text has."""
        config = self.config
        if self.extra_inputs:
            return False
        return config.classifier_pooling == "mean" and config.distinct_words and not config.pool_embeddings

    def classify_long(self, input_ids: Tensor) -> Tensor:
        """Return the logits (1, labels) of one long text (1, words), with one vector for each distinct word."""
        words = input_ids.unique()[None]
        is_word = torch.ones_like(words, dtype=torch.bool)
        logits = super().classify(self.read(words, is_word), words, is_word)
        if not self.config.ngram_count:
            return logits
        known_keys = []
        for start in range(0, input_ids.shape[1], _WORDS_AT_ONCE):
            part = input_ids[:, start : start + _WORDS_AT_ONCE + 1]  # The last word also begins the next part.
            keys = ngram_keys(part, torch.ones_like(part, dtype=torch.bool), self.config.unk_token_id)
            if start > 0:
                keys = keys[keys >> PAIR_SHIFT != TEXT_START]  # Only the first part has the text's start.
            known_keys.append(keys[torch.isin(keys, self.ngrams.keys)])
        return logits + self.ngrams(torch.cat(known_keys).unique()[None])

    def classify(self, encoded: EncoderOutput, tokens: Tensor, mask: Tensor) -> Tensor:
        logits = super().classify(encoded, tokens, mask)
        if not self.config.ngram_count:
            return logits
        input_ids = require_ids(tokens, "A classifier with n-grams")
        return logits + self.ngrams(ngram_keys(input_ids, mask, self.config.unk_token_id))
