"""Whether a model from the Hub is opened online or, while the Hub is down, from the cache."""

import logging
import os
import time

from huggingface_hub import constants, model_info, try_to_load_from_cache

from .._hub import outage
from ..errors import InputError

logger = logging.getLogger(__name__)

_PATIENCE_WITH_COPY, _PATIENCE_WITHOUT = 10, 30  # Seconds.
_REMEMBERED_SECONDS = 600  # A command opens one model several times.
_checked: dict[str, tuple[float, str | None]] = {}


def outage_error(name: object, reason: str) -> InputError:
    return InputError(
        f"Could not download {name}, because {reason}, and the cache has no whole copy. "
        "Try again later, or give a model folder."
    )


def is_cached(name: str | os.PathLike[str]) -> bool:
    try:
        return isinstance(try_to_load_from_cache(os.fspath(name), "config.json"), str)
    except ValueError:
        return False  # It is not a repository's id.


def _ask_hub(name: str) -> str | None:
    """Return why the Hub is down, or None if it answers. An outage is an error unless the cache has the model."""
    try:
        model_info(name, timeout=_PATIENCE_WITH_COPY if is_cached(name) else _PATIENCE_WITHOUT)
    except Exception as error:  # The client raises many unrelated types. Loading will report those that are no outage.
        reason = outage(error)
        if reason and not is_cached(name):
            raise outage_error(name, reason) from None
        if reason:
            logger.warning(f"Using the cached copy of {name}, because {reason}.")
        return reason
    return None


def known_outage(name: str | os.PathLike[str]) -> str | None:
    """Return why the Hub cannot serve this model now. For a folder, or while the Hub works, that is None."""
    if os.path.exists(name) or constants.is_offline_mode():
        return None
    name = os.fspath(name)
    when, reason = _checked.get(name, (None, None))
    if when is None or time.monotonic() - when > _REMEMBERED_SECONDS:
        reason = _ask_hub(name)
        _checked[name] = (time.monotonic(), reason)
    return reason
