"""Rewrites a classifier on a sentence encoder in transformers' own class, where that gives the same answers."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForSequenceClassification, PreTrainedModel
from transformers.initialization import no_init_weights

from ...data.examples import Example
from ...evaluation.inference import run_model
from ...hub.loading import load_config, load_tokenizer
from ...tasks.base import Task, encoder_for
from ...training.building import with_padding
from ...training.request import Trained
from .configuration_sentence import SentenceEncoderConfig
from .pooling_pretrained import add_pooling_layer, can_pool, set_exact_head

# The most by which a logit may differ, as a share of the logits' standard deviation.
_TOLERANCE = 0.02


def _is_plain_mean(config: SentenceEncoderConfig) -> bool:
    return config.sentence_pooling == ["mean"] and not config.dense_layers and not config.reads_pairs


def _logits(trained: Trained, examples: Sequence[Example]) -> Tensor:
    encoded = encoder_for(*trained).texts(list(examples))
    return torch.stack(run_model(trained.model, encoded))


def _rewritten(model: PreTrainedModel, task: Task) -> PreTrainedModel:
    """Return the stock classifier, which shares the encoder's weights."""
    backbone = model.model.backbone
    config = AutoConfig.for_model(**model.config.encoder_config)
    config.update(task.config_fields())
    if model.config.is_multi_label:
        config.classifier_threshold = model.config.classifier_threshold
    with no_init_weights():
        stock = AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
    stock.base_model.load_state_dict(backbone.state_dict(), strict=False, assign=True)  # It lacks BERT's pooler.
    stock = add_pooling_layer(stock.to(model.device))
    stock.config.architectures = [type(stock).__name__]
    set_exact_head(stock, model.centre.mean, model.classifier)
    return stock


def as_stock_class(trained: Trained, encoder_name: str, task: Task, examples: Sequence[Example]) -> Trained | None:
    """Return the classifier in a class that needs no code of ours, or None if that changes its logits of `examples`.

    A stock class cannot read in windows, so it cuts a text that is longer than one.
    """
    model, tokenizer = trained
    encoder_config = load_config(encoder_name)
    if not (can_pool(encoder_config) and _is_plain_mean(model.config)):
        return None
    stock_tokenizer = with_padding(load_tokenizer(encoder_name, encoder_config))
    if stock_tokenizer("A")["input_ids"] != tokenizer("A")["input_ids"]:
        return None  # Ours adds a prompt, or lowers the case.
    stock_tokenizer.model_max_length = min(model.config.window_size, tokenizer.model_max_length)
    stock = Trained(_rewritten(model, task), stock_tokenizer)

    expected = _logits(trained, examples)
    spread = (expected - expected.mean(0)).square().mean().sqrt()
    if (_logits(stock, examples) - expected).abs().max() > _TOLERANCE * spread:
        return None
    return stock
