"""A comparison's table and conclusions in words, for both the terminal and the report."""

from typing import Any

Entry = dict[str, Any]

_VARIANT_NAMES = {"joint": "with raw text"}
_CUT_SHORT_SHARE = 0.5  # A model that took under this share of its usual steps is marked.
_BYTES_PER_MEGABYTE = 1e6
_HEADER = [
    "model",
    "labels",
    "validation",
    "test",
    "95% interval",
    "over scratch",
    "over vectors",
    "vs. winner",
    "seconds",
    "MB",
    "texts/s",
]


def variant_name(entry: Entry) -> str:
    variant: str = entry["variant"]
    return _VARIANT_NAMES.get(variant, variant)


def name_of(entry: Entry) -> str:
    return f"{entry['method']}, {variant_name(entry)}"


def _was_cut_short(entry: Entry) -> bool:
    return entry.get("share_of_steps", 1) < _CUT_SHORT_SHARE


def _interval(entry: Entry) -> str:
    low, high = entry["interval"]
    return f"{100 * low:.1f}-{100 * high:.1f}"


def _lead(lead: Entry | None) -> str:
    """Return a difference in points, marked if it is not significant, and of one width either way."""
    if lead is None:
        return ""
    mark = "~" if lead["within_noise"] else " "
    return f"{100 * lead['difference']:+.1f} {mark}"


def _megabytes(size: int | None) -> str:
    if size is None:
        return ""
    return f"{size / _BYTES_PER_MEGABYTE:.1f}"


def _row(entry: Entry) -> list[str]:
    name = name_of(entry)
    if _was_cut_short(entry):
        name += " *"
    return [
        name,
        f"{entry['labels']:,}",
        f"{100 * entry['validation']:.1f}",
        f"{100 * entry['score']:.1f}",
        _interval(entry),
        _lead(entry.get("gain_over_scratch")),
        _lead(entry.get("gain_over_vectors")),
        "winner" if entry["winner"] else _lead(entry.get("against_winner")),
        f"{entry['training_seconds']:.0f}",
        _megabytes(entry["bytes"]),
        f"{entry['texts_per_second']:,.0f}",
    ]


def table_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return the header, and a row for each entry that was scored."""
    return [_HEADER, *(_row(entry) for entry in results["entries"] if "score" in entry)]


def _conclusion(results: dict[str, Any], winner: Entry) -> str:
    sentences = [
        f"With {winner['labels']:,} labels the winner is {name_of(winner)}: {results['measure']} "
        f"{100 * winner['score']:.1f}% ({_interval(winner)}) on {winner['test_examples']:,} test examples."
    ]
    rivals = [
        entry for entry in results["entries"] if entry["labels"] == winner["labels"] and "against_winner" in entry
    ]
    close = [name_of(entry) for entry in rivals if entry["against_winner"]["within_noise"]]
    if close:
        sentences.append(f"Not significantly different from it: {'; '.join(close)}.")
    if any(entry["variant"] == "baseline" and entry["validation"] > winner["validation"] for entry in rivals):
        sentences.append("The baseline scored higher on the validation data.")
    return " ".join(sentences)


def notes(results: dict[str, Any]) -> list[str]:
    """Return the conclusions, and then what a reader of the table needs to know."""
    test = results["test"]
    validation = results["validation"]
    entries = results["entries"]
    lines = [_conclusion(results, winner) for winner in results["winners"]]
    lines.append(
        f"The table scores every model on the same {test['scored_by_all']:,} of {test['examples']:,} test examples. "
        f"Winners were chosen on {validation['examples']:,} validation examples: {validation['source']}."
    )
    lines.append(
        "~ marks a difference that is not significant in a paired bootstrap of the test examples. "
        "Another seed adds more variation."
    )
    if any("gain_over_vectors" in entry for entry in entries):
        lines.append(
            "`over vectors` is the gain over the same model with word vectors and no other use of the raw text."
        )
    if any(_was_cut_short(entry) for entry in entries):
        lines.append(
            "* marks a model that had time for under half its usual steps. Give more --minutes, or fewer --methods."
        )
    shared = [f"{count:,} in {name}" for name, count in test["overlap"].items() if count]
    lines.append(f"Test texts that occur in other inputs: {', '.join(shared) or 'none'}.")
    for entry in entries:
        if "error" in entry:
            lines.append(f"Left out: {name_of(entry)}, {entry['labels'] or 'no'} labels ({entry['error']}).")
    return lines
