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
_KEYS = {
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


def recognizes(paths: Sequence[Path]) -> bool:
    return len(paths) == 2 and (all(path.is_dir() for path in paths) or all(map(is_pickle, paths)))


def convert(paths: Sequence[Path]) -> tuple[UlmfitPreTrainedModel, UlmfitTokenizer]:
    if paths[0].is_dir():
        return _ensemble(paths)
    contents = {path: read_pickle(path) for path in paths}
    weights_path, words_path = sorted(paths, key=lambda path: not isinstance(contents[path], dict))
    weights, words = contents[weights_path], contents[words_path]
    if not isinstance(weights, dict) or not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(f"Expected fastai's weights and a pickled list of words in {paths[0]} and {paths[1]}.")
    state = _renamed(weights.get("model", weights), weights_path)
    if (rows := len(state["model.embeddings.weight"])) != len(words):
        raise InputError(
            f"{weights_path} has {rows:,} words and {words_path} has {len(words):,}. Give the matching vocabulary."
        )
    tokenizer = _tokenizer(
        words, words_path, is_v1=any(key.endswith("module.weight_hh_l0") for key in weights.get("model", weights))
    )
    # The weights cannot show which way they read, but fastai's published files say so in their names.
    backward = re.search(r"(?i)(?<![a-z])(bwd|backwards?)(?![a-z])", weights_path.name) is not None
    logger.info(
        f"Taking {weights_path.name} for a {'backward' if backward else 'forward'} model; `bwd` in the file name marks "
        "a backward model."
    )
    return _model(state, weights_path, tokenizer, "backward" if backward else "forward"), tokenizer


def _renamed(weights: dict[str, Any], path: Path) -> dict[str, Tensor]:
    state = {}
    for key, tensor in weights.items():
        short = re.sub(r"^0\.(module\.)?", "", str(key))
        pattern = next((pattern for pattern in _KEYS if re.fullmatch(pattern, short)), None)
        if pattern is None or not isinstance(tensor, Tensor):
            raise InputError(
                f"{path}: {key!r} is not part of a standard AWD-LSTM. QRNNs and custom heads cannot be read."
            )
        if (name := _KEYS[pattern]) is not None:
            state[re.sub(pattern, name, short)] = tensor
    if not {"model.embeddings.weight", "model.layers.0.weight_hh_l0"} <= state.keys():
        raise InputError(f"{path} holds no AWD-LSTM. Give the file that fastai's `save` or `save_encoder` wrote.")
    return state


def _tokenizer(words: list[str], path: Path, is_v1: bool) -> UlmfitTokenizer:
    is_paper_era = "_unk_" in words[:2]
    keys: dict[str, None] = {}
    for row, word in enumerate(words):
        key = _PAPER_ERA_TOKENS.get(word, word) if is_paper_era else word
        # v2 fills its vocabulary up with `xxfake`, and every row needs its own name.
        keys[f"{key} {row}" if key in keys else key] = None
    if missing := [token for token in ("xxunk", "xxpad") if token not in keys]:
        raise InputError(f"{path} lacks {missing[0]!r}, so it is not a fastai word vocabulary.")
    return UlmfitTokenizer.from_keys(list(keys), shortest_run=4 if is_v1 or is_paper_era else 3)


def _model(state: dict[str, Tensor], path: Path, tokenizer: UlmfitTokenizer, direction: str) -> UlmfitPreTrainedModel:
    matrix = state["model.embeddings.weight"]
    config = UlmfitConfig(
        hidden_size=matrix.shape[1],
        lstm_size=state["model.layers.0.weight_hh_l0"].shape[1],
        num_hidden_layers=sum(key.endswith("weight_hh_l0") for key in state),
        tie_word_embeddings=torch.equal(state.get("lm_head.weight", matrix), matrix),
        direction=direction,
        **vocabulary_settings(tokenizer),
    )
    model: UlmfitPreTrainedModel
    if "lm_head.weight" in state:
        model = UlmfitForCausalLM(config)
    elif "classifier.output.weight" in state:
        config.num_labels, config.classifier_hidden_size = state["classifier.output.weight"].shape
        if "classifier.output.bias" not in state:  # v2, which also reads in other chunks.
            config.bptt, config.max_pooled_tokens = 72, 1440
        model = UlmfitForSequenceClassification(config)
        logger.warning("fastai's weights do not name their classes; they are LABEL_0, LABEL_1, ... in fastai's order.")
    else:
        model, state = UlmfitModel(config), {key.removeprefix("model."): value for key, value in state.items()}
    fresh = model.state_dict()
    # What fastai leaves out starts at zero here.
    optional = (".bias", ".counts", ".num_batches_tracked")
    faulty = [key for key in state if key not in fresh or state[key].shape != fresh[key].shape]
    if faulty := faulty + [key for key in fresh if key not in state and not key.endswith(optional)]:
        raise InputError(
            f"{path}: {faulty[0]} is missing or has the wrong shape. Only one-direction AWD-LSTMs can be read."
        )
    model.load_state_dict(fresh | state)
    return model.eval()


def _ensemble(paths: Sequence[Path]) -> tuple[UlmfitPreTrainedModel, UlmfitTokenizer]:
    members = []
    for path in paths:
        saved_as = (
            UlmfitConfig.get_config_dict(path)[0].get("architectures") if (path / "config.json").exists() else None
        )
        if saved_as != [UlmfitForSequenceClassification.__name__]:
            raise InputError(f"{path} is not a ULMFiT classifier. An ensemble needs two ULMFiT classifiers.")
        members.append((UlmfitForSequenceClassification.from_pretrained(path), UlmfitTokenizer.from_pretrained(path)))
    (forward, tokenizer), (backward, other) = sorted(members, key=lambda member: member[0].config.reads_backward)
    if set(tokenizer.words) != set(other.words):
        raise InputError("The two classifiers have different vocabularies. Train both directions on the same text.")
    try:
        return UlmfitForSequenceClassification.from_directions(
            forward, transfer_vocabulary(backward, other, tokenizer)
        ), tokenizer
    except ValueError as error:
        raise InputError(str(error)) from None
