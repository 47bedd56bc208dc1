"""Decides whether a model from the Hub is opened online or, while the Hub is down, from the cache."""

import logging
import os
import time

from huggingface_hub import constants, model_info, try_to_load_from_cache

from .._hub import outage
from ..errors import InputError

logger = logging.getLogger(__name__)

# Seconds to wait for the Hub, with and without a copy in the cache.
_PATIENCE_WITH_COPY = 10
_PATIENCE_WITHOUT = 30
_REMEMBERED_SECONDS = 600  # A command opens one model several times.
_checked: dict[str, tuple[float, str | None]] = {}  # For each model, when the Hub was asked and why it was down.


def outage_error(name: object, reason: str) -> InputError:
    """Return the error for a model that neither the Hub nor the cache can give."""
    return InputError(
        f"Could not download {name}, because {reason}, and the cache has no whole copy. "
        "Try again later, or give a model folder."
    )


def is_cached(name: str | os.PathLike[str]) -> bool:
    """Return whether the cache has the config of this model from the Hub."""
    try:
        return isinstance(try_to_load_from_cache(os.fspath(name), "config.json"), str)
    except ValueError:
        return False  # It is not a repository's id.


def _ask_hub(name: str) -> str | None:
    """Return why the Hub is down, or None if it answers. An outage is an error unless the cache has the model."""
    try:
        patience = _PATIENCE_WITH_COPY if is_cached(name) else _PATIENCE_WITHOUT
        model_info(name, timeout=patience)
    except Exception as error:  # The client raises many unrelated types. Loading will report those that are no outage.
        reason = outage(error)
        if not reason:
            return None
        if not is_cached(name):
            raise outage_error(name, reason) from None
        logger.warning(f"Using the cached copy of {name}, because {reason}.")
        return reason
    return None


def known_outage(name: str | os.PathLike[str]) -> str | None:
    """Return why the Hub cannot serve this model now. For a folder, or while the Hub works, that is None."""
    if os.path.exists(name) or constants.is_offline_mode():
        return None
    name = os.fspath(name)
    if name in _checked:
        asked_at, reason = _checked[name]
        if time.monotonic() - asked_at <= _REMEMBERED_SECONDS:
            return reason
    reason = _ask_hub(name)
    _checked[name] = (time.monotonic(), reason)
    return reason
