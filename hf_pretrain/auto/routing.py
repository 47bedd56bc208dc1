"""The thresholds below which `auto`'s classifier gives no label, and what the user is told of them."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from transformers import PreTrainedConfig

from ..data.examples import Example, texts_of
from ..linear.ridge import Array
from ..linear.thresholds import CONFIDENCE, Threshold, answers_to_promise, choose_threshold, least_precision
from ..runs.reports import Report
from ..tasks.routing import Routing, forget_routing
from .policy import TextPolicy
from .text_candidates import Labels

logger = logging.getLogger(__name__)

_DECIMALS = 6
_HALF = 0.5
_LEAST_SCALE = 1e-6


class Answers(NamedTuple):
    """These are the logits (texts, labels) of some texts, and the share of each one's words that the model knows."""

    logits: Array
    known_shares: Array

    @classmethod
    def of_encoder(cls, logits: Array) -> "Answers":
        return cls(logits, np.ones(len(logits), np.float32))

    def of(self, is_kept: NDArray[np.bool_]) -> "Answers":
        return Answers(self.logits[is_kept], self.known_shares[is_kept])

    @property
    def n_texts(self) -> int:
        return len(self.logits)


class Evidence(NamedTuple):
    """This is what thresholds are chosen from.

    Attributes:
        labels: Those of the held-out texts.
        held_out: What cross-validation answered for them.
        raw: What the final model answers for raw texts.
    """

    labels: Labels
    held_out: Answers
    raw: Answers


def new_routing(labels: list[str], offsets: Array, scales: Array, known_share_power: float = 0.0) -> Routing:
    """Return a routing that has no thresholds yet."""
    scales = np.maximum(scales, _LEAST_SCALE)
    return Routing(labels, offsets.tolist(), scales.tolist(), known_share_power)


def _low_end(values: NDArray[np.float64], share: float) -> float:
    """Return the value below which `share` of new ones will lie, which for a few is below them all."""
    return float(np.quantile(values, share, method="weibull"))


def with_scope(routing: Routing, evidence: Evidence, policy: TextPolicy) -> Routing:
    """Return the routing with the familiarity below which few texts of any class lie.

    Chosen texts are the odd ones. If too few others have labels, all the raw texts are taken to be of some class.
    """
    is_usual = ~evidence.labels.is_chosen
    usual = evidence.held_out.of(is_usual)
    if usual.n_texts < policy.labels_for_scope and evidence.raw.n_texts > usual.n_texts:
        usual = evidence.raw
    if not usual.n_texts:
        return routing
    # A model that knows only half of a text's words cannot tell it from one of no class.
    share = max(policy.flagged_share, float(np.mean(usual.known_shares <= _HALF)))
    if share > 2 * policy.flagged_share:
        logger.warning(
            f"The model knows few words, so up to {share:.0%} of new texts will be out_of_scope. Add raw text."
        )
    return replace(routing, least_familiarity=_low_end(routing.familiarity(*usual), share))


def halves_of(examples: list[Example]) -> list[Example]:
    """Return the first half of every second text, and the last half of the others. They stand in for new texts."""
    halves = []
    for number, example in enumerate(examples):
        text = " ".join(texts_of(example))
        middle = len(text) // 2
        halves.append({"text": text[middle:] if number % 2 else text[: middle + 1]})
    return halves


def with_scope_after_tuning(routing: Routing, tuned: Answers, frozen_routing: Routing, frozen: Answers) -> Routing:
    """Return the routing that flags as many of some texts as the frozen encoder's did."""
    flagged_share = frozen_routing.is_out_of_scope(*frozen).mean()
    return replace(routing, least_familiarity=_low_end(routing.familiarity(*tuned), flagged_share))


def _probabilities(answers: Answers, labels: Labels, routing: Routing | None) -> Array:
    """Return (texts, labels), with 0 for each label that a text would not get under any threshold."""
    if labels.is_multi_label:
        return expit(answers.logits)
    probabilities = softmax(answers.logits, 1)
    may_be_given = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(1)]
    if routing is not None:
        may_be_given &= ~routing.is_out_of_scope(*answers)[:, None]
    return probabilities * may_be_given


def _threshold_and_share(evidence: Evidence, routing: Routing | None, precision: float) -> tuple[Threshold, float]:
    """Return the threshold for a precision, and the share of texts that then get a label."""
    labels = evidence.labels
    probabilities = _probabilities(evidence.held_out, labels, routing)
    # Copies of a text are no further evidence.
    _, firsts = np.unique(labels.groups, return_index=True)
    may_be_given = probabilities[firsts] > 0
    threshold = choose_threshold(probabilities[firsts][may_be_given], labels.truths[firsts][may_be_given], precision)
    # After `review` the raw texts alone are the easy ones, so the share is of both kinds.
    of_all_texts = np.concatenate([probabilities, _probabilities(evidence.raw, labels, routing)])
    return threshold, float((of_all_texts >= threshold.probability).any(1).mean())


def _promise(threshold: Threshold, precision: float) -> str:
    evidence = "no held-out answer reaches it"
    if threshold.answers:
        least = float(least_precision(threshold.correct, threshold.answers))
        evidence = (
            f"{threshold.correct:,} of the {threshold.answers:,} held-out answers that reach it were right, "
            f"so with {CONFIDENCE:.0%} confidence the precision is at least {least:.1%}"
        )
    if threshold.is_promised:
        return evidence
    fewest = answers_to_promise(precision)
    if threshold.answers < fewest:
        evidence += f"; it takes at least {fewest:,} with no mistake"
    cause = "the labels are too few, or the model too often wrong"
    return f"{cause}, to promise a precision of {precision:.1%}: {evidence}"


def save_thresholds(
    config: PreTrainedConfig, routing: Routing | None, evidence: Evidence, precision: float | None
) -> Report:
    """Put the thresholds into a classifier's config. Tell the user of any for `precision`, and return that report."""
    forget_routing(config)  # The encoder may be that of an earlier classifier.
    if routing is not None:
        routing.save_in(config)
    if precision is None:
        return Report()

    threshold, share = _threshold_and_share(evidence, routing, precision)
    probability = round(threshold.probability, _DECIMALS)
    if routing is None:
        config.update({"classifier_threshold": probability, "classifier_min_labels": 0})
    else:
        replace(routing, threshold=probability).save_in(config)
    promise = _promise(threshold, precision)
    logger.info(f"Saved the threshold {probability:.3f}, at which about {share:.0%} of your texts get a label.")
    if threshold.is_promised:
        logger.info(f"  {promise}.")
    else:
        logger.warning(f"The threshold is a guess, because {promise}. Label more rows.")
    entry = {"target": precision, "threshold": probability, "coverage": share, "promised": threshold.is_promised}
    settings: dict[str, object] = {
        "threshold": f"{probability:.3f}: {promise}",
        "texts that get a label": f"{share:.0%}",
    }
    return Report(settings=settings, details={"target_precision": entry})
