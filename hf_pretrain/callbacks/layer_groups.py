"""Finds a model's embeddings, layers and head from its structure alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from ..errors import InputError

GroupPatterns = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class LayerGroup:
    """A layer group is a set of named parameters that share a learning rate and are unfrozen together."""

    name: str
    parameters: dict[str, nn.Parameter]

    @property
    def size(self) -> int:
        """Return the number of weights in the group."""
        return sum(parameter.numel() for parameter in self.parameters.values())


def without_peft(model: Any) -> Any:
    """Return the model inside any peft wrapper."""
    if hasattr(model, "get_base_model"):
        return model.get_base_model()
    return model


def layer_groups(model: nn.Module, groups: GroupPatterns | None = None) -> list[LayerGroup]:
    """Return every parameter once, in groups from the bottom to the top: embeddings, each layer, head.

    A layer is an element of a `ModuleList` in the base model. What follows a stack inside the same module, such as a
    final norm, joins its last layer. A pooler, and embeddings tied to the output layer, belong to the head.

    Args:
        model: Any torch model.
        groups: Overrides the search. Maps each group's name, bottom first, to the names of its modules or
            parameters, with `*` as a wildcard. The first group that matches takes a parameter.

    Examples:
        ```python
        print([group.name for group in hf_pretrain.layer_groups(model)])
        ```
    """
    model = without_peft(model)  # Parameter names are those of the model inside any wrapper.
    parameters = dict(model.named_parameters())
    if groups is None:
        group_of = _groups_by_structure(model)
        below_head = [group for group in group_of.values() if group != "head"]
        order = ["embeddings", *below_head, "head"]
    else:
        group_of = _groups_by_patterns(list(parameters), groups)
        order = list(groups)

    members: dict[str, dict[str, nn.Parameter]] = {group: {} for group in order}
    for name, group in group_of.items():
        members[group][name] = parameters[name]
    return [LayerGroup(group, members[group]) for group in members if members[group]]


def _groups_by_structure(model: nn.Module) -> dict[str, str]:
    """Return the name of each parameter's group, found from where the parameter lies in the model."""
    modules = dict(model.named_modules())
    base_name = _base_model_name(model)
    stacks = _layer_stacks(modules, base_name)
    bodies = _bodies(base_name, stacks)
    output_ids = _output_embedding_ids(model)

    group_of = {}
    last_layer = None
    for name, parameter in model.named_parameters():
        stack = _first_that_holds(name, stacks)
        is_embedding = isinstance(modules[_parent(name)], nn.Embedding)
        if id(parameter) in output_ids or not _is_inside(name, base_name) or "pooler" in name.split("."):
            group_of[name] = "head"
        elif stack:
            index = name.removeprefix(f"{stack}.").partition(".")[0]
            last_layer = f"{stack}.{index}".removeprefix(f"{base_name}.")
            group_of[name] = last_layer
        elif last_layer is None or is_embedding:
            group_of[name] = "embeddings"
        elif _first_that_holds(name, bodies):
            group_of[name] = last_layer
        else:
            group_of[name] = "head"
    return group_of


def _base_model_name(model: nn.Module) -> str:
    """Return the name of the module under the task's head, which is empty if the model is its own base."""
    base = getattr(model, "base_model", model)
    for name, module in model.named_modules():
        if module is base:
            return name
    return ""


def _layer_stacks(modules: dict[str, nn.Module], base_name: str) -> list[str]:
    """Return the names of the base model's outermost `ModuleList`s."""
    stacks: list[str] = []
    for name, module in modules.items():
        is_nested = any(_is_inside(name, stack) for stack in stacks)
        if isinstance(module, nn.ModuleList) and _is_inside(name, base_name) and not is_nested:
            stacks.append(name)
    return stacks


def _bodies(base_name: str, stacks: list[str]) -> list[str]:
    """Return the names of the modules inside which whatever follows a stack joins its last layer."""
    if base_name:
        return [base_name]
    # Where the model is its own base, as T5 is, the parts that hold a stack stand in for the base.
    return [_parent(stack) for stack in stacks if "." in stack]


def _output_embedding_ids(model: nn.Module) -> set[int]:
    """Return the ids of the output layer's parameters, which may be tied to the input embeddings."""
    if not hasattr(model, "get_output_embeddings"):
        return set()
    output = model.get_output_embeddings()  # type: ignore[operator]
    if output is None:
        return set()
    return {id(parameter) for parameter in output.parameters()}


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _is_inside(name: str, module: str) -> bool:
    """Return whether `name` is `module` or a part of it. The empty name stands for the whole model."""
    return not module or name == module or name.startswith(f"{module}.")


def _first_that_holds(name: str, modules: list[str]) -> str | None:
    """Return the first of `modules` that `name` is inside."""
    return next((module for module in modules if _is_inside(name, module)), None)


def _groups_by_patterns(names: list[str], groups: GroupPatterns) -> dict[str, str]:
    """Return the name of each parameter's group, which is the first that has a pattern for it."""
    group_of: dict[str, str] = {}
    for group, patterns in groups.items():
        if isinstance(patterns, str):
            patterns = [patterns]
        matches = [name for name in names if name not in group_of and _matches(name, patterns)]
        if not matches:
            raise InputError(
                f"Group {group!r} matches no parameter, outside the earlier groups, with {list(patterns)}. "
                f"Names look like {names[0]!r}."
            )
        group_of |= dict.fromkeys(matches, group)
    missing = [name for name in names if name not in group_of]
    if missing:
        raise InputError(
            f"{len(missing)} parameters are in no group, such as {missing[0]!r}. Add them, or end with '*'."
        )
    return group_of


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern names the parameter, or a module that holds it."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*") for pattern in patterns)
