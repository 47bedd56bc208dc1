"""What the training commands share: checking a plan of stages, running it, and saving the result."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from ..data.examples import Example
from ..data.fingerprints import fingerprint, fingerprint_file
from ..data.remembered_rows import remember_rows
from ..data.writing import json_document
from ..hub.cards import TRAINING_LOG, CardFacts
from ..hub.loading import ModelName, load_config, model_files, save_tokenizer
from ..models.registry import method_of
from ..runs.folder import RunFolder
from ..runs.identity import Contents
from ..runs.older_releases import Rules
from ..runs.processes import writing
from ..runs.reports import Report
from ..runs.run import Run
from ..training.overrides import PRETRAINING_PREFIX, Overrides
from ..training.request import ModelSource, Outcome, Request, Trained
from ..training.stage import Stage

logger = logging.getLogger(__name__)


def with_vector_stages(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages, each after any stage that trains its word vectors."""
    in_order = []
    for stage in stages:
        if stage.vector_stage is not None:
            in_order.append(stage.vector_stage)
        in_order.append(stage)
    return in_order


def _read_overrides(stage: Stage) -> set[str]:
    return stage.values().keys() & stage.settings.given


def _unread_overrides(overrides: Overrides, stages: Sequence[Stage]) -> list[str]:
    """Return the keys of the user's settings that have no effect."""
    read_by_any = {name for stage in stages for name in _read_overrides(stage)}
    unread = [name for name in overrides.main if name not in read_by_any]
    first = stages[0]
    last = stages[-1]
    for name in overrides.pretraining:
        # A config field passes from the first stage to the last, which may read it unless it has a value of its own.
        passes_on = name in first.settings.config and name not in last.settings.config
        is_read_later = passes_on and name not in last.unread()
        if name not in _read_overrides(first) and not is_read_later:
            unread.append(PRETRAINING_PREFIX + name)
    return unread


def check_plan(request: Request, stages: Sequence[Stage]) -> None:
    """Raise for settings that cannot work, and warn of those that no stage reads."""
    for stage in with_vector_stages(stages):
        # Making these checks their settings.
        stage.arguments(Path())
        stage.callbacks()

    for name in _unread_overrides(request.overrides, stages):
        logger.warning(f"No stage of this run reads the setting {name}, so it has no effect on training.")


def recorded_settings(given: Mapping[str, object] | None, rules: Rules) -> dict[str, object]:
    """Return the settings that a resumed run must repeat. A Hub token is kept out of the record."""
    settings = dict(given or {})
    if rules.records_hub_token:
        return settings
    return {name: value for name, value in settings.items() if not name.endswith("hub_token")}


def model_fingerprint(name: ModelName) -> str:
    return fingerprint(map(fingerprint_file, model_files(name)))


def model_contents(models: Mapping[str, ModelName | None]) -> Contents:
    """Return the models' entries for `RunFolder.contents`. A Hub id has no files here, and is known by its name."""
    contents: Contents = {}
    for option, name in models.items():
        if name and model_files(name):
            contents[option] = cache(partial(model_fingerprint, name))
    return contents


def _saved_for_next_stage(run: Run, stage: Stage, trained: Trained) -> ModelSource:
    folder = run.folder.stage("pre-trained")
    with writing() as writes:
        if writes:
            trained.model.save_pretrained(folder)
            trained.tokenizer.save_pretrained(folder)
    return ModelSource(str(folder), stage.method, load_config(folder))


def run_plan(run: Run, request: Request, stages: Sequence[Stage]) -> Outcome:
    """Run the stages, and return the last one's model with the report of all that went into it.

    Each stage starts from what the one before has saved, as if they were separate commands.
    """
    *earlier_stages, last_stage = stages
    source = request.source
    earlier = Report()
    for stage in earlier_stages:
        outcome = stage.run(run, source)
        earlier += outcome.report
        source = _saved_for_next_stage(run, stage, outcome.trained)
    outcome = last_stage.run(run, source)
    if outcome.other_source is not None:
        earlier = earlier.for_log_only()
    return outcome.after(earlier)


def save(
    folder: RunFolder,
    trained: Trained,
    facts: CardFacts,
    report: Report | None = None,
    reviewed: Sequence[Example] = (),
) -> Path:
    """Put the model and its card in place, with a training log if there is a `report`, and return the folder.

    `reviewed` are the labelled examples, if some came from `review`.
    """

    def write(staged: Path) -> None:
        trained.model.save_pretrained(staged)
        save_tokenizer(trained.tokenizer, staged)
        card = method_of(trained.model.config).render_card(trained.model, folder.path, facts)
        (staged / "README.md").write_text(card, "utf-8")
        if report is not None:
            log = report.training_log() | {"card": asdict(facts)} | folder.identity()
            (staged / TRAINING_LOG).write_text(json_document(log))
        if reviewed:
            remember_rows(reviewed, staged)

    return folder.publish(write)
