"""Assembles `predict.py` from `runtime/` and the definitions that it uses, so that it shares the package's code.

A module gives only the functions, classes and constants that are needed, in the order in which it has them. They must
be defined at its top level, and must reach other modules of the package by `from .module import name`.
"""

from ..base.definitions import import_order, read_module
from ..base.merging import MergedFile


def standalone_script(entry: str) -> str:
    """Return one file that defines and does what the module `entry` does, without this package."""
    entry_module = read_module(entry)
    script = MergedFile(renames_private=True)
    for name in entry_module.definitions:
        script.add(entry, name)
    if entry_module.main_block is not None:
        script.add_definition(entry_module.main_block)

    modules = import_order([entry], among=script.modules)
    # The entry's own folder comes last, in one piece. No other module imports from it.
    folder = entry.rpartition(".")[0]
    modules.sort(key=lambda module: module.startswith(f"{folder}."))
    return script.text(modules, entry_module.docstring)
