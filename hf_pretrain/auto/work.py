"""How many texts an encoder reads, and for how many steps it is fine-tuned. Nothing here looks at the clock.

Work is counted in tokens that an encoder of the policy's reference size reads once.
"""

import math
from typing import NamedTuple

from .policy import Policy


class Workload(NamedTuple):
    """This is all that a plan knows of the data, the encoder and the options.

    Attributes:
        labelled_texts: Their number.
        labelled_length: Their mean number of tokens.
        token_cost: The work of one token in this encoder.
        batch_size: That of fine-tuning.
        given_steps: The length of the fine-tuning, if the user has set it.
        raw_texts: The number of those that may get pseudo-labels.
        raw_length: Their mean number of tokens.
        has_pairs: Whether each example is two texts.
        cross_view: Whether the fine-tuning has the cross-view loss, if the user or the task has settled that.
        stays_frozen: Whether it is fine-tuned only if the user asks for that.
    """

    labelled_texts: int
    labelled_length: float
    token_cost: float
    batch_size: int
    given_steps: int | None = None
    raw_texts: int = 0
    raw_length: float = 1.0
    has_pairs: bool = False
    cross_view: bool | None = None
    stays_frozen: bool = False

    @property
    def labelled_work(self) -> float:
        """Return the work of one pass over the labelled texts."""
        return self.labelled_texts * self.labelled_length * self.token_cost

    @property
    def batch_work(self) -> float:
        return min(self.batch_size, self.labelled_texts) * self.labelled_length * self.token_cost

    def steps_for(self, epochs: float) -> int:
        return math.ceil(epochs * self.labelled_texts / self.batch_size)


class TextPlan(NamedTuple):
    """This is what an encoder does for a classifier, beyond embedding every labelled text.

    Attributes:
        steps: Those of its one fine-tuning. With none, it stays frozen.
        raw_texts: How many the saved head is self-trained on.
        validation_raw_texts: How many the frozen encoder embeds, for cross-validation.
        cross_view: Whether the fine-tuning learns from raw texts too.
    """

    steps: int
    raw_texts: int
    validation_raw_texts: int
    cross_view: bool = False


def token_cost(layers: int, width: int, policy: Policy) -> float:
    """Return the work of one token in a Transformer of this size, most of which is its square matrices'."""
    return layers * width**2 / (policy.reference_layers * policy.reference_width**2)


def _text_steps(load: Workload, spare_work: float, policy: Policy) -> int:
    if load.given_steps is not None:
        return load.given_steps
    if load.stays_frozen:
        return 0
    if load.has_pairs:
        return 0  # A few hundred labels teach the encoder the texts, and not how they relate.
    rules = policy.texts
    wanted = min(max(load.steps_for(rules.epochs), rules.usual_steps), rules.most_steps)
    share = rules.tuning_work_share if load.raw_texts else 1
    # The labelled texts are embedded again afterwards.
    affordable = (share * spare_work - load.labelled_work) // (policy.passes_per_step * load.batch_work)
    if affordable < rules.fewest_steps:
        return 0
    return min(wanted, int(affordable))


def plan_texts(load: Workload, work: float, policy: Policy) -> TextPlan:
    """Return the plan that comes to at most `work`, unless the labels or the user's settings alone are more."""
    rules = policy.texts
    plan = _plan_without_cross_view(load, work, policy)
    steps = max(plan.steps, rules.cross_view_steps) if load.given_steps is None else load.given_steps
    crossing = plan._replace(steps=steps, cross_view=steps > 0)
    if load.cross_view is not None:
        return crossing if load.cross_view else plan
    suits = load.labelled_texts <= rules.most_labels_for_cross_view
    suits &= load.raw_texts >= rules.fewest_raw_texts_for_cross_view
    if plan.steps and load.given_steps is None and suits and _cross_view_work(crossing, load, policy) <= work:
        return crossing
    return plan


def _cross_view_work(plan: TextPlan, load: Workload, policy: Policy) -> float:
    """Return all the work of a plan that has the cross-view loss."""
    taught_texts = plan.steps * load.batch_size * policy.texts.cross_view_passes
    raw_work = (plan.validation_raw_texts + taught_texts + plan.raw_texts) * load.raw_length * load.token_cost
    # The labelled texts are read for cross-validation, for the teacher, and after the fine-tuning.
    return 3 * load.labelled_work + plan.steps * policy.passes_per_step * load.batch_work + raw_work


def _plan_without_cross_view(load: Workload, work: float, policy: Policy) -> TextPlan:
    rules = policy.texts
    spare_work = work - load.labelled_work
    steps = _text_steps(load, spare_work, policy)
    if steps:
        spare_work -= steps * policy.passes_per_step * load.batch_work + load.labelled_work
    affordable = int(spare_work / (load.raw_length * load.token_cost))
    if affordable < rules.fewest_embedded_raw_texts:
        return TextPlan(steps, raw_texts=0, validation_raw_texts=0)
    wanted = min(load.raw_texts, rules.most_embedded_raw_texts)
    if not steps:
        raw_texts = min(wanted, affordable)
        return TextPlan(steps, raw_texts, validation_raw_texts=raw_texts)
    for_validation = min(wanted, int(rules.validation_raw_share * affordable), rules.most_validation_raw_texts)
    return TextPlan(steps, min(wanted, affordable - for_validation), for_validation)


def plan_tagger_steps(load: Workload, work: float, policy: Policy) -> int:
    """Return the steps of each of a tagger's two fine-tunings that `work` allows. With none, it stays frozen."""
    if load.given_steps is not None:
        return load.given_steps
    rules = policy.tags
    wanted = min(max(load.steps_for(rules.epochs), rules.usual_steps), rules.most_steps)
    affordable = (work - load.labelled_work) // (2 * rules.passes_per_step * load.batch_work)
    if affordable < rules.fewest_steps:
        return 0
    return min(wanted, int(affordable))


def plan_cross_view_steps(passages: int, words: int, is_timed: bool, policy: Policy) -> int:
    """Return the steps of Cross-View Training, or 0 if it is not worth trying. A time limit replaces that on words."""
    rules = policy.tags
    if passages < rules.cross_view_passages:
        return 0
    steps = max(rules.cross_view_steps_per_passage * passages, rules.fewest_cross_view_steps)
    if not is_timed:
        steps = min(steps, rules.cross_view_words * passages // max(words, 1))
    if steps < rules.fewest_cross_view_steps:
        return 0
    return min(steps, rules.most_cross_view_steps)
