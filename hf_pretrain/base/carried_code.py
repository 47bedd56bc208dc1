"""How a model or a tokenizer saves its code, with or without this package."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from transformers.dynamic_module_utils import get_relative_import_files

# A class named <Prefix><suffix> in a method's modeling file is served by this Auto class.
AUTO_CLASSES = {
    "Model": "AutoModel",
    "ForPreTraining": "AutoModelForPreTraining",
    "ForCausalLM": "AutoModelForCausalLM",
    "ForMaskedLM": "AutoModelForMaskedLM",
    "ForSequenceClassification": "AutoModelForSequenceClassification",
    "ForTokenClassification": "AutoModelForTokenClassification",
    "ForMultipleChoice": "AutoModelForMultipleChoice",
    "ForConditionalGeneration": "AutoModelForSeq2SeqLM",
}


def base_name(module: str) -> str:
    """Return a module's name without its package."""
    return module.rpartition(".")[2]


def sibling(module: str, role: str) -> str:
    """Return the same method's module with another role: `a.modeling_x` and `pipelines` give `a.pipelines_x`."""
    package, dot, name = module.rpartition(".")
    family = name.partition("_")[2]
    return f"{package}{dot}{role}_{family}"


class CodeSaver:
    """Puts a method's code into a checkpoint."""

    # Installed by the package. A checkpoint's own code is bundled already, and needs only to be copied.
    bundler: ClassVar[Callable[[str, Path], None] | None] = None

    @classmethod
    def save(cls, module: str, folder: str | os.PathLike[str]) -> None:
        """Write `module` and the files that it imports into `folder`. A missing module is passed over."""
        spec = find_spec(module)
        if spec is None or spec.origin is None:
            return
        if cls.bundler is not None:
            cls.bundler(module, Path(folder))
            return
        for name in {spec.origin, *get_relative_import_files(spec.origin)}:
            file = Path(name)
            Path(folder, file.name).write_bytes(file.read_bytes())
