"""What `--dry-run` prints: the data as it was read, and each stage with its settings."""

from collections.abc import Sequence
from pathlib import Path

from .._progress import is_first_process, progress
from .._text import table, visible
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText
from ..training.request import LabelledData, Request
from ..training.stage import Stage
from .planning import with_vector_stages

_LONGEST_SAMPLE = 70
_MOST_LABELS = 20
_ELLIPSIS = "..."


def _sample(example: Example) -> str:
    text = " | ".join(texts_of(example))
    if len(text) > _LONGEST_SAMPLE:
        text = text[: _LONGEST_SAMPLE - len(_ELLIPSIS)] + _ELLIPSIS
    return repr(text)


def _labelled_lines(labelled: LabelledData) -> list[str]:
    lines = []
    examples = labelled.examples
    if examples:
        lines.append(f"  {labelled.name}: {len(examples):,} labelled examples, such as {_sample(examples[0])}")
    counts = labelled.task.count_labels(examples)
    if counts:
        commonest = ", ".join(f"{label!r} {count:,}" for label, count in counts.most_common(_MOST_LABELS))
        lines.append(f"  {len(counts):,} labels: {commonest}")
    if labelled.held_out:
        lines.append(f"  Held out: {len(labelled.held_out):,} examples")
    return lines


def _raw_line(raw: RawText) -> str:
    with_text = (example for example in progress(raw, "Reading", "texts") if "".join(texts_of(example)).strip())
    first = next(with_text, None)
    if first is None:
        return f"  {raw.name}: no text"
    count = 1 + sum(1 for _ in with_text)
    return f"  {raw.name}: {count:,} raw texts, such as {_sample(first)}"


def _settings_table(stage: Stage) -> str:
    arguments = stage.arguments(Path())
    values = {name: getattr(arguments, name) for name in ("device", "learning_rate", "per_device_train_batch_size")}
    if stage.counts_epochs():
        values["num_train_epochs"] = arguments.num_train_epochs
    values |= stage.values()
    values |= stage.choices()
    rows = [(name, str(value), "set" if name in stage.settings.given else "") for name, value in values.items()]
    return table(rows, "  ")


def print_plan(request: Request, stages: Sequence[Stage]) -> None:
    lines = ["Data", *_labelled_lines(request.labelled)]
    if request.raw is not None:
        lines.append(_raw_line(request.raw))
    for number, stage in enumerate(with_vector_stages(stages), 1):
        lines.append(f"\nStage {number}: {stage.title()}")
        lines.append(_settings_table(stage))
    if is_first_process():
        print(visible("\n".join(lines)))
