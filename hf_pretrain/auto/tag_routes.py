"""The routes to a tagger: a linear CRF on word vectors or on a frozen encoder, that encoder fine-tuned, and CVT."""

import copy
import logging
import math
from functools import partial

from .._progress import quietly
from ..data.examples import Example
from ..evaluation.word_vectors import WordVectors
from ..linear.crf import LinearCrf, Sentence, fit_crf
from ..linear.crf_settings import CrfSettings
from ..models.cross_view.training_cross_view import CVT
from ..models.pretrained.training_pretrained import crf_settings
from ..runs.reports import Report
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.heads.crf import emissions_of, mix_in, sentences_of
from ..training.overrides import Overrides
from ..training.request import ModelSource, Outcome, Request, Trained
from .encoder import STAYS_FROZEN, Encoder
from .report import UNUSED_VECTORS
from .tag_candidates import TagCandidate, TagFolds
from .trial import Trial

logger = logging.getLogger(__name__)

_PASSAGES_AT_ONCE = 256


def _tokenized(trained: Trained, passages: list[Example]) -> list[Example]:
    return Tagging.of(trained.model.config).rows(*trained, passages)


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
        candidate = TagCandidate(name, folds, partial(self.train, folds))
        self._fit(folds, list(self._sentences)[:1])  # The first call compiles the kernel, which must not be timed.
        began = trial.now()
        for fold in folds.held_out:
            fitted = self._fit(folds, folds.training_rows(fold))
            self.fold_fits.append(fitted)
            candidate.validate(fold, [fitted.emissions(self._sentences[row]) for row in fold], fitted.transitions)
            self.seconds_per_fit = (trial.now() - began) / len(self.fold_fits)
            if self.seconds_per_fit * (len(self.fold_fits) + 1) > seconds:
                break
        return candidate

    def _fit(self, folds: TagFolds, rows: list[int]) -> LinearCrf:
        sentences = [self._sentences[row] for row in rows if row in self._sentences]
        return fit_crf(sentences, folds.tags, self._settings)

    def with_head(self, fitted: LinearCrf) -> Trained:
        """Return a copy of the frozen model whose head is `fitted`."""
        model = copy.deepcopy(self._frozen.model)
        mix_in(model, fitted)
        return Trained(model, self._frozen.tokenizer)

    def train(self, folds: TagFolds) -> Outcome:
        fitted = self._fit(folds, list(self._sentences))
        report = Report() if len(fitted.vector_weights) else UNUSED_VECTORS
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
    """This route has a linear CRF on a frozen encoder, and then fine-tunes both if there is time to validate that."""

    def __init__(self, trial: Trial, folds: TagFolds, source: ModelSource) -> None:
        self.margin = trial.policy.margins.frozen_over_tuned_tagger
        self._trial = trial
        self._policy = trial.policy.tags
        self._folds = folds
        # The route fits the head's start by itself, once for each fold.
        required = {"tagger_crf": True, "linear_probe": False}
        self._encoder = Encoder(trial, source, {"freeze_embeddings": True}, required)
        self._rows: list[Example] = []  # `cross_validate` tokenizes the passages.

    def cross_validate(self) -> list[TagCandidate]:
        trial = self._trial
        encoder = self._encoder
        self._rows = _tokenized(encoder.frozen, self._folds.passages)
        began = trial.now()
        sentences = self._read_passages()
        pace = (trial.now() - began) / len(sentences)

        settings = crf_settings(encoder.frozen.model.config.tagger_miss_cost)
        linear = _LinearTagger(encoder.frozen, sentences, settings, encoder.source)
        seconds = self._policy.encoder_crf_time_share * trial.seconds_left()
        frozen = linear.cross_validate(f"{encoder.name}, frozen", trial, self._folds, seconds)

        steps = self._plan_steps(linear, pace)
        if steps < self._policy.fewest_steps:
            logger.info(STAYS_FROZEN)
            return [frozen]
        tuned = self._cross_validate_tuned(linear, steps)
        return [frozen, tuned]

    def _read_passages(self) -> dict[int, Sentence]:
        """Return the frozen states of the held-out passages, and of as many others as time and memory allow."""
        policy = self._policy
        held_out = [row for fold in self._folds.held_out for row in fold.tolist()]
        order = list(dict.fromkeys([*held_out, *range(len(self._rows))]))
        deadline = self._trial.now() + policy.reading_time_share * self._trial.seconds_left()
        sentences: dict[int, Sentence] = {}
        n_values = 0
        for start in range(0, len(order), _PASSAGES_AT_ONCE):
            has_enough = start > policy.fewest_read_per_held_out * len(held_out)
            is_at_limit = self._trial.now() > deadline or n_values > policy.most_state_values
            if has_enough and is_at_limit:
                logger.warning(f"The frozen encoder reads {start:,} of {len(order):,} labelled passages.")
                break
            rows = order[start : start + _PASSAGES_AT_ONCE]
            with self._encoder.autocast():
                batch = sentences_of(self._encoder.frozen.model, [self._rows[row] for row in rows], reads_states=True)
            sentences.update(zip(rows, batch, strict=True))
            n_values += sum(sentence.vectors.numel() for sentence in batch)
        return sentences

    def _seconds_for_tuning(self, linear: _LinearTagger) -> float:
        """Return the time that is left once the final linear CRF, at twice a fold's cost, is set aside."""
        return self._trial.seconds_left() - 2 * linear.seconds_per_fit

    def _plan_steps(self, linear: _LinearTagger, pace: float) -> int:
        """Return the steps for which one fold and the final model fit into the time. `pace` is seconds per passage."""
        policy = self._policy
        steps_for_epochs = math.ceil(policy.epochs * len(self._rows) / policy.batch_size)
        wanted = min(max(steps_for_epochs, policy.usual_steps), policy.most_steps)
        seconds_per_step = policy.seconds_per_step_overhead + policy.passes_per_step * policy.batch_size * pace
        seconds_to_validate = pace * len(self._folds.held_out[0])
        seconds_per_training = (self._seconds_for_tuning(linear) - seconds_to_validate) / policy.trainings_to_plan_for
        return min(wanted, int(seconds_per_training / seconds_per_step))

    def _fine_tune(self, stage: FineTuning, name: str, trained: Trained, rows: list[int]) -> Report:
        run = self._trial.run.with_own_budget(None)
        arguments = stage.arguments(run.folder.stage(name))
        trainer = stage.make_trainer(*trained, [self._rows[row] for row in rows], None, arguments)
        return stage.fit(run, name, trainer, time_share=1.0)

    def _cross_validate_tuned(self, linear: _LinearTagger, steps: int) -> TagCandidate:
        """Fine-tune from each fold's linear CRF, as long as that leaves time for the final model."""
        folds = self._folds
        tuned = TagCandidate(f"{self._encoder.name}, fine-tuned", folds, partial(self._train_tuned, linear, steps))
        for number, (fold, fitted) in enumerate(zip(folds.held_out, linear.fold_fits, strict=False), 1):
            began = self._trial.now()
            with quietly():
                trained = linear.with_head(fitted)
                self._fine_tune(self._encoder.stage(steps), f"fold {number}", trained, folds.training_rows(fold))
            with self._encoder.autocast():
                emissions, transitions = emissions_of(trained.model, [self._rows[row] for row in fold])
                tuned.validate(fold, emissions, transitions)
            seconds_per_training = self._trial.now() - began
            if self._seconds_for_tuning(linear) < 2 * seconds_per_training:
                break
        return tuned

    def _train_tuned(self, linear: _LinearTagger, steps: int) -> Outcome:
        outcome = linear.train(self._folds)
        all_rows = list(range(len(self._rows)))
        report = self._fine_tune(self._encoder.final_stage(steps), "fine-tuning", outcome.trained, all_rows)
        return outcome.followed_by(report)


class CrossViewRoute:
    """This route has a BiLSTM that starts from the word vectors. A training takes half the time, so it has one fold."""

    margin = 0.0  # It has one candidate.

    def __init__(self, trial: Trial, folds: TagFolds) -> None:
        self._trial = trial
        self._folds = folds
        policy = trial.policy.tags
        steps = policy.cross_view_steps_per_passage * len(folds.passages)
        steps = min(max(steps, policy.fewest_cross_view_steps), policy.most_cross_view_steps)
        settings = {"max_steps": steps, "save_strategy": "no", "use_cpu": trial.request.uses_cpu}
        source = ModelSource(CVT.name, CVT, vectors=WordVectors(*trial.on_word_vectors))
        self._request = Request(source, trial.request.setup, Overrides(settings), trial.labelled, trial.request.raw)

    @staticmethod
    def is_worth_trying(trial: Trial, folds: TagFolds) -> bool:
        policy = trial.policy.tags
        return trial.seconds_left() >= policy.cross_view_seconds and len(folds.passages) >= policy.cross_view_passages

    def _train(self, name: str, passages: list[Example], minutes: float) -> Outcome:
        run = self._trial.run.with_own_budget(minutes)
        return CVT.fine_tuning(self._request).train(run, self._request.source, passages, name, time_share=1.0)

    def cross_validate(self) -> list[TagCandidate]:
        if self._request.raw is None:
            logger.info("Trying a BiLSTM on words and characters.")
            name = "a BiLSTM with a CRF"
        else:
            logger.info("Trying Cross-View Training.")
            name = "Cross-View Training with a CRF"
        passages = self._folds.passages
        fold = self._folds.held_out[0]
        # The final model gets as much time as the fold, and its linear CRF takes some more after the steps.
        minutes = self._trial.policy.tags.cross_view_time_share * self._trial.seconds_left() / 60
        candidate = TagCandidate(name, self._folds, partial(self._train, "fine-tuning", passages, minutes))

        training = [passages[row] for row in self._folds.training_rows(fold)]
        with quietly():
            trained = self._train("cross-view fold", training, minutes).trained
        emissions, transitions = emissions_of(trained.model, _tokenized(trained, [passages[row] for row in fold]))
        candidate.validate(fold, emissions, transitions)
        return [candidate]
