"""A sentence encoder on any Transformer, and a linear classifier on it. Both read a text of any length."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, PreTrainedConfig
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput

from ...base.arguments import model_forward
from ...base.losses import sequence_loss
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...layers.normalization import Standardize
from ...layers.pooling import pool
from ...layers.windows import in_windows
from .configuration_sentence import SentenceEncoderConfig

_FEATURES_OF_A_PAIR = 3


def backbone_class(config: PreTrainedConfig) -> Any:
    """Return the Auto class of a Transformer's encoder. Of T5 and its kin, `AutoModel` would build the decoder too."""
    if hasattr(config, "num_decoder_layers"):
        return AutoModelForTextEncoding
    return AutoModel


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    """Return (rows, size). A matrix product would run in half precision under autocast, and blur similar texts."""
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True).clamp(min=1)


def _pooled(states: Tensor, mask: Tensor, pooling: str) -> Tensor:
    """Turn `states` (rows, tokens, size), which are padded on the right, into (rows, size)."""
    if pooling == "cls":
        return _weighted_mean(states, mask & (mask.cumsum(1) == 1))
    if pooling == "max":
        return pool(states, mask, "max")
    if pooling == "lasttoken":
        return pool(states, mask, "last")
    if pooling == "weightedmean":
        return _weighted_mean(states, mask * torch.ones_like(mask).cumsum(1))
    if pooling == "mean_sqrt_len_tokens":
        return _weighted_mean(states, mask) * mask.sum(1, keepdim=True).to(states.dtype).sqrt()
    return _weighted_mean(states, mask)


class SentenceDense(nn.Module):
    """This is one of `config.dense_layers`. Its weights have the names that sentence-transformers gives them."""

    def __init__(self, in_features: int, settings: dict[str, Any]) -> None:
        super().__init__()
        out_features = settings["out_features"]
        self.normalizes_input = settings["normalizes_input"]
        self.linear = nn.Linear(in_features, out_features, settings["bias"])
        self.activation = getattr(nn, settings["activation"])()
        self.residual: nn.Module | None = None
        if settings["use_residual"]:
            is_as_wide = in_features == out_features
            self.residual = nn.Identity() if is_as_wide else nn.Linear(in_features, out_features, bias=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        if self.normalizes_input:
            embeddings = F.normalize(embeddings, dim=-1)
        output = self.activation(self.linear(embeddings))
        if self.residual is None:
            return output
        return output + self.residual(embeddings)


class SentenceEncoderPreTrainedModel(EncoderPreTrainedModel):
    config: SentenceEncoderConfig

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.backbone.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.base_model.backbone.set_input_embeddings(value)


class SentenceEncoderModel(SentenceEncoderPreTrainedModel):
    """`pooler_output` is a text's embedding, not yet of length 1. A long text's is the mean over its windows."""

    def __init__(self, config: SentenceEncoderConfig) -> None:
        super().__init__(config)
        encoder_config = AutoConfig.for_model(**config.encoder_config)
        self.backbone = backbone_class(encoder_config).from_config(encoder_config, trust_remote_code=False)
        if hasattr(self.backbone, "pooler"):
            self.backbone.pooler = None
        self.dense = nn.Sequential(*map(SentenceDense, config.embedding_sizes, config.dense_layers))
        self.post_init()

    def _read_windows(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        """Return each token's state, followed by its window's embedding."""
        input_ids = input_ids.masked_fill(~mask, self.config.pad_token_id or 0)
        states = self.backbone(input_ids=input_ids, attention_mask=mask.long()).last_hidden_state
        is_pooled = mask & (mask.cumsum(1) > self.config.unpooled_tokens)
        pools = [_pooled(states, is_pooled, pooling) for pooling in self.config.sentence_pooling]
        embeddings = self.dense(torch.cat(pools, -1))
        return torch.cat([states, embeddings[:, None].expand(-1, states.shape[1], -1)], -1)

    def _read(self, input_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states (batch, tokens, hidden_size) and the embedding of the text that `mask` marks."""
        config = self.config
        before, after = config.frame
        both = in_windows(self._read_windows, input_ids.long(), mask, config.window_size, (before, after))
        states, embeddings = both.split([config.hidden_size, config.embedding_sizes[-1]], -1)
        return states, _weighted_mean(embeddings, mask)

    def _read_pair(self, input_ids: Tensor, mask: Tensor, token_type_ids: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the states, and both texts' embeddings side by side. A text that stands alone counts as both."""
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(input_ids)
        is_first = mask & (token_type_ids == 0)
        is_second = mask & ~is_first
        is_alone = ~is_second.any(1, keepdim=True)
        first_states, first = self._read(input_ids, is_first)
        second_states, second = self._read(input_ids, is_second | (is_alone & is_first))
        return torch.where(is_first[..., None], first_states, second_states), torch.cat([first, second], -1)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPooling:
        """Return `last_hidden_state` (batch, tokens, hidden_size) and `pooler_output` for `input_ids`."""
        mask = real_tokens(input_ids, attention_mask)
        if self.config.reads_pairs:
            states, embeddings = self._read_pair(input_ids, mask, token_type_ids)
        else:
            states, embeddings = self._read(input_ids, mask)
        return BaseModelOutputWithPooling(states, embeddings, (states,) if output_hidden_states else None)


class SentenceEncoderForSequenceClassification(SentenceEncoderPreTrainedModel):
    """This is a linear layer on a text's embedding, which is first centred and scaled to length 1."""

    def __init__(self, config: SentenceEncoderConfig) -> None:
        super().__init__(config)
        size = config.embedding_sizes[-1]
        self.model = SentenceEncoderModel(config)
        self.centre = Standardize(size)
        self.classifier = nn.Linear(size * (_FEATURES_OF_A_PAIR if config.reads_pairs else 1), config.num_labels)
        self.post_init()

    def embed(self, **inputs: Tensor) -> Tensor:
        """Return the encoder's `pooler_output`."""
        return self.model(**inputs, return_dict=True).pooler_output

    def centre_on(self, embeddings: Tensor) -> None:
        """Measure all later embeddings from the mean of these."""
        self.centre.mean.copy_(embeddings.reshape(-1, len(self.centre.mean)).mean(0))

    def _unit_vectors(self, embeddings: Tensor) -> Tensor:
        # Unlike plain scaling, this is something that a stock class's own layers can do.
        size = embeddings.shape[-1]
        return F.layer_norm(self.centre(embeddings), (size,), eps=1e-12) / size**0.5

    def features(self, embeddings: Tensor) -> Tensor:
        """Return what the linear layer reads. For a pair, that is how its two texts differ and what they share."""
        if not self.config.reads_pairs:
            return self._unit_vectors(embeddings)
        first, second = map(self._unit_vectors, embeddings.chunk(2, -1))
        product = first * second * first.shape[-1] ** 0.5
        return torch.cat([first - second, (first - second).abs(), product], -1) / _FEATURES_OF_A_PAIR**0.5

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """Return `logits` (batch, num_labels) for `input_ids` (batch, tokens), and a loss given `labels`."""
        output = self.model(input_ids, attention_mask, token_type_ids, output_hidden_states, return_dict=True)
        logits = self.classifier(self.features(output.pooler_output))
        loss = None
        if labels is not None:
            loss = sequence_loss(self.config, logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits, hidden_states=output.hidden_states)
