"""Which tests `make check` leaves to `make test`.

A test is slow if it uses one of `SLOW_NAMES`. Any other that takes over four seconds, with all its cases, should be
given `@pytest.mark.slow` by hand.
"""

import inspect

_READY_MADE_MODELS = {"saved", "tiny_bert", "ticket_encoder"}
_OTHER_PROCESSES = {"python", "two_processes", "subprocess"}
_FULL_SIZE_WORK = {"shared_data", "users_files"}  # Public data sets, and the documentation's commands.
SLOW_NAMES = _READY_MADE_MODELS | _OTHER_PROCESSES | _FULL_SIZE_WORK


def _global_names(code):
    """Return the names of globals and attributes in this code, and in the functions that it defines."""
    names = set(code.co_names)
    for inner in filter(inspect.iscode, code.co_consts):
        names |= _global_names(inner)
    return names


def is_slow(item):
    """Return whether the test uses one of `SLOW_NAMES`, itself or through its file's fixtures and helpers."""
    names = {*item.fixturenames, *_global_names(item.function.__code__)}
    pending = list(names)
    while pending:
        helper = inspect.unwrap(vars(item.module).get(pending.pop()))
        if inspect.isfunction(helper) and helper.__module__ == item.module.__name__:
            new_names = _global_names(helper.__code__) - names
            names |= new_names
            pending += new_names
    return bool(names & SLOW_NAMES)
