"""Merges the code that a method uses into a few files, which its checkpoints carry for `trust_remote_code=True`.

For a method whose modeling file is `modeling_x.py`, they are:

    configuration_x.py  The config.
    tokenization_x.py   The tokenizer.
    layers_x.py         The torch blocks that the models use.
    modeling_x.py       The encoder and its heads.
    tagging_x.py        The tagger and all that it alone uses. It is imported only when the tagger is asked for.
    pipelines_x.py      Pipelines, if the saved head has one of its own.

The tokenizer and the models share nothing but the config, at the price of a few repeated lines. A folder may get its
tokenizer from one release and its model from another, and neither must break the other's code.
"""

import json
import logging
import re
from collections.abc import Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from .carried_code import AUTO_CLASSES, base_name, sibling
from .definitions import Definition, MergeError, import_order, read_module, source_file
from .merging import MergedFile

__all__ = ["AUTO_CLASSES", "bundle", "carried_files", "carried_names", "merged_files"]

logger = logging.getLogger(__name__)

_ENTRY_ROLES = ("configuration", "tokenization", "modeling", "pipelines")
_ROLES = (*_ENTRY_ROLES, "layers", "tagging")
# The modules that earlier releases copied into checkpoints whole, beside those named for a method's entries.
_FORMERLY_CARRIED = {
    "adapters", "arguments", "blocks_gpt1", "bundling", "byte_pairs", "character_cnn", "characters",
    "configuration_base", "crf", "decoder_cross_view", "dropout", "encoder_cross_view", "exporting", "feature_table",
    "heads", "heads_cross_view", "language_modeling", "lexicon", "linear", "losses", "modeling_base", "ngrams",
    "normalization", "parser_cross_view", "pooling", "projected_lstm", "recurrent", "recurrent_base",
    "sampling_word2vec", "scalar_mix", "scripts", "softmax", "spelling", "tag_output", "tagging_tokenizer",
    "tokenization_base", "trees", "windows", "word_features", "word_vectors", "words",
}  # fmt: skip
_FOLLOWED_IMPORT = re.compile(r"(?m)^([ \t]*)from (\.+[\w.]+|hf_pretrain\.(?:base|layers)\.\w+) import")
_FLAT_IMPORT = re.compile(r"(?m)^[ \t]*from \.(\w+) import")
_LAZY_TAGGER = '''

LAZY_CLASSES = ["{tagger}"]


def __getattr__(name: str) -> type:
    """Import the tagger when it is asked for, so that no other head runs its code."""
    if name not in LAZY_CLASSES:
        raise AttributeError(f"module {{__name__!r}} has no attribute {{name!r}}")
    from .{module} import {tagger}

    return {tagger}
'''

Files = dict[str, str]  # Each file's source, by the name of its module.
Elsewhere = dict[Definition, str]  # For each definition that a file already holds, the module to import it from.
Root = tuple[str, str]  # A module, and a name in it that a file must have.


def bundle(module: str, folder: Path) -> None:
    """Write the files that stand for `module` into `folder`, and remove those that only the replaced files imported."""
    new_files = _files_for(module)
    # Only a folder of an earlier release has files that the new ones do not replace.
    old_files = []
    if any(file.stem in _FORMERLY_CARRIED for file in folder.iterdir()):
        old_files = carried_files(folder)
    for name, source in new_files.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    if not old_files:
        return
    still_used = carried_files(folder)
    for file in old_files:
        if file not in still_used and file.stem not in new_files:
            file.unlink(missing_ok=True)


def carried_names(family: str) -> list[str]:
    """Return the names of the code files that a checkpoint may get from the method with `modeling_<family>.py`."""
    return [f"{role}_{family}.py" for role in _ROLES]


def carried_files(folder: Path) -> list[Path]:
    """Return the code files that any release saved with the model in `folder`. No file is run.

    Such a file has a name that the package gives, and the model's own settings lead to it, directly or by imports.
    A user's file never counts, then, even if it is called `heads.py` or if the model's code was edited to import it.
    """
    config = _read_settings(folder / "config.json")
    if "format_version" not in config:
        return []
    tokenizer_config = _read_settings(folder / "tokenizer_config.json")
    references = [config.get("auto_map"), config.get("custom_pipelines"), tokenizer_config.get("auto_map")]
    entries = set(re.findall(r'"(\w+)\.\w+"', json.dumps(references)))  # Each is "module.Class".
    allowed = set(_FORMERLY_CARRIED)
    for entry in entries:
        if entry.partition("_")[0] in _ROLES:
            allowed.update(sibling(entry, role) for role in _ROLES)
    sources = {file.stem: file.read_text("utf-8", "replace") for file in folder.glob("*.py") if file.stem in allowed}
    return sorted(folder / f"{name}.py" for name in _imported_files(entries, sources))


def _read_settings(file: Path) -> dict[str, Any]:
    """Return a JSON file's object, or an empty one if the file is missing or damaged."""
    try:
        settings = json.loads(file.read_text("utf-8"))
    except (OSError, ValueError):
        return {}
    return settings if isinstance(settings, dict) else {}


def _imported_files(entries: Iterable[str], files: Files) -> Files:
    """Return the `entries` among `files`, and all that they import."""
    found: Files = {}
    pending = list(entries)
    while pending:
        name = pending.pop()
        if name in files and name not in found:
            found[name] = files[name]
            pending += _FLAT_IMPORT.findall(files[name])
    return found


@cache
def _files_for(module: str) -> Files:
    """Return the file that stands for a tokenization, modeling or pipelines module, and those that it imports."""
    files = _merged_if_possible(sibling(module, "modeling"))
    if files is None:
        return _whole_modules(module)
    return _imported_files([base_name(module)], files)


@cache
def _merged_if_possible(modeling: str) -> Files | None:
    """Return the method's merged files, or warn and return None.

    A method in another package may be written in any way, and a finished training must still be saved.
    """
    try:
        return merged_files(modeling)
    except MergeError as error:
        logger.warning(f"The checkpoint carries its modules whole, since they cannot be merged: {error}.")
        return None


def _whole_modules(entry: str) -> Files:
    """Return `entry` and each module that it imports, with their imports changed to suit one flat folder."""
    files: Files = {}
    pending = [entry]
    while pending:
        module = pending.pop()
        file = source_file(module)
        if file is None or base_name(module) in files:
            continue
        source = file.read_text("utf-8")
        package = module.rpartition(".")[0]
        pending += [resolve_name(match[2], package) for match in _FOLLOWED_IMPORT.finditer(source)]
        files[base_name(module)] = _FOLLOWED_IMPORT.sub(_flat_import, source)
    return files


def _flat_import(match: re.Match[str]) -> str:
    """Return the start of an import statement that finds the matched module in the same folder."""
    indent, module = match.groups()
    return f"{indent}from .{base_name(module)} import"


def merged_files(modeling: str) -> Files:
    """Return every file for the method with this modeling module, or raise `MergeError`."""
    entries = {}
    for role in _ENTRY_ROLES:
        module = sibling(modeling, role)
        if source_file(module) is not None:
            entries[role] = module
    _check_mergeable(modeling, entries)

    merged = {"configuration": _merge(_roots(entries["configuration"]), {})}
    elsewhere = _held_by(merged["configuration"], entries["configuration"])
    if "tokenization" in entries:
        merged["tokenization"] = _merge(_roots(entries["tokenization"]), elsewhere)
    files: Files = {}
    if "modeling" in entries:
        files, elsewhere = _model_files(modeling, elsewhere)
    if "pipelines" in entries:
        merged["pipelines"] = _merge(_roots(entries["pipelines"]), elsewhere)

    for role, file in merged.items():
        files[base_name(entries[role])] = _entry_text(file, entries[role])
    return files


def _check_mergeable(modeling: str, entries: dict[str, str]) -> None:
    """Raise `MergeError` unless the method has its own files, which hold nothing but imports and definitions."""
    if base_name(modeling) == "modeling_base":
        raise MergeError("the method's tokenizer has no class in a tokenization_ file of its own")
    if "configuration" not in entries:
        raise MergeError(f"there is no {sibling(modeling, 'configuration')}")
    for module in import_order(entries.values()):
        obstacles = read_module(module).obstacles
        if obstacles:
            raise MergeError(obstacles[0].reason)


def _model_files(modeling: str, elsewhere: Elsewhere) -> tuple[Files, Elsewhere]:
    """Return the layers, modeling and tagging files, and where to import each definition from after them."""
    modules = import_order([modeling])
    roots = _roots(modeling)
    tagger = _separable_tagger(modeling, roots)
    roots = [(module, name) for module, name in roots if name != tagger]

    needed = _merge(roots, elsewhere).definitions
    layer_roots = [(layer.module, layer.names[0]) for layer in sorted(needed) if _is_layer(layer.module)]
    layers = _merge(layer_roots, elsewhere)
    layers_module = sibling(modeling, "layers")
    files = {base_name(layers_module): layers.text(modules, "The torch blocks that the models are built from.")}
    elsewhere = elsewhere | _held_by(layers, layers_module)

    models = _merge(roots, elsewhere)
    files[base_name(modeling)] = _entry_text(models, modeling)
    elsewhere = elsewhere | _held_by(models, modeling)

    if tagger is not None:
        tagging_module = base_name(sibling(modeling, "tagging"))
        tagging = _merge([(modeling, tagger)], elsewhere)
        files[tagging_module] = tagging.text(modules, f"{tagger} and the layers that it alone uses.")
        files[base_name(modeling)] += _LAZY_TAGGER.format(tagger=tagger, module=tagging_module)
    return files, elsewhere


def _separable_tagger(modeling: str, roots: list[Root]) -> str | None:
    """Return the name of the method's tagger, if it uses code that no other head uses."""
    for name in read_module(modeling).definitions:
        if name.endswith("ForTokenClassification"):
            tagger_root = (modeling, name)
            other_heads = _merge([root for root in roots if root != tagger_root], {})
            tagging = _merge([tagger_root], _held_by(other_heads, modeling))
            has_more_than_the_class = len(tagging.definitions) > 1
            return name if has_more_than_the_class else None
    return None


def _is_layer(module: str) -> bool:
    """Return whether a module's definitions belong in the layers file."""
    # transformers would refuse `set_attn_implementation` if it found an attention block in the modeling file.
    return module.startswith("hf_pretrain.layers.") or base_name(module).startswith("blocks_")


def _roots(entry: str) -> list[Root]:
    """Return each module and name that the file for `entry` must have, whether or not anything uses it."""
    roots = [(entry, name) for name in read_module(entry).definitions]
    # Nothing of another package is left out: a decorator or a string may be all that leads to it.
    for module_name in import_order([entry]):
        if not module_name.startswith("hf_pretrain."):
            module = read_module(module_name)
            names = [*module.library_imports, *module.followed_imports, *module.definitions]
            roots += [(module_name, name) for name in names]
    return roots


def _merge(roots: Iterable[Root], elsewhere: Elsewhere) -> MergedFile:
    """Return a file with each module's name in `roots`, and all that those use and that is not `elsewhere`."""
    file = MergedFile(elsewhere)
    for module, name in roots:
        file.add(module, name)
    return file


def _held_by(file: MergedFile, module: str) -> Elsewhere:
    """Return, for each of the file's definitions, the relative import by which the other files reach it."""
    return dict.fromkeys(file.definitions, f".{base_name(module)}")


def _entry_text(file: MergedFile, entry: str) -> str:
    """Return the source of the file that stands for `entry`, with its modules in the order in which they would run."""
    docstring = read_module(entry).docstring or f"The code of {entry}."
    return file.text(import_order([entry]), docstring)
