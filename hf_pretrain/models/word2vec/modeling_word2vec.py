"""Word2vec: Mikolov et al. 2013, https://arxiv.org/abs/1301.3781 and https://arxiv.org/abs/1310.4546.

With input vectors E and output vectors C, negative sampling minimises

    -log sigmoid(C[centre] . h) - sum_k log sigmoid(-C[noise_k] . h)

where h is one neighbour's row of E (skip-gram, in the direction of the authors' program) or the neighbours' mean
(CBOW). One departure: noise words are shared between predictions unless `share_negatives` is off.

With `subwords`, a word outside the vocabulary gets the mean of its character n-grams' vectors, as in fastText.
"""

from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput, SequenceClassifierOutput, TokenClassifierOutput
from transformers.utils import ModelOutput

from ...base.arguments import check_own_labels, embedded, given_tokens, is_embedded, model_forward
from ...base.heads import EncoderOutput, TokenClassification
from ...base.modeling_base import real_tokens
from ...base.word_vectors import VectorClassification, VectorEncoder, VectorPreTrainedModel
from ...layers.subword_table import SubwordTable
from .configuration_word2vec import Word2VecConfig
from .sampling_word2vec import (
    ContextWindows,
    HuffmanPaths,
    draw_windows,
    huffman_paths,
    keep_probabilities,
    noise_distribution,
)


@dataclass
class Word2VecPreTrainingOutput(ModelOutput):
    """`loss` is the mean over the batch's predictions: pairs for skip-gram, windows for CBOW."""

    loss: Tensor | None = None


def _has_rows(subword_ids: Tensor | None) -> TypeGuard[Tensor]:
    """Return whether there are `subword_ids`. Those of an empty text lack their last axis."""
    return subword_ids is not None and subword_ids.dim() > 2


class OutputVectors(nn.Module):
    """The matrix C, whose rows are words or Huffman nodes, and the word counts that it was trained with."""

    counts: Tensor

    def __init__(self, config: Word2VecConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.vocab_size, config.hidden_size))
        self.register_buffer("counts", torch.zeros(config.vocab_size, dtype=torch.long))


class Word2VecPreTrainedModel(VectorPreTrainedModel):
    config: Word2VecConfig

    def __init__(self, config: Word2VecConfig) -> None:
        super().__init__(config)
        if config.subwords:
            self.extra_inputs = ("subword_ids",)

    def build_encoder(self) -> "Word2VecModel":
        return Word2VecModel(self.config)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, OutputVectors):
            init.zeros_(module.weight)
            init.zeros_(module.counts)
        else:
            super()._init_weights(module)


class Word2VecModel(Word2VecPreTrainedModel, VectorEncoder):
    """The embedding matrix of word vectors, and any table of subwords."""

    def __init__(self, config: Word2VecConfig) -> None:
        super().__init__(config)
        if config.subwords and not config.subword_buckets:
            raise ValueError("A model with subwords needs `subword_buckets`. Call `tokenizer.match(config)` first.")
        self.subwords = SubwordTable(config.subword_buckets, config.hidden_size) if config.subwords else None

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        subword_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        """Return `last_hidden_state` (batch, words, hidden_size) for `input_ids` (batch, words).

        A model with subwords also reads `subword_ids` (batch, words, width), which its tokenizer gives.
        """
        vectors = embedded(given_tokens(input_ids, inputs_embeds), self.embeddings)
        if self.subwords is not None and _has_rows(subword_ids):
            vectors = self.subwords(vectors, subword_ids)
        return BaseModelOutput(last_hidden_state=vectors, hidden_states=(vectors,) if output_hidden_states else None)


class Word2VecForPreTraining(Word2VecPreTrainedModel):
    """The objective on tokenized text, by autograd. `Word2VecTrainer` optimises the same loss far faster."""

    def __init__(self, config: Word2VecConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.output = OutputVectors(config)
        self._tree: tuple[Tensor, HuffmanPaths] | None = None
        self.post_init()

    def observe_counts(self, counts: Tensor) -> None:
        """Add `counts` (vocab_size,), which set subsampling, the noise distribution and the Huffman tree."""
        self.output.counts += counts.to(self.device) * (keep_probabilities(self.output.counts, self.config) > 0)
        if self.config.objective == "hierarchical-softmax":
            # New counts make a new tree, in which the old nodes mean nothing.
            self.output.weight.data.zero_()

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        """Keeps the output matrix as long as the embedding matrix when `resize_token_embeddings` changes that."""
        super().set_input_embeddings(value)
        if extra := len(value.weight) - len(self.output.weight):
            self.output.weight = nn.Parameter(F.pad(self.output.weight.detach(), (0, 0, 0, extra)))
            self.output.counts = F.pad(self.output.counts, (0, extra))

    def huffman_paths(self) -> HuffmanPaths:
        counts = self.output.counts
        if self._tree is None or self._tree[0].device != counts.device or not torch.equal(self._tree[0], counts):
            self._tree = counts.clone(), huffman_paths(counts)
        return self._tree[1]

    def draw_negatives(self, windows: ContextWindows, generator: torch.Generator | None = None) -> Tensor | None:
        """(windows, 1 or 2 * window, negatives), or None if the objective needs none."""
        config = self.config
        if config.objective != "negative-sampling":
            return None
        per_pair = config.architecture == "skip-gram" and not config.share_negatives
        shape = (len(windows.centres), 2 * config.window if per_pair else 1, config.negatives)
        device = self.output.counts.device
        cumulative = noise_distribution(self.output.counts, config).cpu().double().cumsum(0).float().to(device)
        draws = torch.rand(shape, device=device, generator=generator) * cumulative[-1]
        return torch.searchsorted(cumulative, draws, right=True).clamp(max=config.vocab_size - 1)

    def count_predictions(self, windows: ContextWindows) -> int:
        return len(windows.centres) if self.config.architecture == "cbow" else int(windows.present.sum())

    def summed_loss(self, windows: ContextWindows, negatives: Tensor | None, for_sgd: bool = False) -> Tensor:
        """The loss of all the windows' predictions.

        `for_sgd` keeps the value but makes the gradient the authors' update: sparse, and given whole to each CBOW
        neighbour where a mean would divide it among them.
        """
        present = windows.present.to(self.output.weight.dtype)
        inputs = F.embedding(windows.neighbours, self.model.embeddings.weight, sparse=for_sgd)
        if self.config.architecture == "cbow":
            total = present[:, None] @ inputs  # (windows, 1, hidden)
            inputs = total / present.sum(1)[:, None, None]
            if for_sgd:
                inputs = inputs.detach() + (total - total.detach())
            present = present.new_ones(len(present), 1)
        # From here: inputs (windows, predictions, hidden); rows and signs (windows, 1 or predictions, outputs).
        centres = windows.centres[:, None, None]
        if self.config.objective == "softmax":
            scores = F.log_softmax(inputs @ self.output.weight.T, -1)
            return -(scores.gather(2, centres.expand(-1, inputs.shape[1], 1))[..., 0] * present).sum()
        if negatives is None:
            rows, signs = (part[windows.centres][:, None] for part in self.huffman_paths())
        else:
            rows = torch.cat([centres.expand(-1, negatives.shape[1], 1), negatives], -1)
            signs = torch.cat([torch.ones_like(rows[..., :1]), -(negatives != centres).long()], -1)
        outputs = F.embedding(rows.long(), self.output.weight, sparse=for_sgd)
        scores = inputs @ outputs[:, 0].mT if rows.shape[1] == 1 else (outputs @ inputs[..., None])[..., 0]
        return -(F.logsigmoid(signs * scores) * signs.abs() * present[..., None]).sum()

    @model_forward()
    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, return_loss: bool = True, **kwargs: Any
    ) -> Word2VecPreTrainingOutput:
        """Draws windows and noise for `input_ids` (batch, words). `return_loss` tells Trainer to need no labels."""
        if self.config.subwords and self.training:
            raise ValueError("Only Word2VecTrainer trains subwords. Use it, or `make_trainer`, in place of Trainer.")
        mask = real_tokens(input_ids, attention_mask)
        check_own_labels(input_ids, mask, kwargs.get("labels"))
        keep = keep_probabilities(self.output.counts, self.config)
        windows = draw_windows(input_ids.long()[mask], mask.nonzero()[:, 0], keep, self.config)
        loss = self.summed_loss(windows, self.draw_negatives(windows))
        return Word2VecPreTrainingOutput(loss=loss / max(self.count_predictions(windows), 1))


class Word2VecForSequenceClassification(Word2VecPreTrainedModel, VectorClassification):
    """A classifier on word vectors and n-grams."""

    def read(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> EncoderOutput:
        """Run the encoder. An unknown word that has subwords gets an id past the vocabulary, so that it is pooled."""
        encoded = super().read(tokens, mask, **inputs)
        subword_ids = inputs.get("subword_ids")
        if not _has_rows(subword_ids) or is_embedded(tokens):
            return encoded
        places = torch.arange(1, subword_ids.shape[2] + 1, device=tokens.device)
        checksums = (subword_ids * places).sum(2)  # (batch, words)
        return encoded._replace(tokens=torch.where(checksums > 0, self.config.vocab_size + checksums, tokens))

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        subword_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """This names `subword_ids`, or Trainer would drop them from the data."""
        arguments = (input_ids, attention_mask, labels)
        options = {"output_hidden_states": output_hidden_states, "inputs_embeds": inputs_embeds}
        return super().forward(*arguments, **options, subword_ids=subword_ids, **kwargs)


class Word2VecForTokenClassification(Word2VecPreTrainedModel, TokenClassification):
    """A BiLSTM tagger on word vectors."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        word_features: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        subword_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """This names `subword_ids`, or Trainer would drop them from the data."""
        arguments = (input_ids, attention_mask, labels)
        options = {"output_hidden_states": output_hidden_states, "inputs_embeds": inputs_embeds}
        return super().forward(*arguments, **options, word_features=word_features, subword_ids=subword_ids, **kwargs)
