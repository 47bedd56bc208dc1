"""The ways to a tagger: a linear CRF on word vectors or on a frozen encoder, that encoder tuned, and CVT."""

import copy
import logging
import math
import time
from dataclasses import replace

import torch

from .._progress import quietly
from ..data.examples import Example
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import CardFacts
from ..hub.loading import load_config
from ..linear.crf import CrfSettings, LinearCrf, Sentence, fit_crf
from ..models.cross_view.training_cross_view import CVT
from ..models.pretrained.training_pretrained import PRETRAINED, PretrainedFineTuning
from ..runs.budget import Budget
from ..runs.run import Run
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.request import Request, Start, Trained
from ..training.settings import Overrides, Values
from ..training.tagger_heads import emissions_of, mix_in, sentences_of
from .encoder import has_fast_bf16
from .tag_estimates import Folds, TagCandidate

logger = logging.getLogger(__name__)

_BATCH, _TUNING_STEPS = 8, (60, 150, 1000)  # The fewest that are worth taking, the usual, and the most.
_STEP_COST = 5  # Of training on a batch, in forward passes.
_MOST_STATES = 120_000_000  # Numbers, of which the fit holds two copies.
_CROSS_VIEW_STEPS = (400, 6000)
_CROSS_VIEW_SECONDS, _CROSS_VIEW_PASSAGES = 60, 50  # With less, a training does not catch up with the linear CRF.


def seconds_left(run: Run) -> float:
    """Less what scoring and saving will take, and a tenth of the budget for a machine that slows down."""
    return run.budget.seconds_left - 3 - 0.1 * (run.budget.seconds_left + run.budget.seconds_spent)


def _apart(run: Run, minutes: float | None = None) -> Run:
    """For a training that leaves no trace in the card."""
    return replace(run, budget=Budget(minutes), facts=CardFacts(), results={})


def _rows(trained: Trained, passages: list[Example]) -> list[Example]:
    return Tagging.of(trained.model.config).rows(*trained, passages)


class LinearRoute:
    """A linear CRF on the `sentences` of a model, by passage. It takes as many folds as fit into `seconds`."""

    def __init__(
        self,
        name: str,
        folds: Folds,
        model: Trained,
        sentences: dict[int, Sentence],
        settings: CrfSettings,
        seconds: float,
    ) -> None:
        self._model, self._sentences, self._settings = model, sentences, settings
        self.candidate, self.fits = TagCandidate(name, folds, self.finish), list[LinearCrf]()
        self._fit(list(sentences)[:1])  # The first call compiles the kernel, which the others need not wait for.
        began = time.monotonic()
        for fold in folds.held_out:
            self.fits.append(fitted := self._fit(folds.others(fold)))
            self.candidate.judge(fold, [fitted.emissions(sentences[row]) for row in fold], fitted.transitions)
            self.seconds_per_fit = (time.monotonic() - began) / len(self.fits)
            if self.seconds_per_fit * (len(self.fits) + 1) > seconds:
                break

    def _fit(self, rows: list[int]) -> LinearCrf:
        chosen = [self._sentences[row] for row in rows if row in self._sentences]
        return fit_crf(chosen, self.candidate.folds.names, self._settings)

    def with_head(self, fitted: LinearCrf) -> Trained:
        mix_in(model := copy.deepcopy(self._model.model), fitted)
        return Trained(model, self._model.tokenizer)

    def finish(self) -> Trained:
        return self.with_head(self._fit(list(self._sentences)))


def word_routes(run: Run, trained: Trained, folds: Folds) -> list[LinearRoute]:
    """With the word vectors, and then the control that lacks them."""
    sentences = dict(enumerate(sentences_of(trained.model, _rows(trained, folds.passages), reads_states=True)))
    plain = {row: one._replace(vectors=one.vectors[:, :0]) for row, one in sentences.items()}
    routes = {"a CRF on spelling and word vectors": sentences, "a CRF on spelling": plain}
    seconds = seconds_left(run) / 8
    return [LinearRoute(name, folds, trained, own, CrfSettings(), seconds) for name, own in routes.items()]


class TaggingEncoderRoute:
    """Building it opens the encoder."""

    def __init__(self, run: Run, request: Request, name: str, folds: Folds) -> None:
        self._run, self._folds, self.start = run, folds, Start(name, PRETRAINED, load_config(name))
        self._settings: Values = {"save_strategy": "no", "bf16": has_fast_bf16(request), "freeze_embeddings": True}
        self._settings |= request.overrides.main | {"tagger_crf": True, "linear_probe": False}
        self._request = replace(request, start=self.start, raw=None, vectors=None, held_out=[])
        with quietly():
            self._frozen = self._stage(0).build(run, self.start, request.examples)

    def _stage(self, steps: int, is_final: bool = False) -> FineTuning:
        length = {} if self._settings.keys() & {"max_steps", "num_train_epochs"} else {"max_steps": steps}
        callbacks = self._request.callbacks if is_final else ()
        return PretrainedFineTuning(
            replace(self._request, overrides=Overrides(self._settings | length), callbacks=callbacks)
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._frozen.model.device.type, torch.bfloat16, enabled=self._settings["bf16"])

    def _read(self) -> dict[int, Sentence]:
        """The held-out passages, and as many others as time and memory allow."""
        held = [row for fold in self._folds.held_out for row in fold.tolist()]
        order, sentences = list(dict.fromkeys([*held, *range(len(self._rows))])), dict[int, Sentence]()
        began, seconds, size = time.monotonic(), seconds_left(self._run) / 3, 0
        for start in range(0, len(order), 256):
            if start > 1.5 * len(held) and (time.monotonic() - began > seconds or size > _MOST_STATES):
                logger.warning(f"The frozen encoder reads {start:,} of {len(order):,} labelled passages.")
                break
            rows = order[start : start + 256]
            with self._autocast():
                found = sentences_of(self._frozen.model, [self._rows[row] for row in rows], reads_states=True)
            sentences |= zip(rows, found, strict=True)
            size += sum(one.vectors.numel() for one in found)
        self._pace = (time.monotonic() - began) / len(sentences)  # Seconds for a passage.
        return sentences

    def _tune(self, run: Run, trained: Trained, rows: list[int], stage: FineTuning, name: str) -> Trained:
        arguments = stage.arguments(run.folder.stage(name))
        trainer = stage.make_trainer(*trained, [self._rows[row] for row in rows], None, arguments)
        stage.fit(replace(run, budget=Budget(None)), name, trainer, 1.0)
        return trained

    def candidates(self) -> list[TagCandidate]:
        """The frozen encoder; and the tuned one, if a fold and the final model fit into the time."""
        run, folds, name, stage = self._run, self._folds, self.start.public_name, self._stage(0)
        self._frozen.model.to(stage.arguments(run.folder.work).device)
        self._rows = _rows(self._frozen, folds.passages)
        sentences = self._read()
        linear = LinearRoute(
            f"{name}, frozen", folds, self._frozen, sentences, stage.crf_settings, seconds_left(run) / 5
        )

        def spare() -> float:
            return seconds_left(run) - 2 * linear.seconds_per_fit - 2 * self._pace * len(self._request.held_out)

        # A GPU or a small encoder spends more on a step's overhead than on its passes.
        (least, usual, most), step = _TUNING_STEPS, 0.03 + _STEP_COST * _BATCH * self._pace
        wanted = min(max(math.ceil(3 * len(self._rows) / _BATCH), usual), most)
        steps = min(wanted, int((spare() - self._pace * len(folds.held_out[0])) / (2.2 * step)))
        if steps < least:
            logger.info(
                "The encoder stays frozen: there is no time to cross-validate its fine-tuning. Give more --minutes."
            )
            return [linear.candidate]

        def finish() -> Trained:
            return self._tune(run, linear.finish(), [*range(len(self._rows))], self._stage(steps, True), "fine-tuning")

        tuned = TagCandidate(f"{name}, fine-tuned", folds, finish)
        for number, (fold, fitted) in enumerate(zip(folds.held_out, linear.fits, strict=False), 1):
            began = time.monotonic()
            with quietly():
                start = linear.with_head(fitted)
                model, _ = self._tune(_apart(run), start, folds.others(fold), self._stage(steps), f"fold {number}")
            with self._autocast():
                tuned.judge(fold, *emissions_of(model, [self._rows[row] for row in fold]))
            if spare() < 2 * (time.monotonic() - began):
                break
        return [linear.candidate, tuned]


def cross_view_route(run: Run, request: Request, folds: Folds, vectors: WordVectors) -> TagCandidate | None:
    """Judged on one fold, since a training takes half of the time."""
    if seconds_left(run) < 2 * _CROSS_VIEW_SECONDS or len(folds.passages) < _CROSS_VIEW_PASSAGES:
        return None
    start, steps = Start(CVT.name, CVT), min(max(2 * len(folds.passages), _CROSS_VIEW_STEPS[0]), _CROSS_VIEW_STEPS[1])
    settings = {"max_steps": steps, "save_strategy": "no", "use_cpu": request.uses_cpu}
    request = replace(request, start=start, overrides=Overrides(settings), vectors=vectors, held_out=[], callbacks=())

    def train(run: Run, examples: list[Example], name: str) -> Trained:
        return CVT.fine_tuning(request).train(run, start, examples, name, 1.0)

    def finish() -> Trained:
        # The same time as the fold had, of which the linear CRF takes some after the steps.
        return train(replace(run, budget=Budget(minutes)), folds.passages, "fine-tuning")

    logger.info("Trying Cross-View Training." if request.raw else "Trying a BiLSTM on words and characters.")
    name = "Cross-View Training with a CRF" if request.raw else "a BiLSTM with a CRF"
    candidate, fold, minutes = TagCandidate(name, folds, finish), folds.held_out[0], 0.45 * seconds_left(run) / 60
    with quietly():
        trained = train(_apart(run, minutes), [folds.passages[row] for row in folds.others(fold)], "cross-view fold")
    candidate.judge(fold, *emissions_of(trained.model, _rows(trained, [folds.passages[row] for row in fold])))
    return candidate
