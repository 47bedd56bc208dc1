"""Opens a MODEL, a folder or a Hub id, with errors that name the cause. No code of the checkpoint's is ever run."""

import json
import logging
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path

import torch
import transformers
from huggingface_hub.constants import is_offline_mode
from safetensors import SafetensorError
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.utils import cached_file

from .._hub import is_gated, outage, time_limit
from ..base.configuration_base import EncoderConfig
from ..errors import InputError, cause_of, suggestion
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


def model_files(name: ModelName | None, patterns: Collection[str] = (*MODEL_FILES, "pytorch_model*")) -> list[Path]:
    """A Hub id has none."""
    return [file for pattern in patterns for file in sorted(Path(name).glob(pattern))] if name else []


def pick_device(device: str | None) -> str:
    """`device` if this machine has it; by default its accelerator, or else the CPU.

    MPS has to be asked for: it keeps a compiled graph for each shape of batch, and cannot join several processes.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = ["cpu", *([accelerator.type] if accelerator else [])]
    if device is not None and device not in present:
        raise InputError(f"There is no device {device!r} on this machine. Choose from: {', '.join(present)}.")
    return device or next(name for name in reversed(present) if name != "mps")


@contextmanager
def opening(name: ModelName) -> Iterator[dict[str, bool]]:
    """Yield the options for a call of transformers that reads `name`, and turn its errors into true messages.

    This also hides transformers' report on new heads, which are the point of fine-tuning.
    """
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with nullcontext() if Path(name).is_dir() else time_limit():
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
    cause = cause_of(error)
    if Path(name).is_dir():
        return InputError(f"{name}: cannot load this model. {cause}")
    if is_gated(error):
        return InputError(f"{name} is a gated model. Ask for access on its page, and log in with `hf auth login`.")
    if reason := known_outage(name) or outage(error):
        return outage_error(name, reason)
    if isinstance(error, OSError) and (error.errno or isinstance(error.__cause__, PermissionError)):
        return InputError(f"Could not keep {name} in the cache ({cause}). Set HF_HOME to a writable folder with room.")
    hint = suggestion(str(name), METHOD_NAMES) if "/" not in str(name) else ""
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
    path = Path(name)
    if path.is_file():
        raise InputError(f"{name} is a file, and a model is a folder. For another tool's file, run `convert` first.")
    if path.is_dir() and not (path / "config.json").exists():
        fix = (
            "Finish its run with --resume." if (path / "checkpoints").is_dir() else "Give the folder of a saved model."
        )
        if (path / "adapter_config.json").exists():
            fix = "It is a peft adapter: call merge_and_unload(), and save that model."
        if (path / "predictor.json").exists():
            fix = "It is an ONNX export: run its predict.py, as docs/deploying.md shows."
        raise InputError(f"{name} holds no model: it has no config.json. {fix}")
    if not path.exists() and str(name) in METHOD_NAMES:
        raise InputError(f"{name} is a method, not a trained model. Give the folder that `pretrain` or `train` wrote.")
    if not path.exists() and (path.is_absolute() or str(name).startswith(".") or len(path.parts) > 2):
        raise InputError(f"{name}: no such folder. Check the path.")
    with opening(name) as hub_options:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)


def head_of(config: PreTrainedConfig) -> str:
    """The suffix of the class that a checkpoint was saved from."""
    saved_as = (config.architectures or ["Model"])[0].replace("LMHeadModel", "ForCausalLM")
    return next((suffix for suffix in model_classes(config) if saved_as.endswith(suffix)), "Model")


def load_tokenizer(name: ModelName, config: PreTrainedConfig) -> TokenizersBackend:
    """`config` is the one that was saved with it."""
    folder = Path(name)
    if folder.is_dir() and not any(folder.glob("tokenizer*.json")):
        raise InputError(f"{name} has no tokenizer. Save it there with tokenizer.save_pretrained(...).")
    with opening(name) as hub_options:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub_options)
    if isinstance(config, EncoderConfig):
        tokens, rows = len(tokenizer), config.token_count
        # `resize_token_embeddings` can pad the matrix to a round size.
        fits = tokens == rows or (0 < rows - tokens < 128 and rows % 8 == 0)
    else:
        # Published models often have spare rows, or added tokens that they never meet.
        tokens, rows = tokenizer.vocab_size, getattr(config, "vocab_size", tokenizer.vocab_size)
        fits = tokens <= rows
    if not fits:
        raise InputError(
            f"{name}: the tokenizer has {tokens:,} tokens and the weights are for {rows:,}. "
            "Put back the tokenizer that was saved with these weights."
        )
    return tokenizer


def load_weights(name: ModelName, config: PreTrainedConfig, head: str, new_head: bool = False) -> PreTrainedModel:
    """With `new_head`, weights outside the base model may be missing or of another shape, and then start fresh."""
    options = {"dtype": torch.float32, "trust_remote_code": False, "ignore_mismatched_sizes": True}
    if head not in model_classes(config):
        raise InputError(
            f"{name} is a {config.model_type} model, which has no {head} class. Start from its base model."
        )
    with opening(name) as hub_options:
        model, report = model_classes(config)[head].from_pretrained(
            name, config=config, output_loading_info=True, **options, **hub_options
        )
    faulty = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    faulty = {key for key in faulty if ".pooler." not in f".{key}" and (key.startswith(prefix) or not new_head)}
    saved, wanted = load_config(name).to_dict(), config.to_dict()
    changed = [key for key in wanted if wanted[key] != saved.get(key) and re.search("layers?$|highways|size$", key)]
    restore = "Put back the config.json that was saved with them."
    if faulty:
        fix = (
            "A trained model's sizes cannot be changed. For other sizes, start from a METHOD name."
            if changed
            else restore
        )
        raise InputError(
            f"{name}: {len(faulty)} weight(s) are missing or do not fit the settings, such as {min(faulty)}. {fix}"
        )

    def in_any_layer(key: str) -> str:
        return re.sub(r"\.\d+\.", ".", key.removeprefix(f"{model.base_model_prefix}."))

    layered = set(map(in_any_layer, (model.base_model if new_head else model).state_dict()))
    if dropped := [key for key in report["unexpected_keys"] if in_any_layer(key) in layered]:
        cause = f"{name}: the config has fewer layers than the weights, which leaves out {min(dropped)} and others."
        if all(key.endswith("size") for key in changed):
            raise InputError(f"{cause} {restore}")
        logger.warning(cause)  # The user has asked for fewer.
    weights = (key for key, value in model.named_parameters() if not value.sum().isfinite())
    if broken := next(chain(weights, (key for key, value in model.named_buffers() if value.isnan().any())), None):
        raise InputError(f"{name}: {broken} holds NaN or infinite values. Train again with a lower learning rate.")
    return model


def load_model(name: ModelName, device: str | None = None) -> tuple[PreTrainedModel, TokenizersBackend]:
    """The model with the head that it was saved with, and its tokenizer."""
    config, device = load_config(name), pick_device(device)
    return load_weights(name, config, head_of(config)).to(device), load_tokenizer(name, config)


def save_tokenizer(tokenizer: TokenizersBackend, folder: Path) -> None:
    """Save it so that transformers 4, which optimum and many servers still use, loads a stock one too."""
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
