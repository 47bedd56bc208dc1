"""Datasets on the Hub."""

import re
from collections.abc import Iterator

from .._hub import outage, time_limit
from ..errors import InputError, cause_of
from .objects import with_label_names
from .records import Record


def read_hub_dataset(hub_id: re.Match[str], default_split: str, streaming: bool) -> Iterator[Record]:
    """Return the records of the dataset whose parts `match_hub_id` has found."""
    from datasets import load_dataset

    location = hub_id[0]
    split = hub_id["split"] or default_split
    can_stream = split.isidentifier()  # Slices such as train[:100] cannot be streamed.
    try:
        with time_limit():
            dataset = load_dataset(
                hub_id["path"],
                hub_id["name"],
                split=split,
                revision=hub_id["revision"],
                streaming=streaming and can_stream,
            )
    except Exception as error:  # The client raises many unrelated types for a missing dataset.
        reason = outage(error)
        if reason:
            raise InputError(f"{location}: no such file, and it cannot be downloaded because {reason}.") from None
        raise InputError(
            f"{location}: no such file, and the Hub has no readable {split!r} split by that name ({cause_of(error)}). "
            "Check the path, or write owner/name[:config][@split][@revision]."
        ) from None
    return with_label_names(dataset, dataset.features, location)
