"""What the models that are only an embedding matrix share."""

from typing import Any

import torch
from torch import Tensor

from ..layers.ngrams import NgramScores, ngram_keys
from ..layers.normalization import Standardize
from ..layers.softmax import inclusion_probabilities, zipf_shares
from .arguments import require_ids
from .heads import EncoderOutput, SequenceClassification

# A new head's features have this standard deviation, so that Trainer's default learning rate moves it in a few epochs.
_FEATURE_SCALE, _TYPICAL_WORDS = 30.0, 60


class VectorClassification(SequenceClassification):
    """A classifier on the mean vector of a text's distinct known words, and on its words and word pairs."""

    @classmethod
    def from_pretrained(cls, *args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
        model, report = super().from_pretrained(*args, output_loading_info=True, **kwargs)
        config, is_resized = (
            model.config,
            any(key == "classifier.output.weight" for key, *_ in report["mismatched_keys"]),
        )
        if is_resized and config.classifier_norm == "cosine" and "classifier_norm" not in kwargs:
            # That norm suits only the linear fit that it came with.
            config.classifier_norm = "standardize"
            model.classifier.norm = Standardize(len(model.classifier.norm.mean)).to(model.device, model.dtype)
        is_plain = config.classifier_norm == "standardize" and config.classifier_pooling == "mean"
        if is_plain and (is_resized or "classifier.norm.mean" in report["missing_keys"]):
            model.start_head()
        return (model, report) if output_loading_info else model

    @torch.no_grad()
    def start_head(self) -> None:
        """Standardises the mean vector, as of a text whose words follow Zipf's law, and starts the logits near zero.

        Statistics from the first batches would make training depend on how a step is split into them.
        """
        vectors = self.model.embeddings.weight.float()
        vectors = vectors[vectors.any(1)]  # Without the special tokens.
        if len(vectors) < 2:
            return
        chances = inclusion_probabilities(zipf_shares(len(vectors), vectors.device), _TYPICAL_WORDS)
        mean, norm = chances @ vectors / chances.sum(), self.classifier.norm
        deviation = (chances @ (vectors - mean).square()).sqrt() / chances.sum()
        norm.mean.copy_(mean)
        norm.scale.copy_(deviation.clamp(min=0.05 * float(deviation.mean()) + 1e-6) / _FEATURE_SCALE)
        self.classifier.output.weight.mul_(1e-4)

    def build_task_layers(self) -> None:
        if self.config.ngram_count:
            self.ngrams = NgramScores(self.config.ngram_count, self.config.num_labels)

    def classify(self, encoded: EncoderOutput, tokens: Tensor, mask: Tensor) -> Tensor:
        logits = super().classify(encoded, tokens, mask)
        if not self.config.ngram_count:
            return logits
        return logits + self.ngrams(
            ngram_keys(require_ids(tokens, "The table of n-grams"), mask, self.config.unk_token_id)
        )
