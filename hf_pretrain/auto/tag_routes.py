"""The routes to a tagger: a linear CRF on word vectors or on a frozen encoder, that encoder fine-tuned, and CVT."""

import copy
import logging
from functools import partial

from .._progress import progress, quietly
from ..data.examples import Example, batched
from ..evaluation.sharing import shared_with_helpers
from ..evaluation.word_vectors import WordVectors
from ..linear.crf import LinearCrf, Sentence, fit_crf
from ..linear.crf_settings import CrfSettings
from ..models.cross_view.training_cross_view import CVT
from ..models.pretrained.training_pretrained import crf_settings
from ..runs.budget import Deadline
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.heads.crf import emissions_of, mix_in, sentences_of
from ..training.overrides import Overrides
from ..training.request import ModelSource, Outcome, Request, Trained
from .encoder import OpenedEncoder
from .report import UNUSED_VECTORS, training_report
from .tag_candidates import TagCandidate, TagFolds
from .trial import Trial
from .work import plan_tagger_steps

logger = logging.getLogger(__name__)

_PASSAGES_AT_ONCE = 128


def _tokenized(trained: Trained, passages: list[Example]) -> list[Example]:
    return Tagging.of(trained.model.config).rows(*trained, passages)


def _spread_evenly(first: list[int], second: list[int]) -> list[int]:
    """Return both lists in one, of which every beginning has its share of each."""
    placed = [(index / len(rows), row) for rows in (first, second) for index, row in enumerate(rows)]
    return [row for _, row in sorted(placed)]


class _LinearTagger:
    """This is a linear CRF on what a frozen model makes of the passages.

    Args:
        sentences: What the CRF reads of each passage, by its row.
        source: The encoder, if the model is not the one on word vectors.

    Attributes:
        fold_fits: The CRF of each fold that there was time for.
    """

    def __init__(
        self, frozen: Trained, sentences: dict[int, Sentence], settings: CrfSettings, source: ModelSource | None = None
    ) -> None:
        self._frozen = frozen
        self._sentences = sentences
        self._settings = settings
        self._source = source
        self.fold_fits: list[LinearCrf] = []
        self.seconds_per_fit = 0.0

    def cross_validate(self, name: str, trial: Trial, folds: TagFolds, seconds: float) -> TagCandidate:
        """Return the candidate, validated on as many folds as fit into `seconds`, and at least one."""
        candidate = TagCandidate(name, folds, partial(self.train, trial, folds))
        # The first fit compiles the kernel, which must not be timed.
        fit_crf(list(self._sentences.values())[:1], folds.tags, self._settings)
        began = trial.now()
        seconds_for_first_fold = trial.policy.tags.first_fold_time_share * trial.seconds_left()
        deadline = Deadline(max(seconds, seconds_for_first_fold), trial.now)
        for fold in folds.held_out:
            fitted = self._fit(folds, folds.training_rows(fold), deadline)
            self.fold_fits.append(fitted)
            read = fold[[row in self._sentences for row in fold]]
            candidate.validate(read, [fitted.emissions(self._sentences[row]) for row in read], fitted.transitions)
            self.seconds_per_fit = (trial.now() - began) / len(self.fold_fits)
            if self.seconds_per_fit * (len(self.fold_fits) + 1) > seconds:
                break
        if deadline.has_passed:
            trial.left_out.append(f"the end of a fold's fit for {name}")
        n_skipped = len(folds.held_out) - len(self.fold_fits)
        if n_skipped:
            trial.left_out.append(f"{n_skipped} of {len(folds.held_out)} folds for {name}")
        return candidate

    def _fit(self, folds: TagFolds, rows: list[int], deadline: Deadline) -> LinearCrf:
        sentences = [self._sentences[row] for row in rows if row in self._sentences]
        return fit_crf(sentences, folds.tags, self._settings, is_late=lambda: deadline.has_passed)

    def with_head(self, fitted: LinearCrf) -> Trained:
        """Return a copy of the frozen model whose head is `fitted`."""
        model = copy.deepcopy(self._frozen.model)
        mix_in(model, fitted)
        return Trained(model, self._frozen.tokenizer)

    def train(self, trial: Trial, folds: TagFolds) -> Outcome:
        deadline = trial.deadline(1)
        fitted = self._fit(folds, list(self._sentences), deadline)
        if deadline.has_passed:
            trial.left_out.append("the end of the saved CRF's fit")
        report = training_report(trial.labelled, len(self._sentences), len(folds.passages))
        if not len(fitted.vector_weights):
            report += UNUSED_VECTORS
        return Outcome(self.with_head(fitted), report, self._source)


class WordRoute:
    """This route needs no download. It has a linear CRF on spelling, without and with the word vectors."""

    def __init__(self, trial: Trial, folds: TagFolds) -> None:
        self.margin = trial.policy.margins.spelling_over_word_vectors
        self._trial = trial
        self._folds = folds

    def cross_validate(self) -> list[TagCandidate]:
        trial = self._trial
        trained = trial.on_word_vectors
        rows = _tokenized(trained, self._folds.passages)
        with_vectors = sentences_of(trained.model, rows, reads_states=True)
        without_vectors = [sentence._replace(vectors=sentence.vectors[:, :0]) for sentence in with_vectors]
        variants = {"a CRF on spelling": without_vectors, "a CRF on spelling and word vectors": with_vectors}
        seconds = trial.policy.tags.word_crf_time_share * trial.seconds_left()
        candidates = []
        for name, sentences in variants.items():
            tagger = _LinearTagger(trained, dict(enumerate(sentences)), CrfSettings())
            candidates.append(tagger.cross_validate(name, trial, self._folds, seconds))
        return candidates


class EncoderRoute:
    """This route has a linear CRF on a frozen encoder. If the plan allows, both are then fine-tuned."""

    def __init__(self, trial: Trial, folds: TagFolds, opened: OpenedEncoder) -> None:
        self.margin = trial.policy.margins.frozen_over_tuned_tagger
        self._trial = trial
        self._policy = trial.policy.tags
        self._folds = folds
        self._encoder = opened.encoder
        self._load = opened.load
        self._frozen = self._encoder.on_device()
        self._precision = self._encoder.precision()
        self._rows = _tokenized(self._frozen, folds.passages)
        self._raw = trial.request.raw if self._load.cross_view else None

    def cross_validate(self) -> list[TagCandidate]:
        trial = self._trial
        began = trial.now()
        with shared_with_helpers(self._frozen.model):
            sentences = self._read_passages()
        seconds_per_passage = (trial.now() - began) / len(sentences)

        settings = crf_settings(self._frozen.model.config.tagger_miss_cost)
        linear = _LinearTagger(self._frozen, sentences, settings, self._encoder.source)
        seconds = self._policy.encoder_crf_time_share * trial.seconds_left()
        frozen = linear.cross_validate(f"{self._encoder.name}, frozen", trial, self._folds, seconds)

        steps = self._plan_steps(linear, seconds_per_passage)
        if not steps:
            return [frozen]
        return [frozen, self._cross_validate_tuned(linear, steps)]

    def _read_passages(self) -> dict[int, Sentence]:
        """Return the frozen states of the held-out passages and of the others, as far as memory and any time allow."""
        trial = self._trial
        fold = self._folds.held_out[0]
        # However early the reading ends, the first fold has passages on both sides.
        order = _spread_evenly(fold.tolist(), self._folds.training_rows(fold))
        deadline = trial.deadline(self._policy.reading_time_share)
        sentences: dict[int, Sentence] = {}
        n_values = 0
        for rows in batched(progress(order, "Reading labelled passages", "passages"), _PASSAGES_AT_ONCE):
            with self._precision():
                batch = sentences_of(self._frozen.model, [self._rows[row] for row in rows], reads_states=True)
            sentences.update(zip(rows, batch, strict=True))
            n_values += sum(sentence.vectors.numel() for sentence in batch)
            if deadline.has_passed or n_values > self._policy.most_state_values:
                break

        unread = f"{len(order) - len(sentences):,} of {len(order):,} labelled passages"
        if len(sentences) < len(order) and deadline.has_passed:
            trial.left_out.append(f"{unread} for the encoder")
        elif len(sentences) < len(order):
            logger.warning(f"The frozen encoder leaves out {unread}, whose states would fill the memory.")
        return sentences

    def _seconds_for_tuning(self, linear: _LinearTagger) -> float:
        """Return the time that is left once the final linear CRF, at twice a fold's cost, is set aside."""
        return self._trial.seconds_left() - 2 * linear.seconds_per_fit

    def _plan_steps(self, linear: _LinearTagger, seconds_per_passage: float) -> int:
        """Return the planned steps. Under a time limit, the work is what the encoder's pace allows."""
        trial = self._trial
        load = self._load
        usual = plan_tagger_steps(load, trial.policy.work, trial.policy)
        if not trial.is_timed:
            return usual
        passes = self._seconds_for_tuning(linear) / (seconds_per_passage * load.labelled_texts)
        steps = plan_tagger_steps(load, passes * load.labelled_work, trial.policy)
        if steps < usual:
            trial.left_out.append(f"{usual - steps:,} of {usual:,} steps of fine-tuning")
        return steps

    def _cross_validate_tuned(self, linear: _LinearTagger, steps: int) -> TagCandidate:
        """Fine-tune from the first fold's linear CRF, for at most half of any time that is left."""
        folds = self._folds
        fold = folds.held_out[0]
        trained = linear.with_head(linear.fold_fits[0])
        rows = [self._rows[row] for row in folds.training_rows(fold)]
        deadline = Deadline(self._seconds_for_tuning(linear) / 2, self._trial.now)
        with quietly():
            self._encoder.fine_tune(self._trial, "validation", trained, rows, steps, deadline, self._raw)
        tuned = TagCandidate(f"{self._encoder.name}, fine-tuned", folds, partial(self._train_tuned, linear, steps))
        with self._precision():
            tuned.validate(fold, *emissions_of(trained.model, [self._rows[row] for row in fold]))
        return tuned

    def _train_tuned(self, linear: _LinearTagger, steps: int) -> Outcome:
        trial = self._trial
        outcome = linear.train(trial, self._folds)
        deadline = trial.deadline(1)
        report = self._encoder.fine_tune(
            trial, FineTuning.name, outcome.trained, self._rows, steps, deadline, self._raw
        )
        return outcome.followed_by(report)


class CrossViewRoute:
    """This route has a BiLSTM that starts from the word vectors. A training takes minutes, so it has one fold."""

    margin = 0.0  # It has one candidate.

    def __init__(self, trial: Trial, folds: TagFolds, steps: int) -> None:
        self._trial = trial
        self._folds = folds
        settings = {"max_steps": steps, "save_strategy": "no", "use_cpu": trial.request.uses_cpu}
        source = ModelSource(CVT.name, CVT, vectors=WordVectors(*trial.on_word_vectors))
        self._request = Request(source, trial.request.setup, Overrides(settings), trial.labelled, trial.request.raw)

    def _train(self, name: str, passages: list[Example], minutes: float | None) -> Outcome:
        run = self._trial.run.with_own_budget(minutes)
        outcome = CVT.fine_tuning(self._request).train(run, self._request.source, passages, name, time_share=1.0)
        return outcome.after(training_report(self._trial.labelled))

    def cross_validate(self) -> list[TagCandidate]:
        if self._request.raw is None:
            logger.info("Trying a BiLSTM on words and characters.")
            name = "a BiLSTM with a CRF"
        else:
            logger.info("Trying Cross-View Training.")
            name = "Cross-View Training with a CRF"
        passages = self._folds.passages
        fold = self._folds.held_out[0]
        minutes = None
        if self._trial.is_timed:
            # The final model gets as much time as the fold, and its linear CRF takes some more after the steps.
            minutes = self._trial.policy.tags.cross_view_time_share * self._trial.seconds_left() / 60
        candidate = TagCandidate(name, self._folds, partial(self._train, "fine-tuning", passages, minutes))

        training = [passages[row] for row in self._folds.training_rows(fold)]
        with quietly():
            trained = self._train("cross-view fold", training, minutes).trained
        emissions, transitions = emissions_of(trained.model, _tokenized(trained, [passages[row] for row in fold]))
        candidate.validate(fold, emissions, transitions)
        return [candidate]
