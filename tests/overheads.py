"""Importing this cuts costs that have nothing to do with what is tested, and that every tiny run would pay."""

import atexit
import gc
import sys

# Python's 700 makes it spend a fifth of the import of torch and transformers on collections that free nothing.
OBJECTS_BETWEEN_COLLECTIONS = 50_000
OLDEST_GENERATION = 2


def _freeze_survivors(phase, info):
    """Trainer collects garbage at every start, and would walk through all of torch and transformers each time."""
    if phase == "stop" and info["generation"] == OLDEST_GENERATION:
        gc.freeze()


gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
gc.callbacks.append(_freeze_survivors)
atexit.register(gc.freeze)  # Python collects several times as it exits.
# accelerate searches all of `sys.path` for this optimizer, twice in every step.
sys.modules["lomo_optim"] = None
