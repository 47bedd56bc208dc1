"""Puts a classifier's head on a sentence encoder from a folder or the Hub."""

import torch
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.initialization import no_init_weights
from transformers.tokenization_utils_base import LARGE_INTEGER

from ...errors import InputError, cause_of
from ...hub.loading import load_as, load_config, load_tokenizer
from ...hub.registration import ModelClasses
from ...tasks.base import Task
from ...tasks.classification import Classification
from ...training.building import with_padding
from ...training.request import Trained
from .backbone_pretrained import count_framing_tokens, encoder_fields
from .configuration_sentence import SentenceEncoderConfig
from .files_sentence import SentenceModules, read_modules
from .modeling_sentence import SentenceEncoderForSequenceClassification, SentenceEncoderModel, backbone_class
from .pooling_pretrained import has_pooling_layer, remove_pooling_layer
from .tokenization_sentence import SentenceEncoderTokenizer

SENTENCE_CLASSES: tuple[type[PreTrainedConfig], type[TokenizersBackend], ModelClasses] = (
    SentenceEncoderConfig,
    SentenceEncoderTokenizer,
    {"Model": SentenceEncoderModel, Classification.head: SentenceEncoderForSequenceClassification},
)
_USUAL_WINDOW_SIZE = 512  # For an encoder whose files name no length.


def sentence_classifier(name: str, task: Task, reads_pairs: bool) -> Trained:
    """Return the encoder `name` under a head of zeros, or raise an `InputError` that says why it cannot be used."""
    config = load_config(name)
    try:
        if isinstance(config, SentenceEncoderConfig):
            trained = _on_saved_encoder(name, config, task, reads_pairs)
        else:
            trained = _on_stock_encoder(name, config, task, reads_pairs)
        with torch.no_grad():
            trained.model(**trained.tokenizer("a", return_tensors="pt"))
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, LookupError, RuntimeError) as error:
        # transformers has hundreds of kinds of model, and only a trial tells which of them embed a text.
        raise InputError(f"{name}, a {config.model_type} model, cannot embed a text: {cause_of(error)}") from None
    return trained


def _new_classifier(config: SentenceEncoderConfig, task: Task) -> SentenceEncoderForSequenceClassification:
    """Return a classifier whose encoder has yet to be given its weights."""
    config.update(task.config_fields())
    config.architectures = [SentenceEncoderForSequenceClassification.__name__]
    with no_init_weights():
        model = SentenceEncoderForSequenceClassification(config)
    for parameter in model.classifier.parameters():
        parameter.data.zero_()
    return model.eval()


def _on_saved_encoder(name: str, config: SentenceEncoderConfig, task: Task, reads_pairs: bool) -> Trained:
    """Return a new head on the encoder of one of our own classifiers, whose tokenizer already has the prompt."""
    saved = load_as(SentenceEncoderModel, name, config)
    tokenizer = SentenceEncoderTokenizer.from_tokenizer(load_tokenizer(name, config), reads_pairs=reads_pairs)
    fields = {key: getattr(config, key) for key in SentenceEncoderConfig.__annotations__}
    fields |= _vocabulary_fields(tokenizer) | {"reads_pairs": reads_pairs}
    model = _new_classifier(SentenceEncoderConfig(**fields), task)
    model.model.load_state_dict(saved.state_dict())
    return Trained(model, tokenizer)


def _on_stock_encoder(name: str, stock_config: PreTrainedConfig, task: Task, reads_pairs: bool) -> Trained:
    modules = read_modules(name)
    stock_tokenizer = with_padding(load_tokenizer(name, stock_config))
    backbone = _load_backbone(name, stock_config)
    tokenizer = SentenceEncoderTokenizer.from_tokenizer(stock_tokenizer, modules.prompt, modules.lowercase, reads_pairs)
    before, after = count_framing_tokens(stock_tokenizer)
    prompt_length = len(stock_tokenizer.tokenize(modules.prompt.rstrip()))
    skips_prompt = prompt_length > 0 and not modules.pools_prompt
    config = SentenceEncoderConfig(
        encoder_config=encoder_fields(backbone.config),
        window_size=_window_size(backbone, stock_tokenizer, modules),
        frame=[before + prompt_length, after],
        sentence_pooling=modules.pooling,
        unpooled_tokens=before + prompt_length if skips_prompt else 0,
        dense_layers=modules.dense_layers,
        reads_pairs=reads_pairs,
        hidden_size=backbone.config.hidden_size,
        **_vocabulary_fields(tokenizer),
    )
    model = _new_classifier(config, task)
    model.model.backbone = backbone
    for layer, weights in zip(model.model.dense, modules.dense_weights, strict=True):
        layer.load_state_dict(weights)
    return Trained(model, tokenizer)


def _vocabulary_fields(tokenizer: TokenizersBackend) -> dict[str, int]:
    return {
        "vocab_size": len(tokenizer),
        "pad_token_id": tokenizer.pad_token_id,
        "unk_token_id": tokenizer.unk_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }


def _load_backbone(name: str, config: PreTrainedConfig) -> PreTrainedModel:
    """Return the Transformer without any head."""
    if getattr(config, "use_cache", False):
        config.use_cache = False
    backbone = load_as(backbone_class(config), name, config)
    if backbone.config.is_encoder_decoder:
        raise InputError(f"{name} is a {config.model_type} model, whose encoder cannot be used without its decoder.")
    if hasattr(backbone, "pooler"):
        backbone.pooler = None
    if has_pooling_layer(config):
        remove_pooling_layer(backbone)
    return backbone


def _window_size(backbone: PreTrainedModel, tokenizer: TokenizersBackend, modules: SentenceModules) -> int:
    """Return the length that the encoder's files name, as far as it has positions for that."""
    has_limit = tokenizer.model_max_length < LARGE_INTEGER
    size = modules.max_length or (tokenizer.model_max_length if has_limit else _USUAL_WINDOW_SIZE)
    positions = getattr(backbone.config, "max_position_embeddings", None)
    if positions is None or positions < 1:
        return size
    # RoBERTa and its kin count their positions from after the padding's id.
    padding_id = getattr(getattr(backbone, "embeddings", None), "padding_idx", None)
    if padding_id is not None:
        positions -= padding_id + 1
    return min(size, positions)
