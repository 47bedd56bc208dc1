"""Opens a MODEL, a folder or a Hub id, with errors that name the cause. No code of the checkpoint's is ever run."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.constants import is_offline_mode
from safetensors import SafetensorError
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.utils import cached_file

from .._hub import is_gated, outage, time_limit
from ..base.configuration_base import EncoderConfig
from ..errors import InputError, cause_of, suggestion
from .names import refuse_missing_folder
from .reaching import is_cached, known_outage, outage_error
from .registration import METHOD_NAMES, model_classes

logger = logging.getLogger(__name__)

ModelName = str | os.PathLike[str]
# Other tokenizers keep these beside `tokenizer.json`. A `*.model` of another name may be a pickle.
VOCABULARY_FILES = (
    "vocab.json", "vocab.txt", "merges.txt", "added_tokens.json", "tokenizer.model", "spiece.model", "spm.model",
    "sentencepiece.model", "sentencepiece.bpe.model",
)  # fmt: skip
# What decides a model's answers, apart from the code that it may carry.
MODEL_FILES = (
    "config.json", "generation_config.json", "model.safetensors", "model-?????-of-?????.safetensors",
    "model.safetensors.index.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
    *VOCABULARY_FILES,
)  # fmt: skip
ALL_MODEL_FILES = (*MODEL_FILES, "pytorch_model*", "*.py", "README.md", "training_log.json")

# `resize_token_embeddings` can pad the embedding matrix to a round size.
_ROUND_ROWS = 8  # A round size is a multiple of this.
_SPARE_ROWS_LIMIT = 128  # Padding adds fewer rows than this.
_SHAPE_SETTING = re.compile("layers?$|highways|size$")  # The config's fields that decide the weights' shapes.
_RESTORE_CONFIG = "Put back the config.json that was saved with them."


def model_files(name: ModelName | None, patterns: Collection[str] = (*MODEL_FILES, "pytorch_model*")) -> list[Path]:
    """Return the files in a model's folder that match the patterns. A Hub id has none."""
    if not name:
        return []
    files = []
    for pattern in patterns:
        files.extend(sorted(Path(name).glob(pattern)))
    return files


def pick_device(device: str | None) -> str:
    """Return `device` if this machine has it; by default its accelerator, or else the CPU.

    MPS has to be asked for: it keeps a compiled graph for each shape of batch, and cannot join several processes.
    """
    present = ["cpu"]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator:
        present.append(accelerator.type)
    if device is None:
        return "cpu" if "mps" in present else present[-1]
    if device not in present:
        raise InputError(f"There is no device {device!r} on this machine. Choose from: {', '.join(present)}.")
    return device


@contextmanager
def opening(name: ModelName) -> Iterator[dict[str, bool]]:
    """Yield the options for a call of transformers that reads `name`, and turn its errors into true messages.

    This also hides transformers' report on new heads, which are the point of fine-tuning.
    """
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with ExitStack() as stack:
            if not Path(name).is_dir():
                stack.enter_context(time_limit())
            yield {"local_files_only": known_outage(name) is not None}
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError | ValueError | SafetensorError) or outage(error):
            raise _loading_error(name, error) from None
        raise
    finally:
        transformers.logging.set_verbosity(verbosity)


def _loading_error(name: ModelName, error: Exception) -> InputError:
    """Return an error that names the true cause of transformers' failure to read a model."""
    cause = cause_of(error)
    if Path(name).is_dir():
        return InputError(f"{name}: cannot load this model. {cause}")
    if is_gated(error):
        return InputError(f"{name} is a gated model. Ask for access on its page, and log in with `hf auth login`.")
    reason = known_outage(name) or outage(error)
    if reason:
        return outage_error(name, reason)
    if isinstance(error, OSError) and (error.errno or isinstance(error.__cause__, PermissionError)):
        return InputError(f"Could not keep {name} in the cache ({cause}). Set HF_HOME to a writable folder with room.")
    hint = ""
    if "/" not in str(name):
        model_folders = [file.parent.name for file in Path().glob("*/config.json")]
        hint = suggestion(str(name), [*METHOD_NAMES, *model_folders])
    if is_offline_mode():
        return InputError(f"{name} is neither a model folder nor in the cache, and HF_HUB_OFFLINE is set.{hint}")
    if is_cached(name):
        return InputError(f"{name}: cannot load this model. {cause}")
    return InputError(f"{name} is neither a model folder nor a model on the Hub ({cause}).{hint}")


def model_file(name: ModelName, file: str) -> Path | None:
    """Return the path of one of a model's files, downloaded if need be, or None if it has no such file."""
    try:
        with opening(name) as options:
            return Path(cached_file(name, file, **options))
    except InputError:
        return None


def load_config(name: ModelName) -> PreTrainedConfig:
    """Return a model's config, or say what `name` is if it is no model."""
    path = Path(name)
    if path.is_file():
        raise InputError(f"{name} is a file, and a model is a folder. For another tool's file, run `convert` first.")
    if path.is_dir() and not (path / "config.json").exists():
        raise InputError(f"{name} holds no model: it has no config.json. {_fix_for_missing_config(path)}")
    if not path.exists():
        if str(name) in METHOD_NAMES:
            raise InputError(
                f"{name} is a method, not a trained model. Give the folder that `pretrain` or `train` wrote."
            )
        refuse_missing_folder(name)
    with opening(name) as hub_options:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)


def _fix_for_missing_config(folder: Path) -> str:
    if (folder / "predictor.json").exists():
        return "It is an ONNX export: run its predict.py, as docs/deploying.md shows."
    if (folder / "adapter_config.json").exists():
        return "It is a peft adapter: call merge_and_unload(), and save that model."
    if (folder / "checkpoints").is_dir():
        return "Finish its run with --resume."
    return "Give the folder of a saved model."


def head_of(config: PreTrainedConfig) -> str:
    """Return the suffix of the class that a checkpoint was saved from."""
    architectures = config.architectures or ["Model"]
    saved_as = architectures[0].replace("LMHeadModel", "ForCausalLM")
    for suffix in model_classes(config):
        if saved_as.endswith(suffix):
            return suffix
    return "Model"


def load_tokenizer(name: ModelName, config: PreTrainedConfig) -> TokenizersBackend:
    """Return a model's tokenizer, after checking that it fits `config`, the one that was saved with it."""
    folder = Path(name)
    if folder.is_dir() and not any(folder.glob("tokenizer*.json")):
        raise InputError(f"{name} has no tokenizer. Save it there with tokenizer.save_pretrained(...).")
    with opening(name) as hub_options:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub_options)
    if isinstance(config, EncoderConfig):
        n_tokens = len(tokenizer)
        n_rows = config.token_count
        is_padded = 0 < n_rows - n_tokens < _SPARE_ROWS_LIMIT and n_rows % _ROUND_ROWS == 0
        fits = n_tokens == n_rows or is_padded
    else:
        # Published models often have spare rows, or added tokens that they never meet.
        n_tokens = tokenizer.vocab_size
        n_rows = getattr(config, "vocab_size", n_tokens)
        fits = n_tokens <= n_rows
    if not fits:
        raise InputError(
            f"{name}: the tokenizer has {n_tokens:,} tokens and the weights are for {n_rows:,}. "
            "Put back the tokenizer that was saved with these weights."
        )
    return tokenizer


def load_weights(name: ModelName, config: PreTrainedConfig, head: str, new_head: bool = False) -> PreTrainedModel:
    """Return the model with this config and head, after checking that the saved weights fit it.

    With `new_head`, weights outside the base model may be missing or of another shape, and then start fresh.
    """
    classes = model_classes(config)
    if head not in classes:
        raise InputError(
            f"{name} is a {config.model_type} model, which has no {head} class. Start from its base model."
        )
    return load_as(classes[head], name, config, new_head)


def load_as(
    model_class: type[PreTrainedModel], name: ModelName, config: PreTrainedConfig, new_head: bool = False
) -> PreTrainedModel:
    """Return what `load_weights` does, for a class or an Auto class that is known."""
    with opening(name) as hub_options:
        model, report = model_class.from_pretrained(
            name,
            config=config,
            output_loading_info=True,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            **hub_options,
        )
    changed_settings = _changed_shape_settings(load_config(name), config)
    _refuse_unloaded_weights(name, _unloaded_weights(model, report, new_head), changed_settings)
    dropped = _weights_of_dropped_layers(model, report["unexpected_keys"], new_head)
    if dropped:
        cause = f"{name}: the config has fewer layers than the weights, which leaves out {min(dropped)} and others."
        if all(setting.endswith("size") for setting in changed_settings):
            raise InputError(f"{cause} {_RESTORE_CONFIG}")
        logger.warning(cause)  # The user has asked for fewer.
    broken = _first_broken_weight(model)
    if broken:
        raise InputError(f"{name}: {broken} holds NaN or infinite values. Train again with a lower learning rate.")
    return model


def _changed_shape_settings(saved: PreTrainedConfig, wanted: PreTrainedConfig) -> list[str]:
    """Return the names of the sizes and numbers of layers in which `wanted` differs from the saved config."""
    saved_values = saved.to_dict()
    changed = [key for key, value in wanted.to_dict().items() if value != saved_values.get(key)]
    return [key for key in changed if _SHAPE_SETTING.search(key)]


def _unloaded_weights(model: PreTrainedModel, report: dict[str, Any], new_head: bool) -> set[str]:
    """Return the names of the weights that the checkpoint should have given, and lacks or has in another shape."""
    keys = set(report["missing_keys"])
    keys.update(key for key, *_ in report["mismatched_keys"])
    if new_head and model.base_model is not model:
        keys = {key for key in keys if key.startswith(f"{model.base_model_prefix}.")}
    return {key for key in keys if ".pooler." not in f".{key}"}


def _refuse_unloaded_weights(name: ModelName, keys: set[str], changed_settings: list[str]) -> None:
    if not keys:
        return
    fix = _RESTORE_CONFIG
    if changed_settings:
        fix = "A trained model's sizes cannot be changed. For other sizes, start from a METHOD name."
    raise InputError(
        f"{name}: {len(keys)} weight(s) are missing or do not fit the settings, such as {min(keys)}. {fix}"
    )


def _weights_of_dropped_layers(model: PreTrainedModel, unexpected_keys: Iterable[str], new_head: bool) -> list[str]:
    """Return the names of the checkpoint's unused weights that the model has too, under another layer's number."""

    def without_layer_number(key: str) -> str:
        return re.sub(r"\.\d+\.", ".", key.removeprefix(f"{model.base_model_prefix}."))

    loaded_part = model.base_model if new_head else model
    known = {without_layer_number(key) for key in loaded_part.state_dict()}
    return [key for key in unexpected_keys if without_layer_number(key) in known]


def _first_broken_weight(model: PreTrainedModel) -> str | None:
    """Return the name of the first parameter that is not finite, or of the first buffer that holds NaN."""
    for key, parameter in model.named_parameters():
        if not parameter.sum().isfinite():
            return key
    for key, buffer in model.named_buffers():
        if buffer.numel() and buffer.is_floating_point() and buffer.max().isnan():
            return key
    return None


def load_model(name: ModelName, device: str | None = None) -> tuple[PreTrainedModel, TokenizersBackend]:
    """Return the model with the head that it was saved with, and its tokenizer."""
    config = load_config(name)
    device = pick_device(device)
    model = load_weights(name, config, head_of(config)).to(device)
    return model, load_tokenizer(name, config)


def save_tokenizer(tokenizer: TokenizersBackend, folder: Path) -> None:
    """Save a tokenizer so that transformers 4, which optimum and many servers still use, loads a stock one too."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_text("utf-8"))
    if "auto_map" in settings:
        return
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"  # Its name in both versions.
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", "utf-8")
