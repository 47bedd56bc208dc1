"""Makes peft train and save the whole head. It otherwise does so only for a module called `classifier` or `score`."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from torch import nn
from transformers import PreTrainedModel


def _head_modules(module: nn.Module, name: str = "") -> Iterator[str]:
    """Yield the names of the largest modules outside the encoder that peft can copy."""
    if not module.state_dict() or hasattr(module, "modules_to_save"):
        return
    has_adapter = any(hasattr(submodule, "base_layer") for submodule in module.modules())
    if hasattr(module, "base_layer"):
        yield f"{name}.base_layer"  # An adapter is useless without the new, random weights under it.
    elif has_adapter or isinstance(module, PreTrainedModel | nn.ModuleDict | nn.ModuleList):
        for child_name, child in module.named_children():
            if child is not getattr(module, "base_model", None):
                yield from _head_modules(child, f"{name}.{child_name}".removeprefix("."))
    else:
        yield name


def _is_new_adapter(model: PreTrainedModel, peft_config: Any) -> bool:
    """Return whether an adapter is being made, and not loaded. A saved one names the modules that it has."""
    if peft_config.inference_mode:
        return False
    # Only a new adapter's config was given this very string.
    base_model_name = peft_config.base_model_name_or_path
    return not base_model_name or base_model_name is model.name_or_path


def train_heads(model: PreTrainedModel, peft_configs: Mapping[str, Any]) -> None:
    """Add the head to what each new adapter trains and saves. Call it when peft has just added its layers."""
    for adapter, peft_config in peft_configs.items():
        is_for_head = peft_config.task_type in ("SEQ_CLS", "TOKEN_CLS") and hasattr(peft_config, "modules_to_save")
        if not is_for_head or not _is_new_adapter(model, peft_config):
            continue
        head_modules = list(_head_modules(model))
        if head_modules:
            peft_config.modules_to_save = [*(peft_config.modules_to_save or ()), *head_modules]
            # An import statement would make transformers demand peft of everyone who loads this code.
            peft_utils = import_module("peft.utils.other")
            peft_utils.set_additional_trainable_modules(model, peft_config, model.config.to_dict(), adapter)
