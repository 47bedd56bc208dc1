"""GloVe: Pennington et al. 2014, https://aclanthology.org/D14-1162.

X_ij gains 1 / distance whenever the words i and j share a window. With word vectors w and context vectors u,

    L = sum over X_ij > 0 of min(1, (X_ij / x_max)^alpha) * (w_i . u_j + b_i + c_j - ln X_ij)^2 / 2

The authors give out w + u. That sum is the embedding matrix here, so every head reads it as it is, and w is what
remains of it without u.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.utils import ModelOutput

from ...base.arguments import check_own_labels, model_forward
from ...base.heads import TokenClassification
from ...base.modeling_base import real_tokens
from ...base.word_vectors import VectorClassification, VectorEncoder, VectorPreTrainedModel
from .configuration_glove import GloveConfig


@dataclass
class GlovePreTrainingOutput(ModelOutput):
    """`loss` is the mean over the cells of X."""

    loss: Tensor | None = None


class ContextVectors(nn.Module):
    """The matrix u, the `biases` b and c side by side, and the counts of the words that it was trained on."""

    counts: Tensor

    def __init__(self, config: GloveConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.vocab_size, config.hidden_size))
        self.biases = nn.Parameter(torch.empty(config.vocab_size, 2))
        self.register_buffer("counts", torch.zeros(config.vocab_size, dtype=torch.long))


class GlovePreTrainedModel(VectorPreTrainedModel):
    config: GloveConfig

    def build_encoder(self) -> "GloveModel":
        return GloveModel(self.config)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, ContextVectors):
            self.init_vectors(module.weight)
            init.zeros_(module.biases)
            init.zeros_(module.counts)
        else:
            super()._init_weights(module)


class GloveModel(GlovePreTrainedModel, VectorEncoder):
    """The embedding matrix of word vectors."""


class GloveForPreTraining(GlovePreTrainedModel):
    """The objective, by autograd. `GloveTrainer` optimises the same loss far faster."""

    def __init__(self, config: GloveConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.output = ContextVectors(config)
        self.post_init()
        self.model.embeddings.weight.data += self.output.weight.data  # So that w and u start independent.

    @property
    def skipped_ids(self) -> list[int]:
        """A window passes over these, as the authors' program passes over unknown words."""
        return [index for index in (self.config.pad_token_id, self.config.unk_token_id) if index is not None]

    def observe_counts(self, counts: Tensor) -> None:
        """`counts` (vocab_size,) of the text that it is about to read."""
        self.output.counts.copy_(counts)

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        """Keeps the head as long as the embedding matrix when `resize_token_embeddings` changes that."""
        super().set_input_embeddings(value)
        if extra := len(value.weight) - len(self.output.weight):
            self.output.weight = nn.Parameter(
                torch.cat([self.output.weight, value.weight[len(self.output.weight) :] / 2])[
                    : len(value.weight)
                ].detach()
            )
            self.output.biases = nn.Parameter(F.pad(self.output.biases.detach(), (0, 0, 0, extra)))
            self.output.counts = F.pad(self.output.counts, (0, extra))

    def cooccurrences(self, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The cells of X within a batch: (cells, 2) ids of a word and its context, and (cells,) counts."""
        mask = mask & ~torch.isin(input_ids, input_ids.new_tensor(self.skipped_ids))
        ids, texts, size = input_ids[mask], mask.nonzero()[:, 0], self.config.vocab_size
        keys, weights = [], []
        for distance in range(1, self.config.window + 1):
            together = texts[distance:] == texts[:-distance]
            first, second = ids[:-distance][together], ids[distance:][together]
            keys += [first * size + second, second * size + first]
            weights.append(torch.full((2 * len(first),), 1 / distance, device=mask.device))
        cells, places = torch.cat(keys).unique(return_inverse=True)
        counts = torch.zeros(len(cells), device=mask.device).index_add(0, places, torch.cat(weights))
        return torch.stack([cells // size, cells % size], 1), counts

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pairs: Tensor | None = None,
        counts: Tensor | None = None,
        return_loss: bool = True,
        **kwargs: Any,
    ) -> GlovePreTrainingOutput:
        """Takes cells of X: `pairs` (cells, 2), the ids of a word and its context, and their `counts` (cells,).

        Or it counts them in `input_ids` (batch, words), and scales them up to the text that `observe_counts` was told
        of. That is only an estimate of X, so batches should be large. `return_loss` tells Trainer to need no labels.
        """
        if input_ids is not None and pairs is None and counts is None:
            mask = real_tokens(input_ids, attention_mask)
            check_own_labels(input_ids, mask, kwargs.get("labels"))
            pairs, counts = self.cooccurrences(input_ids.long(), mask)
            counts = counts * (self.output.counts.sum() / mask.sum().clamp(min=1)).clamp(min=1)
        elif input_ids is not None or pairs is None or counts is None:
            raise ValueError("Pass either `input_ids`, or `pairs` and `counts`.")
        (words, contexts), counts, output = pairs[counts > 0].T, counts[counts > 0].float(), self.output
        vectors = self.model.embeddings(words) - output.weight[words]
        scores = (vectors * output.weight[contexts]).sum(1) + output.biases[words, 0] + output.biases[contexts, 1]
        weights = (counts / self.config.x_max).clamp(max=1) ** self.config.alpha
        return GlovePreTrainingOutput(
            loss=(weights * (scores - counts.log()).square()).sum() / (2 * max(len(counts), 1))
        )


class GloveForSequenceClassification(GlovePreTrainedModel, VectorClassification):
    """A classifier on word vectors and n-grams."""


class GloveForTokenClassification(GlovePreTrainedModel, TokenClassification):
    """A BiLSTM tagger on word vectors."""
