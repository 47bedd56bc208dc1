"""Copies a method's code into its checkpoint, so that it loads with `trust_remote_code=True` without this package."""

import os
import re
from importlib.util import find_spec, resolve_name
from pathlib import Path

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

# Relative ones, and those by which a method in another package reaches this one's shared code.
_BUNDLED_IMPORT = re.compile(r"(?m)^([ \t]*)from (\.+[\w.]+|hf_pretrain\.(?:base|layers)\.\w+) import")


def base_name(module: str) -> str:
    return module.rpartition(".")[2]


def bundle(module: str, folder: str | os.PathLike[str]) -> None:
    """Write `module` and all of ours that it imports into `folder`, flattened. A missing module is passed over."""
    pending, seen = [module], {module}
    while pending:
        name = pending.pop()
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            continue
        source = Path(spec.origin).read_text(encoding="utf-8")
        imported = {resolve_name(match[2], spec.parent) for match in _BUNDLED_IMPORT.finditer(source)}
        pending.extend(imported - seen)
        seen |= imported
        flat = _BUNDLED_IMPORT.sub(lambda match: f"{match[1]}from .{base_name(match[2])} import", source)
        (Path(folder) / f"{base_name(name)}.py").write_text(flat, encoding="utf-8")
