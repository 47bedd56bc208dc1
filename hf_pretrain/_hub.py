"""Requests to the Hub that end, and what to tell the user when they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from huggingface_hub import constants, get_session
from huggingface_hub.errors import GatedRepoError, OfflineModeIsEnabled

from .errors import causes

_LEAST_PATIENCE = 30  # Seconds without a byte.


@contextmanager
def time_limit(seconds: float = _LEAST_PATIENCE) -> Iterator[None]:
    """Give each request a time limit, unless it has one. The Hub's client would wait for ever on most of its calls."""
    limit = max(seconds, constants.HF_HUB_DOWNLOAD_TIMEOUT)

    def set_limit(request: Any) -> None:
        limits = request.extensions.get("timeout", {})
        request.extensions["timeout"] = {phase: given or limit for phase, given in limits.items()}

    hooks = get_session().event_hooks["request"]
    hooks.append(set_limit)
    try:
        yield
    finally:
        hooks.remove(set_limit)


def is_gated(error: BaseException) -> bool:
    """Return whether the Hub refused because the user has not been granted access to the repository."""
    return any(isinstance(cause, GatedRepoError) for cause in causes(error))


def outage(error: BaseException) -> str | None:
    """Return why the Hub could not say whether it has a repository, or None if it did say."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", 0)
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return "the Hub answered 429: too many requests"
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return f"the Hub answered {status}: it is unavailable"
        if isinstance(cause, OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set"
        if not status and type(cause).__module__.startswith("httpx"):
            if "Timeout" in type(cause).__name__:
                return "the Hub did not answer in time"
            return f"the Hub could not be reached ({cause})"
    return None
