"""A file for each task: its columns, encoding, decoding, metrics, baseline and kind of model card."""

from pkgutil import iter_modules

_SHARED_MODULES = ("base", "lookup")
# These come from the file names, so that `--help` can list them without importing torch.
TASK_MODULES = [module.name for module in iter_modules(__path__) if module.name not in _SHARED_MODULES]
