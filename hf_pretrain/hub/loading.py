"""Opens a MODEL, a folder or a Hub id, with errors that name the cause. No code of the checkpoint's is ever run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from ..base.bundling import AUTO_CLASSES
from ..errors import InputError, suggestion
from ..models.table import COMMON_TASKS, METHODS, TASK_HEADS, method_of
from .registration import register

ModelName = str | os.PathLike[str]


@contextmanager
def _opening(name: ModelName) -> Iterator[None]:
    """Also hides transformers' report on new heads, which are the point of fine-tuning."""
    register()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if Path(name).is_dir():
            raise InputError(f"{name}: cannot load this model. {cause}") from None
        hint = suggestion(str(name), METHODS) if "/" not in str(name) else ""
        raise InputError(
            f"{name} is neither a model's folder nor a model that the Hub offers ({cause}).{hint}"
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_config(name: ModelName) -> Any:
    path = Path(name)
    if path.is_file():
        raise InputError(f"{name} is a file, and a model is a folder. For another tool's file, run `convert` first.")
    if path.is_dir() and not (path / "config.json").exists():
        fix = "Finish its run with --resume." if (path / "checkpoints").is_dir() else "Give a folder that has one."
        raise InputError(f"{name} holds no model: it has no config.json. {fix}")
    if not path.exists() and str(name) in METHODS:
        raise InputError(f"{name} is a method, not a trained model. Give the folder that `pretrain` or `train` wrote.")
    if not path.exists() and (path.is_absolute() or str(name).startswith(".") or len(path.parts) > 2):
        raise InputError(f"{name}: no such folder. Check the path.")
    with _opening(name):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def head_of(config: Any) -> str:
    """The suffix of the class that a checkpoint was saved from."""
    saved_as = (config.architectures or ["Model"])[0].replace("LMHeadModel", "ForCausalLM")
    method = method_of(config)
    heads = [
        "ForPreTraining",
        "ForCausalLM",
        *(TASK_HEADS[task] for task in (method.tasks if method else COMMON_TASKS)),
    ]
    return next((suffix for suffix in heads if saved_as.endswith(suffix)), "Model")


def task_of(config: Any) -> str | None:
    task = next((task for task, suffix in TASK_HEADS.items() if suffix == head_of(config)), None)
    is_similarity = getattr(config, "symmetric", False) or config.problem_type == "regression"
    return "similarity" if task == "classification" and is_similarity else task


def load_tokenizer(name: ModelName) -> Any:
    folder = Path(name)
    if folder.is_dir() and not any(folder.glob("tokenizer*.json")):
        raise InputError(f"{name} has no tokenizer. Save it there with tokenizer.save_pretrained(...).")
    with _opening(name):
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def load_weights(name: ModelName, config: Any, head: str, new_head: bool = False) -> Any:
    """With `new_head`, weights outside the base model may be missing or of another shape, and then start fresh."""
    with _opening(name):
        method = method_of(config)
        model_class = method.model_class(head) if method else getattr(transformers, AUTO_CLASSES[head])
        model, report = model_class.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    faulty = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    faulty = {key for key in faulty if ".pooler." not in f".{key}" and (key.startswith(prefix) or not new_head)}
    if faulty:
        raise InputError(
            f"{name}: {len(faulty)} weight(s) are missing or do not fit the settings, such as {min(faulty)}. "
            "A trained model's sizes cannot be changed; start from a METHOD name for that."
        )
    return model


def load_model(name: ModelName) -> tuple[Any, Any]:
    """The model with the head that it was saved with, on a GPU if there is one, and its tokenizer."""
    config = load_config(name)
    model = load_weights(name, config, head_of(config))
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), load_tokenizer(name)
