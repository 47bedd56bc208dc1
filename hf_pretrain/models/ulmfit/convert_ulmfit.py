"""fastai's AWD-LSTM files, read without fastai and without running anything in them; and two-direction ensembles."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...data.pickles import is_pickle, read_pickle
from ...data.vocabulary import transfer_vocabulary, vocabulary_settings
from ...errors import InputError
from .configuration_ulmfit import UlmfitConfig
from .modeling_ulmfit import UlmfitForCausalLM, UlmfitForSequenceClassification, UlmfitModel, UlmfitPreTrainedModel
from .tokenization_ulmfit import UlmfitTokenizer

logger = logging.getLogger(__name__)

_PAPER_ERA_TOKENS = {
    "_unk_": "xxunk",
    "_pad_": "xxpad",
    "xbos": "xxbos",
    "t_up": "xxup",
    "tk_rep": "xxrep",
    "tk_wrep": "xxwrep",
}
# fastai's key, without its `0.` or `0.module.`, and ours. None marks a copy of another tensor.
_KEYS: dict[str, str | None] = {
    r"encoder\.weight": "model.embeddings.weight",
    r"(encoder_dp\.emb|encoder_with_dropout\.embed)\.weight": None,
    r"rnns\.(\d+)\.(?:module\.)?weight_hh_l0_raw": r"model.layers.\1.weight_hh_l0",
    r"rnns\.\d+\.module\.weight_hh_l0": None,  # May have been saved with its dropout applied.
    r"rnns\.(\d+)\.module\.(weight_ih_l0|bias_ih_l0|bias_hh_l0)": r"model.layers.\1.\2",
    r"1\.decoder\.(weight|bias)": r"lm_head.\1",
    r"1\.layers\.(?:0|0\.0)\.([a-z_]+)": r"classifier.norm.\1",
    r"1\.layers\.(?:2|0\.2)\.([a-z_]+)": r"classifier.hidden.0.\1",
    r"1\.layers\.(?:4|1\.0)\.([a-z_]+)": r"classifier.hidden.2.\1",
    r"1\.layers\.(?:6|1\.2)\.([a-z_]+)": r"classifier.output.\1",
}
_EMBEDDINGS = "model.embeddings.weight"
_FIRST_RECURRENT_WEIGHT = "model.layers.0.weight_hh_l0"
_OPTIONAL_SUFFIXES = (".bias", ".counts", ".num_batches_tracked")  # What fastai leaves out starts at zero here.
_BACKWARD_IN_NAME = re.compile(r"(?i)(?<![a-z])(bwd|backwards?)(?![a-z])")

# The fewest repeats that fastai marks, before and since v2.
_V1_SHORTEST_RUN = 4
_V2_SHORTEST_RUN = 3
# How v2's classifier reads a document.
_V2_BPTT = 72
_V2_MAX_POOLED_TOKENS = 1440


def recognizes(paths: Sequence[Path]) -> bool:
    """Return whether the paths are two folders or two pickles."""
    if len(paths) != 2:
        return False
    return all(path.is_dir() for path in paths) or all(is_pickle(path) for path in paths)


def convert(paths: Sequence[Path]) -> tuple[UlmfitPreTrainedModel, UlmfitTokenizer]:
    """Return the ensemble of two classifiers' folders, or the model in fastai's weights and vocabulary."""
    if paths[0].is_dir():
        return _ensemble(paths)
    contents = {path: read_pickle(path) for path in paths}
    weights_path, words_path = sorted(paths, key=lambda path: not isinstance(contents[path], dict))
    weights = contents[weights_path]
    words = contents[words_path]
    if not isinstance(weights, dict) or not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(f"Expected fastai's weights and a pickled list of words in {paths[0]} and {paths[1]}.")
    weights = weights.get("model", weights)
    state = _renamed(weights, weights_path)
    n_rows = len(state[_EMBEDDINGS])
    if n_rows != len(words):
        raise InputError(
            f"{weights_path} has {n_rows:,} words and {words_path} has {len(words):,}. Give the matching vocabulary."
        )
    is_v1 = any(key.endswith("module.weight_hh_l0") for key in weights)
    tokenizer = _tokenizer(words, words_path, is_v1)
    # The weights cannot show which way they read, but fastai's published files say so in their names.
    direction = "backward" if _BACKWARD_IN_NAME.search(weights_path.name) else "forward"
    logger.info(f"Taking {weights_path.name} for a {direction} model; `bwd` in the file name marks a backward model.")
    return _model(state, weights_path, tokenizer, direction), tokenizer


def _renamed(weights: dict[str, Any], path: Path) -> dict[str, Tensor]:
    """Return fastai's tensors under our names, without the copies."""
    state = {}
    for key, tensor in weights.items():
        short_key = re.sub(r"^0\.(module\.)?", "", str(key))
        pattern = next((pattern for pattern in _KEYS if re.fullmatch(pattern, short_key)), None)
        if pattern is None or not isinstance(tensor, Tensor):
            raise InputError(
                f"{path}: {key!r} is not part of a standard AWD-LSTM. QRNNs and custom heads cannot be read."
            )
        replacement = _KEYS[pattern]
        if replacement is not None:
            state[re.sub(pattern, replacement, short_key)] = tensor
    if _EMBEDDINGS not in state or _FIRST_RECURRENT_WEIGHT not in state:
        raise InputError(f"{path} holds no AWD-LSTM. Give the file that fastai's `save` or `save_encoder` wrote.")
    return state


def _tokenizer(words: list[str], path: Path, is_v1: bool) -> UlmfitTokenizer:
    """Return a tokenizer with fastai's ids, which marks repeats as that version of fastai did."""
    is_paper_era = "_unk_" in words[:2]
    if is_paper_era:
        words = [_PAPER_ERA_TOKENS.get(word, word) for word in words]
    keys: dict[str, None] = {}
    for row, word in enumerate(words):
        # v2 fills its vocabulary up with `xxfake`, and every row needs its own name.
        key = f"{word} {row}" if word in keys else word
        keys[key] = None
    for token in ("xxunk", "xxpad"):
        if token not in keys:
            raise InputError(f"{path} lacks {token!r}, so it is not a fastai word vocabulary.")
    shortest_run = _V1_SHORTEST_RUN if is_v1 or is_paper_era else _V2_SHORTEST_RUN
    return UlmfitTokenizer.from_keys(list(keys), shortest_run)


def _model(state: dict[str, Tensor], path: Path, tokenizer: UlmfitTokenizer, direction: str) -> UlmfitPreTrainedModel:
    """Return the language model, classifier or bare encoder that `state` holds."""
    embeddings = state[_EMBEDDINGS]
    recurrent_weights = [key for key in state if key.endswith("weight_hh_l0")]
    config = UlmfitConfig(
        hidden_size=embeddings.shape[1],
        lstm_size=state[_FIRST_RECURRENT_WEIGHT].shape[1],
        num_hidden_layers=len(recurrent_weights),
        tie_word_embeddings=torch.equal(state.get("lm_head.weight", embeddings), embeddings),
        direction=direction,
        **vocabulary_settings(tokenizer),
    )
    model: UlmfitPreTrainedModel
    if "lm_head.weight" in state:
        model = UlmfitForCausalLM(config)
    elif "classifier.output.weight" in state:
        config.num_labels, config.classifier_hidden_size = state["classifier.output.weight"].shape
        is_v2 = "classifier.output.bias" not in state
        if is_v2:
            config.bptt = _V2_BPTT
            config.max_pooled_tokens = _V2_MAX_POOLED_TOKENS
        model = UlmfitForSequenceClassification(config)
        logger.warning("fastai's weights do not name their classes; they are LABEL_0, LABEL_1, ... in fastai's order.")
    else:
        model = UlmfitModel(config)
        state = {key.removeprefix("model."): value for key, value in state.items()}
    _load_state(model, state, path)
    return model.eval()


def _load_state(model: UlmfitPreTrainedModel, state: dict[str, Tensor], path: Path) -> None:
    fresh = model.state_dict()
    misfits = [key for key in state if key not in fresh or state[key].shape != fresh[key].shape]
    missing = [key for key in fresh if key not in state and not key.endswith(_OPTIONAL_SUFFIXES)]
    faulty = misfits + missing
    if faulty:
        raise InputError(
            f"{path}: {faulty[0]} is missing or has the wrong shape. Only one-direction AWD-LSTMs can be read."
        )
    model.load_state_dict(fresh | state)


def _load_classifier(path: Path) -> tuple[UlmfitForSequenceClassification, UlmfitTokenizer]:
    saved_config = {}
    if (path / "config.json").exists():
        saved_config, _ = UlmfitConfig.get_config_dict(path)
    if saved_config.get("architectures") != [UlmfitForSequenceClassification.__name__]:
        raise InputError(f"{path} is not a ULMFiT classifier. An ensemble needs two ULMFiT classifiers.")
    return UlmfitForSequenceClassification.from_pretrained(path), UlmfitTokenizer.from_pretrained(path)


def _ensemble(paths: Sequence[Path]) -> tuple[UlmfitPreTrainedModel, UlmfitTokenizer]:
    """Return one classifier that averages a forward and a backward one, and the forward one's tokenizer."""
    members = [_load_classifier(path) for path in paths]
    members.sort(key=lambda member: member[0].config.reads_backward)
    (forward, tokenizer), (backward, backward_tokenizer) = members
    if set(tokenizer.words) != set(backward_tokenizer.words):
        raise InputError("The two classifiers have different vocabularies. Train both directions on the same text.")
    try:
        backward = transfer_vocabulary(backward, backward_tokenizer, tokenizer)
        ensemble = UlmfitForSequenceClassification.from_directions(forward, backward)
    except ValueError as error:
        raise InputError(str(error)) from None
    return ensemble, tokenizer
