"""The route through a sentence encoder: frozen, and tuned if there is time to cross-validate that."""

import logging
import math
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from transformers import PreTrainedModel

from .._progress import quietly
from ..data.copies import group_numbers
from ..data.examples import Example, texts_of
from ..errors import InputError
from ..evaluation.folds import FOLDS, Indices, make_folds, strata_of
from ..hub.cards import CardFacts
from ..hub.loading import load_config
from ..linear.calibration import Calibration, is_regression
from ..linear.ridge import Array, LinearTask, View, stratified_order
from ..models.pretrained.pooling_pretrained import MODEL_TYPES, can_pool, head_features, head_layers, set_pooling
from ..models.pretrained.training_pretrained import PRETRAINED, PretrainedFineTuning
from ..runs.budget import Budget
from ..runs.run import Run
from ..tasks.base import encoder_for
from ..tasks.multi_label import MultiLabel
from ..training.linear_start import set_linear, set_threshold
from ..training.request import Request, Start, Trained
from ..training.settings import Overrides, Values
from .estimates import Candidate

logger = logging.getLogger(__name__)

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A fifth of most English texts, and hardly a word of any other language.
_ENGLISH_WORDS = re.compile(r"\b(the|and|of|to|it|you|that|for|with|my|what|this|are|have|not|how|be|from|can|is)\b")
_USUAL_STEPS, _BATCH = 60, 16
_FOLDS = [(5, 100), (4, 80), (3, 40)]  # Each with the fewest steps that are worth cutting a training to for it.
_STEP_COST = 4  # Of training on a text, in forward passes.
_MOST_RAW, _LEAST_RAW = 6000, 100
_PENALTY = 3.0
_SECONDS_FOR_ENCODER = 10
T = TypeVar("T")


def default_encoder(examples: list[Example]) -> str:
    text = " ".join(text[:500] for example in examples[:5000] for text in texts_of(example)).lower()
    letters = re.findall(r"[^\W\d]", text)
    is_latin = sum(map(str.isascii, letters)) > 0.95 * len(letters)
    return ENGLISH if is_latin and len(_ENGLISH_WORDS.findall(text)) > 0.08 * len(text.split()) else MULTILINGUAL


def has_fast_bf16(request: Request) -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # It came with torch 2.11.
        return False
    capabilities = torch.cpu.get_capabilities()
    return request.uses_cpu and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def open_encoder(run: Run, request: Request, texts: list[Example], route: Callable[[str], T]) -> T | None:
    """The `route` through the encoder that was asked for, or else through one for the language of `texts`."""
    if (name := request.encoder or default_encoder(texts)) == "none":
        return None
    if run.budget.seconds_left < _SECONDS_FOR_ENCODER:
        logger.warning(f"Continuing without the encoder {name}, because no time is left. Give more --minutes.")
        return None
    logger.info(f"Trying the encoder {name}.")
    try:
        return route(name)
    except (InputError, OSError) as error:
        logger.warning(f"Continuing without an encoder, because it could not be loaded: {error}")
        return None


def credit_encoder(run: Run, start: Start) -> None:
    """On the card, in place of the word vectors."""
    run.facts.base_model, run.facts.hub_model = start.public_name, None if Path(start.name).exists() else start.name
    run.facts.data[:] = [row for row in run.facts.data if row[0] != "pre-training"]
    for name in [name for name in run.facts.settings if name.startswith("pre-training:")]:
        del run.facts.settings[name]


class EncoderRoute:
    """Building it opens the encoder. `raw` is in random order, and as much of it is used as the time allows."""

    def __init__(self, run: Run, request: Request, name: str, targets: Array, raw: list[Example]) -> None:
        self._run, self._targets, self._raw = run, targets, raw
        self._start = Start(name, PRETRAINED, load_config(name))
        if not can_pool(self._start.config):
            raise InputError(
                f"{name} is a {self._start.config.model_type} model, and not one of {', '.join(MODEL_TYPES)}."
            )
        self._settings: Values = {
            "max_length": 256,
            "save_strategy": "no",
            "logging_steps": 10,
            "bf16": has_fast_bf16(request),
        }
        self._settings |= request.overrides.main | {"mean_pooling": True}
        self._request = replace(request, start=self._start, raw=None, vectors=None, held_out=[])
        self._groups = group_numbers(request.examples)
        self._is_multi_label = isinstance(request.task, MultiLabel)
        with quietly():
            self._frozen = self._stage(0).build(run, self._start, request.examples)

    def _stage(self, steps: int, is_final: bool = False) -> PretrainedFineTuning:
        length = {} if self._settings.keys() & {"max_steps", "num_train_epochs"} else {"max_steps": steps}
        callbacks = self._request.callbacks if is_final else ()
        return PretrainedFineTuning(
            replace(self._request, overrides=Overrides(self._settings | length), callbacks=callbacks)
        )

    def _inputs(self, trained: Trained, examples: list[Example]) -> list[Example]:
        encoded = self._request.task.encode(encoder_for(*trained), examples) if examples else []
        return [one.inputs for one in encoded]

    def _features(self, model: PreTrainedModel, rows: list[Example]) -> Array:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self._settings["bf16"]):
            return head_features(model, rows).numpy() if rows else np.zeros((0, model.config.hidden_size), np.float32)

    def _task(self, trained: Trained, raw: int, labelled: Array | None = None) -> LinearTask:
        labelled = self._features(trained.model, self._labelled) if labelled is None else labelled
        features = np.concatenate([labelled, self._features(trained.model, self._inputs(trained, self._raw[:raw]))])
        return LinearTask([View(features, _PENALTY)], self._targets[self._rows], self._is_multi_label)

    def _folds(self, count: int) -> list[Indices]:
        return make_folds(strata_of(self._targets[self._rows]), self._groups[self._rows], self._request.seed, count)

    def _raw_for(self, seconds: float) -> int:
        return min(max(int(seconds / self._pace), _LEAST_RAW), _MOST_RAW)

    def _seconds_left(self) -> float:
        """Less what scoring and saving will take, and a tenth of the budget for a machine that slows down."""
        budget = self._run.budget
        reserve = 3 + 0.1 * (budget.seconds_left + budget.seconds_spent) + 2 * self._pace * len(self._request.held_out)
        return budget.seconds_left - reserve

    def candidate(self) -> Candidate:
        """Tuning nearly always helps, so the frozen encoder must beat it by more than the luck of a few labels."""
        model, examples, order = self._frozen.model, self._request.examples, stratified_order(self._targets, 0)
        model.to(self._stage(0).arguments(self._run.folder.work).device)
        first, began = self._inputs(self._frozen, [examples[row] for row in order[:64]]), time.monotonic()
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self._settings["bf16"]):
            set_pooling(model, first)
        self._pace = (time.monotonic() - began) / len(first)
        self._rows = order[: max(int(0.2 * self._seconds_left() / self._pace), len(first))]
        self._labelled, began = self._inputs(self._frozen, [examples[row] for row in self._rows]), time.monotonic()
        features = self._features(model, self._labelled)
        self._pace = (time.monotonic() - began) / len(features)  # Seconds for a text.

        if (plan := self._plan_tuning()) is None:
            logger.info(
                "The encoder stays frozen: there is no time to cross-validate its fine-tuning. Give more --minutes."
            )
        task = self._task(self._frozen, 0 if plan else self._raw_for(0.7 * self._seconds_left()), features)
        folds = self._folds(FOLDS)
        scores = [task.held_out_scores(fold) for fold in folds]
        frozen = self._candidate(
            "frozen", folds, scores, lambda calibration: self._finished(self._frozen, task, calibration)
        )
        return frozen if plan is None or frozen.clearly_beats(tuned := self._tuned(*plan), 2) else tuned

    def _plan_tuning(self) -> tuple[list[Indices], int, float] | None:
        """The folds, the steps and the seconds of each training; None if three folds and the final model do not fit."""
        wanted, step = max(math.ceil(3 * len(self._targets) / _BATCH), _USUAL_STEPS), _STEP_COST * _BATCH * self._pace
        fixed = 3 + self._pace * (2 * len(self._rows) + 128)
        for count, least in _FOLDS:
            folds = self._folds(count)
            steps = int(((0.75 if self._raw else 1) * self._seconds_left() / (len(folds) + 1) - fixed) / step)
            if steps >= min(wanted, least):
                return folds, min(steps, wanted), fixed + min(steps, wanted) * step
        return None

    def _train(self, run: Run, steps: int, name: str, held_out: Indices) -> Trained:
        # What an interrupted run left may be of other folds.
        shutil.rmtree(run.folder.stage(name), ignore_errors=True)
        examples = [
            self._request.examples[row] for row in np.flatnonzero(~np.isin(self._groups, self._groups[held_out]))
        ]
        stage = self._stage(steps, is_final=not len(held_out))
        return stage.train(replace(run, budget=Budget(None)), self._start, examples, name, 1.0)

    def _tuned(self, folds: list[Indices], steps: int, seconds: float) -> Candidate:
        scores: list[Array] = []
        for number, fold in enumerate(folds, 1):
            trainings = len(folds) - number + 2
            if number > 1 and self._seconds_left() < 2 * seconds:
                break
            began = time.monotonic()
            with quietly():
                trained = self._train(
                    replace(self._run, facts=CardFacts(), results={}), steps, f"fold {number}", self._rows[fold]
                )
            features = self._features(trained.model, self._labelled)
            seconds = time.monotonic() - began
            # The final model gets three times a fold's raw text.
            raw = self._raw_for((self._seconds_left() - (trainings - 1) * seconds) / (trainings + 2))
            scores.append(self._task(trained, min(raw, _MOST_RAW // 2), features).held_out_scores(fold))

        def finish(calibration: Calibration) -> Trained:
            trained = self._train(self._run, steps, "fine-tuning", np.zeros(0, np.int64))
            raw = self._raw_for(self._seconds_left() - self._pace * len(self._rows))
            return self._finished(trained, self._task(trained, raw), calibration)

        return self._candidate("fine-tuned", folds[: len(scores)], scores, finish)

    def _candidate(
        self, kind: str, folds: list[Indices], scores: list[Array], finish: Callable[[Calibration], Trained]
    ) -> Candidate:
        rows, joined = self._rows[np.concatenate(folds)], np.concatenate(scores, 1)
        control = list(range(len(joined))) if is_regression(self._targets) else [0]
        name = f"{self._start.public_name}, {kind}"
        return Candidate(name, rows, joined, self._targets, self._groups, self._is_multi_label, control, finish)

    def _finished(self, trained: Trained, task: LinearTask, calibration: Calibration) -> Trained:
        set_linear(head_layers(trained.model)[1], task.final_heads(calibration)[0])
        set_threshold(trained.model, calibration)
        credit_encoder(self._run, self._start)
        note_self_training(self._run, task)
        return trained


def note_self_training(run: Run, task: LinearTask) -> None:
    if raw := task.self_trained_rows:
        run.facts.data.append(
            ("self-training", "the raw text", f"{raw:,} texts, of which the most confident were model-labelled")
        )
