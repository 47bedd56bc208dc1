"""Everything that users' programs and files may rely on. Lines may be added to the snapshot, and never changed.

To add what is new: python tests/compatibility/test_public_surface.py
"""

import inspect
import re

import transformers
from toy import ROOT
from typer.main import get_command

import hf_pretrain
from hf_pretrain.cli.main import app
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.base import TASKS
from hf_pretrain.training.settings import option_types

SNAPSHOT = ROOT / "tests" / "fixtures" / "public_surface.txt"
# A program that leaves these out still works, and trains a better model. The argument keeps its name and its place.
IMPROVED_DEFAULTS = {
    "CrossViewCallback(3: average_decay=0.998)": "CrossViewCallback(3: average_decay=None)",
    "CrossViewCallback(4: delay=0.0)": "CrossViewCallback(4: delay=None)",
    "Method(11: most_epochs=10)": "Method(11: most_epochs=4)",
    # These disagreed with the tokenizers. A saved config holds its own.
    "Gpt1Config.eos_token_id=None": "Gpt1Config.eos_token_id=1",
    "UlmfitConfig.bos_token_id=None": "UlmfitConfig.bos_token_id=2",
    "UlmfitConfig.pad_token_id=0": "UlmfitConfig.pad_token_id=1",
    "UlmfitConfig.unk_token_id=1": "UlmfitConfig.unk_token_id=0",
}


def parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({place}: {parameter.name}{default})"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("hf_pretrain")


def surface():
    for name in hf_pretrain.__all__:
        yield name
        value = getattr(hf_pretrain, name)
        if isinstance(value, type) and issubclass(value, transformers.PreTrainedConfig):
            fields = {field for cls in value.__mro__ if is_ours(cls) for field in cls.__annotations__}
            yield from (f"{name}.{field}={getattr(value(), field)!r}" for field in sorted(fields))
            yield f"{name}.model_type={value.model_type}"
        elif isinstance(value, type) and issubclass(value, transformers.PreTrainedModel):
            yield from (
                f"{name}.forward({key})"
                for key in inspect.signature(value.forward).parameters
                if key not in ("self", "kwargs")
            )
        elif inspect.isfunction(value) or is_ours(value.__init__):
            yield from parameters(name, value)
    yield from (f"--set {name}" for name in option_types())
    yield from (f"method {name} {task}" for name, method in METHODS.items() for task in method.tasks)
    yield from (f"pipeline {task.pipeline_name}" for task in TASKS.values() if task.pipeline_name)
    for name, command in get_command(app).commands.items():
        yield from (f"hf-pretrain {name} {option}" for parameter in command.params for option in parameter.opts)


def test_nothing_public_has_gone_or_changed_and_all_that_is_new_is_recorded():
    recorded, present = set(SNAPSHOT.read_text().splitlines()), set(surface())
    # An argument that was required may have become optional.
    relaxed = {re.sub(r"=.*\)$", ")", line) for line in present}
    improved = {old for old, new in IMPROVED_DEFAULTS.items() if new in present}
    assert sorted(recorded - present - relaxed - improved) == []
    assert sorted(present - recorded) == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(sorted({*SNAPSHOT.read_text().splitlines(), *surface()})) + "\n")
