"""A tagger with a CRF on any encoder that `AutoModel` builds. It reads a document of any length."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel
from transformers.modeling_outputs import BaseModelOutput

from ...base.arguments import model_forward
from ...base.heads import TokenClassification
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...layers.windows import in_windows
from .configuration_pretrained import PretrainedTaggerConfig


class PretrainedTaggerPreTrainedModel(EncoderPreTrainedModel):
    config: PretrainedTaggerConfig

    def build_encoder(self) -> "PretrainedTaggerModel":
        return PretrainedTaggerModel(self.config)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.backbone.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.base_model.backbone.set_input_embeddings(value)


class PretrainedTaggerModel(PretrainedTaggerPreTrainedModel):
    """`hidden_states` are the layers that `config.encoder_layers` names."""

    def __init__(self, config: PretrainedTaggerConfig) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.encoder_config), trust_remote_code=False)
        if hasattr(self.backbone, "pooler"):
            self.backbone.pooler = None
        self.post_init()

    def _layers(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        input_ids = input_ids.masked_fill(~mask, self.config.pad_token_id or 0)
        states = self.backbone(input_ids=input_ids, attention_mask=mask.long(), output_hidden_states=True).hidden_states
        return torch.stack([states[layer] for layer in self.config.encoder_layers], 2)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        """`input_ids` (batch, tokens) -> `last_hidden_state` (batch, tokens, hidden_size)."""
        (before, after), mask = self.config.frame, real_tokens(input_ids, attention_mask)
        layers = in_windows(self._layers, input_ids.long(), mask, self.config.window_size, (before, after)).unbind(2)
        return BaseModelOutput(last_hidden_state=layers[-1], hidden_states=layers if output_hidden_states else None)


class PretrainedTaggerForTokenClassification(PretrainedTaggerPreTrainedModel, TokenClassification):
    """The mean of each word's pieces in several layers, a linear layer, sparse features and a CRF."""
