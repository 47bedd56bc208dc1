"""Moves a stock tagger's encoder under this package's tagging head."""

import torch
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...errors import InputError
from ...hub.registration import ModelClasses
from ...tasks.base import encoder_for
from ...tasks.tagging import Tagging
from ...training.request import Trained
from .backbone_pretrained import count_framing_tokens, encoder_fields
from .configuration_pretrained import PretrainedTaggerConfig
from .modeling_pretrained import PretrainedTaggerForTokenClassification, PretrainedTaggerModel
from .tokenization_pretrained import PretrainedTaggerTokenizer

TAGGER_CLASSES: tuple[type[PreTrainedConfig], type[TokenizersBackend], ModelClasses] = (
    PretrainedTaggerConfig,
    PretrainedTaggerTokenizer,
    {"Model": PretrainedTaggerModel, Tagging.head: PretrainedTaggerForTokenClassification},
)
_MAX_WINDOW_SIZE = 128  # Training texts are mostly sentences, and sentence encoders never read more.
_LAYERS_READ = 3  # Evenly spaced up to the top, since the middle layers know most about single words.


def with_crf_head(model: PreTrainedModel, tokenizer: TokenizersBackend, miss_cost: float) -> Trained:
    """Return a tagger with the stock tagger's encoder and labels under a new CRF head, and its tokenizer."""
    stock_config = model.config
    tagger_tokenizer = PretrainedTaggerTokenizer.from_tokenizer(tokenizer)
    if stock_config.is_encoder_decoder or stock_config.model_type == "t5":
        raise InputError(f"A CRF needs an encoder or a decoder alone, and {stock_config.model_type} models have both.")
    max_length = encoder_for(model, tokenizer).max_length or _MAX_WINDOW_SIZE
    config = PretrainedTaggerConfig(
        encoder_config=encoder_fields(stock_config),
        encoder_layers=_layers_to_read(stock_config.num_hidden_layers),
        window_size=min(_MAX_WINDOW_SIZE, max_length),
        frame=count_framing_tokens(tagger_tokenizer),
        hidden_size=stock_config.hidden_size,
        vocab_size=len(tagger_tokenizer),
        pad_token_id=tagger_tokenizer.pad_token_id,
        unk_token_id=tagger_tokenizer.unk_token_id,
        tagger_miss_cost=miss_cost,
        architectures=[PretrainedTaggerForTokenClassification.__name__],
    )
    config.update(Tagging.of(stock_config).config_fields())
    tagger = PretrainedTaggerForTokenClassification(config)
    backbone = tagger.model.backbone
    stock_weights = model.base_model.state_dict()
    with torch.no_grad():
        backbone.load_state_dict({name: stock_weights[name] for name in backbone.state_dict()})
    return Trained(tagger, tagger_tokenizer)


def _layers_to_read(n_layers: int) -> list[int]:
    return sorted({round(n_layers * step / _LAYERS_READ) for step in range(1, _LAYERS_READ + 1)})
