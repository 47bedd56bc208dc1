"""How a run is recognised again: by its options, and by fingerprints of the data and models that they name."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..data.fingerprints import fingerprint

logger = logging.getLogger(__name__)

Contents = dict[str, Callable[[], str]]  # By an option's name, a function that gives the fingerprint of what it names.
Entries = Mapping[str, Any]  # The content of a JSON record.

_OPTION_ID_LENGTH = 8


def _run_id(options: Entries, left_out: Iterable[str] = ()) -> str:
    kept = {name: options[name] for name in options.keys() - left_out}
    return fingerprint([json.dumps(kept, sort_keys=True)])


def _option_id(options: Entries, name: str) -> str:
    return _run_id({name: options.get(name)})[:_OPTION_ID_LENGTH]


def _fingerprints(contents: Contents) -> dict[str, str]:
    return {name: take_fingerprint() for name, take_fingerprint in contents.items()}


def identity(options: Entries, contents: Contents) -> dict[str, Any]:
    """Return the entries by which a log recognises its run. A log may be shared, so they are only hashes."""
    return {
        "run": _run_id(options, left_out=contents),
        "fingerprints": _fingerprints(contents),
        "option_ids": {name: _option_id(options, name) for name in options if name not in contents},
    }


def changed_option(options: Entries, record: Entries) -> str | None:
    """Return a phrase for the first option that an unfinished run's record has otherwise, if any."""
    known_by_content = record.get("fingerprints", {})
    for name, value in options.items():
        if name not in known_by_content and value != record.get(name):
            return f"{name}={record.get(name)!r}, not {value!r}"
    return None


def changed_content(contents: Contents, record: Entries, folder: Path) -> str | None:
    """Return a phrase for the first input whose fingerprint is not the recorded one, if any."""
    if "fingerprints" not in record:
        logger.warning(
            f"An earlier release wrote {folder}, and recorded only the names of its data. "
            "Make sure that the data has not changed."
        )
        return None
    present = _fingerprints(contents)
    recorded = record["fingerprints"]
    for name in present | recorded:
        if present.get(name) != recorded.get(name):
            return f"other content for `{name}`"
    return None


def changed_since_log(options: Entries, contents: Contents, log: Entries, folder: Path) -> str | None:
    """Return a phrase for the first way in which a finished run differs from this one, if any."""
    logged_id = log.get("run") or _run_id(log.get("options", {}))
    if logged_id == _run_id(options, left_out=log.get("fingerprints", ())):
        return changed_content(contents, log, folder)
    for name, option_id in log.get("option_ids", {}).items():
        if option_id != _option_id(options, name):
            return f"another value for `{name}`"
    return "other options"
