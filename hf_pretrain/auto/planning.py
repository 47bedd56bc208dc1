"""The two stages of `auto`: word vectors from the raw text, and then the choice of a route."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from pydantic import PositiveInt

from ..data.copies import group_numbers
from ..data.examples import Example
from ..data.summary import listed
from ..errors import InputError
from ..models.pretrained.training_pretrained import ENCODER_TUNING, PRETRAINED, TAGGER_TUNING
from ..models.word2vec.training_word2vec import WORD2VEC
from ..runs.processes import processes
from ..runs.reports import Report
from ..runs.run import Run
from ..tasks.classification import is_classifier
from ..tasks.regression import Regression
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.heads.class_weights import ClassWeights, has_one_class_each
from ..training.method import settings_of_the_model
from ..training.overrides import Overrides
from ..training.pretraining import Pretraining
from ..training.readers import reads
from ..training.request import LabelledData, ModelSource, Outcome, Request, Role
from ..training.settings import Options, Values
from ..training.stage import Stage
from . import CLASSES_KEY, LABELS_KEY, NAME
from .choice import CandidateT, Choice, Route, choose
from .encoder import NO_ENCODER, OpenedEncoder, open_encoder
from .names import rests_on_names, unlabelled_classes, warn_of_empty_names
from .policy import POLICY, Policy
from .raw_sample import raw_sample
from .report import Estimate, NoEstimate, report
from .trial import Trial
from .work import plan_tagger_steps, plan_texts

logger = logging.getLogger(__name__)

# Every plan begins with new word vectors, so their config fields are the ones that `--set` may name.
FIRST_SOURCE = ModelSource(WORD2VEC.name, WORD2VEC)

_HEAD_FIELD_PREFIXES = ("classifier_", "pool_", "tag")  # The routes shape their own heads.
_LINEAR_TAGGER = {"tagger_hidden_size": 0, "tagger_spelling_size": 0, "tagger_window": 1}
_READ_WITHOUT_ENCODER = ("take_first", "use_cpu", "class_weights")
_READ_WITHOUT_TUNING = {*_READ_WITHOUT_ENCODER, "max_length", "bf16", "max_steps"}


class Problem(Protocol[CandidateT]):
    """A problem is what differs between choosing a model for whole texts and choosing a tagger."""

    def routes(self) -> Iterator[Route[CandidateT]]:
        """Yield the routes, the simplest first."""

    def estimate(self, choice: Choice[CandidateT]) -> Estimate | NoEstimate:
        """Return what cross-validation says of the winner."""


def _solve(problem: Problem[CandidateT], trial: Trial) -> Outcome:
    """Choose among the problem's routes, train the winner on all the labels, and report on it."""
    choice = choose(problem.routes(), trial.policy.margins.between_routes)
    outcome = choice.best.finish()
    if trial.balances_classes:
        outcome = outcome.followed_by(Report(settings={"class_weights": "balanced"}))
    if is_classifier(trial.labelled.task):
        outcome = outcome.followed_by(Report(details={LABELS_KEY: len(trial.labelled.examples)}))
    if trial.labelled.classes:
        outcome = outcome.followed_by(Report(details={CLASSES_KEY: dict(trial.labelled.classes)}))
    return outcome.followed_by(report(choice.best.name, choice.reasons, problem.estimate(choice), trial.left_out))


@dataclass(frozen=True)
class RouteOptions(Options):
    max_length: PositiveInt | None = None
    take_first: bool = False
    class_weights: ClassWeights = None
    cross_view: bool = False  # Unless it is given, the plan decides.


class RouteChoice(Stage):
    """This stage tries the routes and finishes the best. Its own settings are for fine-tuning the encoder.

    Making it opens the encoder, so that the plan is of the one that will really be used.

    Args:
        word_stage: Builds the task's model on the word vectors.
        has_given_vectors: Whether those started from the user's.
    """

    name = "choosing a route"
    options: RouteOptions
    reports_own_score = True

    def __init__(self, request: Request, word_stage: FineTuning, has_given_vectors: bool, policy: Policy) -> None:
        task = request.labelled.task
        self._is_for_tags = isinstance(task, Tagging)
        super().__init__(request, {"base": TAGGER_TUNING if self._is_for_tags else ENCODER_TUNING})
        self._word_stage = word_stage
        self._has_given_vectors = has_given_vectors
        self._policy = policy
        # By these the user is warned of a setting such as `pretrain.tagger_dropout` for a classifier.
        self.fixed_fields = frozenset(WORD2VEC.unread_fields(word_stage.field_readers()))

        self._raw: list[Example] = []
        if not self._is_for_tags:
            self._raw = raw_sample(request, policy.texts.most_raw_texts)
        if not request.labelled.examples and not self._raw:
            raise InputError(
                "With no labels, auto needs single texts, and not pairs, to match with the classes' names."
            )
        self._encoder = self._open_encoder()
        self._check_names()

    @property
    def tries_word_vectors(self) -> bool:
        """Return False if only the encoder can read the names of the classes, or if a later round should be quick."""
        labelled = self.request.labelled
        if self._encoder is None or not has_one_class_each(labelled.task) or self._encoder.load.has_pairs:
            return True
        is_settled = labelled.is_reviewed and (bool(labelled.classes) or self.request.setup.encoder_has_won)
        return not (is_settled or rests_on_names(labelled, self._policy.texts))

    def _check_names(self) -> None:
        labelled = self.request.labelled
        missing = unlabelled_classes(labelled)
        if missing and any("text_pair" in example for example in labelled.examples):
            raise InputError(f"A name cannot stand for pairs of texts. Label some of {listed(missing)}.")
        warn_of_empty_names(labelled, self._raw)
        if missing and self._encoder is None:
            logger.warning(
                "Without an encoder, a class that has no label is known only by the very words of its name and "
                f"description. Expect poor answers for {listed(missing)}."
            )

    def _open_encoder(self) -> OpenedEncoder | None:
        request = self.request
        given = {name: value for name, value in self.values().items() if name in self.settings.given}
        given.pop("class_weights", None)  # The heads are fitted after the fine-tuning.
        for_encoder = replace(request, overrides=Overrides(given), labelled=replace(request.labelled, held_out=[]))
        for_pseudo_labels = [] if isinstance(request.labelled.task, Regression) else self._raw
        return open_encoder(for_encoder, for_pseudo_labels, self._policy)

    @reads("max_length")
    def cuts_texts(self) -> bool:
        return not self.request.labelled.task.by_word

    @reads(switch="cross_view")
    def has_raw_text(self) -> bool:
        return self.request.raw is not None

    @reads("take_first")
    def samples_examples(self) -> bool:
        return self._word_stage.samples_examples()

    @reads("class_weights")
    def may_weigh_classes(self) -> bool:
        return has_one_class_each(self.request.labelled.task)

    def can_smooth_labels(self) -> bool:
        return self._word_stage.can_smooth_labels()

    def title(self) -> str:
        return f"{self.name} ({NAME})"

    def choices(self) -> dict[str, str]:
        if self._encoder is None:
            return {"encoder": NO_ENCODER}
        load = self._encoder.load
        name = self._encoder.encoder.source.name
        choices = {"encoder": name if self.request.setup.encoder else f"{name}, by the language"}
        choices["labelled texts that it reads"] = f"{load.labelled_texts:,}"
        if self._is_for_tags:
            steps = plan_tagger_steps(load, self._policy.work, self._policy)
            cross_view = bool(load.cross_view)
        else:
            steps, raw_texts, _, cross_view = plan_texts(load, self._policy.work, self._policy)
            choices["raw texts that it reads"] = f"{raw_texts:,}"
        choices["steps of its fine-tuning"] = f"{steps:,}" if steps else "none, unless max_steps is set"
        if steps and cross_view:
            choices["steps of its fine-tuning"] += ", with Cross-View Training"
        return choices

    def counts_epochs(self) -> bool:
        return "num_train_epochs" in self.settings.given and super().counts_epochs()

    def run(self, run: Run, source: ModelSource) -> Outcome:
        from .tags import TagProblem  # scikit-learn and numba are slow to import.
        from .texts import TextProblem

        labelled = self.request.labelled
        word_model = None
        if self.tries_word_vectors:
            word_model = self._word_stage.build(run, source, labelled.examples)
        trial = Trial(
            run=run,
            request=self.request,
            word_model=word_model,
            has_given_vectors=self._has_given_vectors,
            balances_classes=self.options.class_weights is not None and self.may_weigh_classes(),
            policy=self._policy,
        )
        if isinstance(labelled.task, Tagging):
            outcome = _solve(TagProblem(trial, labelled.task, self._encoder), trial)
        else:
            outcome = _solve(TextProblem(trial, self._encoder, self._raw), trial)
        for_tuning = sorted((self.values().keys() & self.settings.given) - _READ_WITHOUT_TUNING)
        if for_tuning and FineTuning.name not in outcome.report.results:
            logger.warning(f"The saved model is no fine-tuned encoder, so {', '.join(for_tuning)} had no effect on it.")
        return outcome


def _check_enough_texts(labelled: LabelledData, policy: Policy) -> None:
    if isinstance(labelled.task, Tagging):
        _, groups = labelled.task.grouped_passages(labelled.examples)
    else:
        groups = group_numbers(labelled.examples)
    count = len(set(groups))
    if count < policy.fewest_labelled_texts:
        has_groups = any("group" in example for example in labelled.examples)
        unit = "groups of labelled texts" if has_groups else "different labelled texts"
        raise InputError(
            f"auto needs cross-validation, but there are only {count} {unit}. "
            f"Label at least {policy.fewest_labelled_texts}, or name the classes with --classes."
        )


def _plan_word_vectors(request: Request, policy: Policy) -> Pretraining:
    of_the_model = settings_of_the_model(request.overrides.main, WORD2VEC.config_class)
    given = {name: value for name, value in of_the_model.items() if not name.startswith(_HEAD_FIELD_PREFIXES)}
    given |= request.overrides.pretraining
    # Several threads update the vectors in an order that differs from run to run.
    defaults = {"small_text": True, "max_tokens": policy.word_vector_tokens, "threads": 1}
    role = Role(defaults=defaults, may_fill_time=False)
    vector_request = Request(request.source, request.setup, Overrides(given), request.labelled, request.raw, role=role)
    return WORD2VEC.plan_pretraining(vector_request, policy.word_vector_time_share)


def _settings_for_encoder(request: Request) -> Values:
    """Return the user's settings that are left for the second stage."""
    given = request.overrides.main
    if request.setup.encoder == NO_ENCODER:
        return {name: value for name, value in given.items() if name in _READ_WITHOUT_ENCODER}
    left_out = settings_of_the_model(given, WORD2VEC.config_class).keys() - {"use_cpu"}
    left_out.add("gradual_unfreezing")  # The fine-tuning is too short for it.
    return {name: value for name, value in given.items() if name not in left_out}


def plan(request: Request, policy: Policy = POLICY) -> list[Stage]:
    """Return the stages of `train auto`, for a request whose source is `FIRST_SOURCE`."""
    if request.self_train:
        raise InputError("auto already self-trains wherever that helps. Leave out --self-train.")
    if not request.labelled.classes:
        _check_enough_texts(request.labelled, policy)
    if request.setup.target_precision is not None and not is_classifier(request.labelled.task):
        raise InputError(
            f"--target-precision is for classification and multi-label, and not for {request.labelled.task.name}. "
            "For entities, choose predict's --threshold by evaluate --report."
        )
    if processes().num_processes > 1:
        raise InputError(
            "In Python and in a recipe, auto runs in one process. Start it without torchrun or accelerate launch, "
            "or launch the command `train auto`."
        )
    if request.raw is not None:
        request.raw.rereadable()

    vectors = _plan_word_vectors(request, policy)
    head_shape = _LINEAR_TAGGER if isinstance(request.labelled.task, Tagging) else {}
    word_request = Request(vectors.planned_source(), request.setup, Overrides(head_shape), request.labelled)
    choice_request = Request(
        source=ModelSource(NAME, PRETRAINED),  # It stands for the encoder, which the stage opens.
        setup=request.setup,
        overrides=Overrides(_settings_for_encoder(request)),
        labelled=request.labelled,
        raw=request.raw,
        callbacks=request.callbacks,
    )
    has_given_vectors = request.source.vectors is not None
    choice = RouteChoice(choice_request, WORD2VEC.fine_tuning(word_request), has_given_vectors, policy)
    if choice.tries_word_vectors:
        return [vectors, choice]
    if has_given_vectors:
        logger.warning("--vectors has no effect, since only the encoder is tried. To use them, add --encoder none.")
    return [choice]
