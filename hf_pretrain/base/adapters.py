"""Makes peft train and save the whole head. It otherwise does so only for a module called `classifier` or `score`."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from torch import nn
from transformers import PreTrainedModel


def _head_modules(module: nn.Module, name: str = "") -> Iterator[str]:
    """The largest modules outside the encoder that peft can copy."""
    if not module.state_dict() or hasattr(module, "modules_to_save"):
        return
    has_adapter = any(hasattr(one, "base_layer") for one in module.modules())
    if hasattr(module, "base_layer"):
        yield f"{name}.base_layer"  # An adapter is useless without the new, random weights under it.
    elif has_adapter or isinstance(module, PreTrainedModel | nn.ModuleDict | nn.ModuleList):
        for part, child in module.named_children():
            if child is not getattr(module, "base_model", None):
                yield from _head_modules(child, f"{name}.{part}".removeprefix("."))
    else:
        yield name


def train_heads(model: PreTrainedModel, peft_configs: Mapping[str, Any]) -> None:
    """For when peft has just added its layers."""
    for adapter, config in peft_configs.items():
        is_for_head = config.task_type in ("SEQ_CLS", "TOKEN_CLS") and hasattr(config, "modules_to_save")
        # A saved adapter names the modules that it has. Only a new one's config was given this very string.
        name = config.base_model_name_or_path
        is_new = not config.inference_mode and (not name or name is model.name_or_path)
        if is_for_head and is_new and (names := list(_head_modules(model))):
            config.modules_to_save = [*(config.modules_to_save or ()), *names]
            import_module("peft.utils.other").set_additional_trainable_modules(
                model, config, model.config.to_dict(), adapter
            )
