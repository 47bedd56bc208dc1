"""A comparison's table and conclusions in words, for both the terminal and the report."""

from typing import Any

_VARIANTS = {"joint": "with raw text"}


def name_of(entry: dict[str, Any]) -> str:
    return f"{entry['method']}, {_VARIANTS.get(entry['variant'], entry['variant'])}"


def _was_cut_short(entry: dict[str, Any]) -> bool:
    return entry.get("share_of_steps", 1) < 0.5


def _interval(entry: dict[str, Any]) -> str:
    return "-".join(f"{100 * bound:.1f}" for bound in entry["interval"])


def _lead(lead: dict[str, Any] | None) -> str:
    return "" if lead is None else f"{100 * lead['difference']:+.1f}{' ~' if lead['within_noise'] else '  '}"


def table_rows(results: dict[str, Any]) -> list[list[str]]:
    header = [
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
    return [
        header,
        *(
            [
                name_of(entry) + " *" * _was_cut_short(entry),
                f"{entry['labels']:,}",
                f"{100 * entry['validation']:.1f}",
                f"{100 * entry['score']:.1f}",
                _interval(entry),
                _lead(entry.get("gain_over_scratch")),
                _lead(entry.get("gain_over_vectors")),
                "winner" if entry["winner"] else _lead(entry.get("against_winner")),
                f"{entry['training_seconds']:.0f}",
                "" if entry["bytes"] is None else f"{entry['bytes'] / 1e6:.1f}",
                f"{entry['texts_per_second']:,.0f}",
            ]
            for entry in results["entries"]
            if "score" in entry
        ),
    ]


def notes(results: dict[str, Any]) -> list[str]:
    test, validation, lines = results["test"], results["validation"], []
    for winner in results["winners"]:
        lines.append(
            f"With {winner['labels']:,} labels the winner is {name_of(winner)}: {results['measure']} "
            f"{100 * winner['score']:.1f}% ({_interval(winner)}) on {winner['test_examples']:,} test examples."
        )
        rivals = [
            entry for entry in results["entries"] if entry["labels"] == winner["labels"] and "against_winner" in entry
        ]
        if close := [name_of(entry) for entry in rivals if entry["against_winner"]["within_noise"]]:
            lines[-1] += f" Not significantly different from it: {'; '.join(close)}."
        if any(entry["variant"] == "baseline" and entry["validation"] > winner["validation"] for entry in rivals):
            lines[-1] += " The baseline scored higher on the validation data."
    lines.append(
        f"The table scores every model on the same {test['scored_by_all']:,} of {test['examples']:,} test examples. "
        f"Winners were chosen on {validation['examples']:,} validation examples: {validation['source']}."
    )
    lines.append(
        "~ marks a difference that is not significant in a paired bootstrap of the test examples. "
        "Another seed adds more variation."
    )
    if any("gain_over_vectors" in entry for entry in results["entries"]):
        lines.append(
            "`over vectors` is the gain over the same model with word vectors and no other use of the raw text."
        )
    if any(map(_was_cut_short, results["entries"])):
        lines.append(
            "* marks a model that had time for under half its usual steps. Give more --minutes, or fewer --methods."
        )
    shared = [f"{count:,} in {name}" for name, count in test["overlap"].items() if count]
    lines.append(f"Test texts that occur in other inputs: {', '.join(shared) or 'none'}.")
    failed = (entry for entry in results["entries"] if "error" in entry)
    return lines + [
        f"Left out: {name_of(entry)}, {entry['labels'] or 'no'} labels ({entry['error']})." for entry in failed
    ]
