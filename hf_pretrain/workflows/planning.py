"""What `pretrain` and `train` share: checking a plan of stages, showing it, running it and saving the result."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from .._progress import is_first_process, progress
from .._text import table, visible
from ..data.examples import Example, texts_of
from ..data.fingerprints import fingerprint, fingerprint_file
from ..data.writing import json_document
from ..hub.cards import TRAINING_LOG
from ..hub.loading import ModelName, load_config, model_files, save_tokenizer
from ..models.registry import method_of
from ..runs.folder import predates_fingerprints
from ..runs.processes import writing
from ..runs.run import Run
from ..training.request import Request, Trained
from ..training.settings import PRETRAINING_PREFIX
from ..training.stage import Stage
from .provenance import inherit, language_of

logger = logging.getLogger(__name__)


def _all_stages(stages: Sequence[Stage]) -> list[Stage]:
    return [one for stage in stages for one in (stage.vector_stage, stage) if one is not None]


def check_plan(request: Request, stages: Sequence[Stage]) -> None:
    """Raise for settings that cannot work, and warn of those that no stage reads."""
    for stage in _all_stages(stages):
        stage.arguments(Path()), stage.callbacks()
    read = [stage.values().keys() & stage.settings.given for stage in stages]
    main, early = request.overrides
    # A config field passes from one stage to the next.
    inherited = stages[0].settings.config.keys() - stages[-1].unread()
    unread = [name for name in main if not any(name in names for names in read)]
    unread += [PRETRAINING_PREFIX + name for name in early if name not in read[0] | inherited]
    for name in unread:
        logger.warning(f"No stage of this run reads the setting {name}, so it has no effect on training.")


def recorded_settings(given: Mapping[str, object] | None, out: str | os.PathLike[str]) -> dict[str, object]:
    """What a resumed run must repeat. A token is kept out of the record, unless the first release put it there."""
    settings = dict(given or {})
    return {name: one for name, one in settings.items() if not name.endswith("hub_token") or predates_fingerprints(out)}


def model_fingerprint(name: ModelName) -> str:
    return fingerprint(map(fingerprint_file, model_files(name)))


def model_contents(models: Mapping[str, ModelName | None]) -> dict[str, Callable[[], str]]:
    """For `RunFolder.contents`. A Hub id has no files here, and is known by its name."""
    return {key: cache(partial(model_fingerprint, name)) for key, name in models.items() if name and model_files(name)}


def _sample(example: Example) -> str:
    text = " | ".join(texts_of(example))
    return repr(text if len(text) <= 70 else text[:67] + "...")


def print_plan(request: Request, stages: Sequence[Stage]) -> None:
    """For `dry_run`."""
    lines, examples = ["Data"], request.examples
    if examples:
        lines.append(f"  {request.source}: {len(examples):,} labelled examples, such as {_sample(examples[0])}")
    if labels := request.task.count_labels(examples):
        lines.append(f"  {len(labels):,} labels: {', '.join(f'{name!r} {n:,}' for name, n in labels.most_common(20))}")
    if request.held_out:
        lines.append(f"  Held out: {len(request.held_out):,} examples")
    if request.raw is not None:
        texts = (row for row in progress(request.raw, "Reading", "texts") if "".join(texts_of(row)).strip())
        first = next(texts, None)
        found = f"{1 + sum(1 for _ in texts):,} raw texts, such as {_sample(first)}" if first else "no text"
        lines.append(f"  {request.raw.name}: {found}")
    for number, stage in enumerate(_all_stages(stages), 1):
        arguments, name = stage.arguments(Path()), "self-training" if stage.request.self_train else stage.name
        values = {key: getattr(arguments, key) for key in ("device", "learning_rate", "per_device_train_batch_size")}
        values |= {} if arguments.max_steps >= 0 else {"num_train_epochs": arguments.num_train_epochs}
        rows = [
            (key, str(value), "set" * (key in stage.settings.given)) for key, value in (values | stage.values()).items()
        ]
        lines += [f"\nStage {number}: {name} ({stage.method.name})", table(rows, "  ")]
    if is_first_process():
        print(visible("\n".join(lines)))


def run_plan(run: Run, request: Request, stages: Sequence[Stage]) -> Trained:
    """Each stage starts from what the one before has saved, as if they were separate commands."""
    start = request.start
    inherit(run.facts, start)
    for stage in stages[:-1]:
        trained, folder = stage.run(run, start), run.folder.stage("pre-trained")
        with writing() as writes:
            for part in trained if writes else ():
                part.save_pretrained(folder)
        start = replace(start, name=str(folder), config=load_config(folder))
    trained = stages[-1].run(run, start)
    run.facts.language = (
        language_of(request.examples[:200] or (request.raw.first if request.raw else [])) or run.facts.language
    )
    run.facts.settings |= {"size": request.size, "seed": request.seed}
    return trained


def save(run: Run, trained: Trained) -> Path:
    def write(folder: Path) -> None:
        trained.model.save_pretrained(folder)
        save_tokenizer(trained.tokenizer, folder)
        card = method_of(trained.model.config).render_card(trained.model, run.folder.path, run.facts)
        (folder / "README.md").write_text(card, "utf-8")
        if run.folder.contents:
            log = run.log() | {"card": asdict(run.facts)} | run.folder.identity()
            (folder / TRAINING_LOG).write_text(json_document(log))

    return run.folder.publish(write)
