"""Reads what sentence-transformers saves beside a Transformer: its pooling, dense layers, prompt and length."""

import json
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from torch import Tensor
from transformers.modeling_utils import load_state_dict

from ...errors import InputError
from ...hub.loading import model_file, opening

Fields = dict[str, Any]

# Before `pooling_mode`, each pooling had a switch. Several are joined in this order.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass
class SentenceModules:
    """These say how an encoder's authors embed a text. The defaults are for a model that has no such files.

    Attributes:
        max_length: The most tokens that it was meant to read, if the files say.
        pools_prompt: Whether the prompt's tokens are pooled with the text's.
        dense_layers: As in `SentenceEncoderConfig`.
        dense_weights: Those of each dense layer.
    """

    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""
    pooling: list[str] = field(default_factory=lambda: ["mean"])
    pools_prompt: bool = True
    dense_layers: list[Fields] = field(default_factory=list)
    dense_weights: list[dict[str, Tensor]] = field(default_factory=list)


def _read_json(name: str, file: str) -> Any:
    """Return the content of one of a model's files, or None if it has no such file."""
    path = model_file(name, file)
    if path is None:
        return None
    with opening(name):
        return json.loads(path.read_bytes())


def _module_file(name: str, module: Fields, *files: str) -> Path:
    """Return the first of `files` that a module's folder has."""
    for file in files:
        path = model_file(name, str(PurePosixPath(module["path"], file)))
        if path is not None:
            return path
    raise InputError(f"{name}: modules.json lists {module['path']}, whose {files[0]} is missing. Get the whole model.")


def _module_config(name: str, module: Fields) -> Fields:
    with opening(name):
        return json.loads(_module_file(name, module, "config.json").read_bytes())


def _poolings(config: Fields) -> list[str]:
    mode = config.get("pooling_mode")
    if mode is None:
        return [pooling for switch, pooling in _POOLING_SWITCHES.items() if config.get(switch)]
    return [mode] if isinstance(mode, str) else mode


def _prompt(name: str) -> str:
    """Return the prompt for classification if there is one, and otherwise the default one."""
    settings = _read_json(name, "config_sentence_transformers.json") or {}
    prompts = settings.get("prompts") or {}
    for key in ("classification", "Classification", settings.get("default_prompt_name")):
        if key in prompts:
            return prompts[key] or ""
    return ""


def _dense_layer(config: Fields, normalizes_input: bool) -> Fields:
    return {
        "out_features": config["out_features"],
        "bias": config.get("bias", True),
        "activation": config.get("activation_function", "Tanh").rpartition(".")[2],
        "use_residual": config.get("use_residual", False),
        "normalizes_input": normalizes_input,
    }


def read_modules(name: str) -> SentenceModules:
    """Return the modules of a folder or a Hub model. A last `Normalize` is passed over, since the head has its own."""
    listed = _read_json(name, "modules.json")
    if listed is None:
        return SentenceModules()
    settings = _read_json(name, "sentence_bert_config.json") or {}
    modules = SentenceModules(settings.get("max_seq_length"), settings.get("do_lower_case", False), _prompt(name))
    previous_kind = None
    for module in listed:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = _module_config(name, module)
            modules.pooling = _poolings(config)
            modules.pools_prompt = config.get("include_prompt", True)
        elif kind == "Dense":
            modules.dense_layers.append(_dense_layer(_module_config(name, module), previous_kind == "Normalize"))
            with opening(name):
                weights = load_state_dict(str(_module_file(name, module, *_WEIGHT_FILES)), weights_only=True)
            modules.dense_weights.append(weights)
        elif kind not in ("Transformer", "Normalize"):
            raise InputError(
                f"{name} has a {kind} module, and only Transformer, Pooling, Dense and Normalize can be read."
            )
        previous_kind = kind
    return modules
