"""Moves a stock tagger's encoder under this package's tagging head."""

import torch
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...errors import InputError
from ...hub.registration import ModelClasses
from ...tasks.base import encoder_for
from ...tasks.tagging import Tagging
from ...training.request import Trained
from .configuration_pretrained import PretrainedTaggerConfig
from .modeling_pretrained import PretrainedTaggerForTokenClassification, PretrainedTaggerModel
from .tokenization_pretrained import PretrainedTaggerTokenizer

TAGGER_CLASSES: tuple[type[PreTrainedConfig], type[TokenizersBackend], ModelClasses] = (
    PretrainedTaggerConfig,
    PretrainedTaggerTokenizer,
    {"Model": PretrainedTaggerModel, Tagging.head: PretrainedTaggerForTokenClassification},
)
_WINDOW = 128  # Training texts are mostly sentences, and sentence encoders never read more.
_NOT_THE_ENCODERS = {"architectures", "id2label", "label2id", "_name_or_path", "auto_map", "transformers_version"}


def with_crf_head(model: PreTrainedModel, tokenizer: TokenizersBackend, miss_cost: float) -> Trained:
    stock, own = model.config, PretrainedTaggerTokenizer.from_tokenizer(tokenizer)
    if stock.is_encoder_decoder or stock.model_type == "t5":
        raise InputError(f"A CRF needs an encoder or a decoder alone, and {stock.model_type} models have both.")
    is_special = own("a", return_special_tokens_mask=True)["special_tokens_mask"]
    fields = {name: value for name, value in stock.to_dict().items() if name[:4] != "tag_"}
    config = PretrainedTaggerConfig(
        encoder_config={name: value for name, value in fields.items() if name not in _NOT_THE_ENCODERS},
        # The middle layers know most about single words.
        encoder_layers=sorted({round(stock.num_hidden_layers * third / 3) for third in (1, 2, 3)}),
        window_size=min(_WINDOW, encoder_for(model, tokenizer).max_length or _WINDOW),
        frame=[is_special.index(0), is_special[::-1].index(0)],
        hidden_size=stock.hidden_size,
        vocab_size=len(own),
        pad_token_id=own.pad_token_id,
        unk_token_id=own.unk_token_id,
        tagger_miss_cost=miss_cost,
        architectures=[PretrainedTaggerForTokenClassification.__name__],
    )
    config.update(Tagging.of(stock).config_fields())
    tagger, weights = PretrainedTaggerForTokenClassification(config), model.base_model.state_dict()
    with torch.no_grad():
        tagger.model.backbone.load_state_dict({name: weights[name] for name in tagger.model.backbone.state_dict()})
    return Trained(tagger, own)
