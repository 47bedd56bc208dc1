"""Finds a model's embeddings, layers and head from its structure alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import nn

from ..errors import InputError

GroupPatterns = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class LayerGroup:
    name: str
    parameters: dict[str, nn.Parameter]

    @property
    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters.values())


def layer_groups(model: nn.Module, groups: GroupPatterns | None = None) -> list[LayerGroup]:
    """Every parameter once, in groups from the bottom to the top: embeddings, each layer, head.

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
    # Parameter names are those of the model inside any peft wrapper.
    model = model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model  # type: ignore[operator]
    parameters = dict(model.named_parameters())
    owners = _by_structure(model) if groups is None else _by_patterns(list(parameters), groups)
    order = (
        ["embeddings", *(owner for owner in owners.values() if owner != "head"), "head"] if groups is None else groups
    )
    found = [
        LayerGroup(group, {name: parameters[name] for name, owner in owners.items() if owner == group})
        for group in dict.fromkeys(order)
    ]
    return [group for group in found if group.parameters]


def _is_inside(name: str, module: str) -> bool:
    return not module or name == module or name.startswith(f"{module}.")


def _by_structure(model: nn.Module) -> dict[str, str]:
    base = getattr(model, "base_model", model)
    modules = dict(model.named_modules())
    base_name = next((name for name, module in modules.items() if module is base), "")
    stacks: list[str] = []
    for name, module in modules.items():
        is_nested = any(_is_inside(name, stack) for stack in stacks)
        if isinstance(module, nn.ModuleList) and _is_inside(name, base_name) and not is_nested:
            stacks.append(name)
    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    tied = {id(parameter) for parameter in output.parameters()} if output is not None else set()

    # Where the model is its own base, as T5 is, the parts that hold a stack stand in for the base.
    bodies = [base_name] if base_name else [stack.rpartition(".")[0] for stack in stacks if "." in stack]
    owners, last_layer = {}, None
    for name, parameter in model.named_parameters():
        is_embedding = isinstance(modules[name.rpartition(".")[0]], nn.Embedding)
        if id(parameter) in tied or not _is_inside(name, base_name) or "pooler" in name.split("."):
            owners[name] = "head"
        elif stack := next((stack for stack in stacks if _is_inside(name, stack)), None):
            index = name.removeprefix(f"{stack}.").partition(".")[0]
            owners[name] = last_layer = f"{stack}.{index}".removeprefix(f"{base_name}.")
        elif last_layer is None or is_embedding:
            owners[name] = "embeddings"
        else:
            owners[name] = last_layer if any(_is_inside(name, body) for body in bodies) else "head"
    return owners


def _by_patterns(names: list[str], groups: GroupPatterns) -> dict[str, str]:
    owners: dict[str, str] = {}
    for group, patterns in groups.items():
        patterns = [patterns] if isinstance(patterns, str) else patterns
        matches = [
            name
            for name in names
            if name not in owners
            and any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*") for glob in patterns)
        ]
        if not matches:
            raise InputError(
                f"Group {group!r} matches no parameter, outside the earlier groups, with {list(patterns)}. "
                f"Names look like {names[0]!r}."
            )
        owners |= dict.fromkeys(matches, group)
    if missing := [name for name in names if name not in owners]:
        raise InputError(
            f"{len(missing)} parameters are in no group, such as {missing[0]!r}. Add them, or end with '*'."
        )
    return owners
