"""The jobs of a comparison, in their order, and each one's share of the time."""

from dataclasses import dataclass
from enum import StrEnum

from ..models.registry import named_method
from ..models.word2vec.training_word2vec import WORD2VEC
from ..tasks.base import Task
from ..tasks.classification import Classification
from ..training.method import Method
from ..training.pretraining import Pretraining
from ..training.request import LabelledData, ModelSource, Request, Setup
from ..workflows.planners import AUTO, find_planner
from .splits import Splits

SELF_TRAINING = "self-training"  # In a list of methods, this stands for self-training word2vec, which is the quickest.


class Variant(StrEnum):
    """A variant is what a job does with its method. The values are those of `results.json`."""

    BASELINE = "baseline"
    # These have no labels.
    PRETRAINING = "pre-training"
    VECTOR_TRAINING = "vector training"  # It is a method's pre-training without its steps.
    # These start from one of those.
    PRETRAINED = "pre-trained"
    SELF_TRAINED = "self-trained"
    VECTORS_ONLY = "vectors only"  # It is the control of a method that starts from word vectors.
    # These start from nothing.
    JOINT = "joint"
    AUTOMATIC = "automatic"
    SCRATCH = "scratch"


_STARTS_FROM = {
    Variant.PRETRAINED: Variant.PRETRAINING,
    Variant.SELF_TRAINED: Variant.PRETRAINING,
    Variant.VECTORS_ONLY: Variant.VECTOR_TRAINING,
}

# Shares of the time, beside that of a fine-tuning.
_FINE_TUNING_WEIGHT = 1.0
_BASELINE_WEIGHT = 0.1
_VECTOR_TRAINING_WEIGHT = 0.5
_PRETRAINING_WEIGHT = 4.0
_AUTO_WEIGHT = 8.0


@dataclass(frozen=True)
class Job:
    """A job is one training, on so many labels."""

    method: str
    variant: Variant
    labels: int = 0

    @property
    def key(self) -> str:
        """Return the name of its files."""
        method = "".join(character if character.isalnum() else "_" for character in self.method)
        return f"{method}-{self.variant}-{self.labels}"

    @property
    def pretraining(self) -> "Job | None":
        """Return the job that this one starts from. A saved model's is not among the comparison's."""
        if self.variant not in _STARTS_FROM:
            return None
        return Job(self.method, _STARTS_FROM[self.variant])

    def weight(self, n_label_counts: int) -> float:
        """Return its share of the time, beside the other jobs'.

        Every method gets as much time for the raw text, whether it reads that once or beside each set of labels.
        """
        weights = {
            Variant.BASELINE: _BASELINE_WEIGHT,
            Variant.VECTOR_TRAINING: _VECTOR_TRAINING_WEIGHT,
            Variant.PRETRAINING: _PRETRAINING_WEIGHT,
            Variant.JOINT: _FINE_TUNING_WEIGHT + _PRETRAINING_WEIGHT / n_label_counts,
            Variant.AUTOMATIC: _AUTO_WEIGHT / n_label_counts,
        }
        return weights.get(self.variant, _FINE_TUNING_WEIGHT)


def pretraining_stage(method: Method, task: Task, size: str) -> Pretraining:
    """Return the method's pre-training as its preset has it for `task`."""
    request = Request(ModelSource(method.name, method), Setup(size), labelled=LabelledData(task))
    return method.plan_pretraining(request)


def takes_vectors_with_labels(method: Method, task: Task) -> bool:
    """Return whether the method's word vectors start its fine-tuning, and not its pre-training."""
    if method.fine_tuning.reads_raw_text:
        return True
    return method.fine_tuning.trains_vectors and isinstance(task, Classification)


def _variants_of(method: Method, task: Task, setup: Setup, has_word2vec: bool) -> list[Variant]:
    """Return what is trained of a method on each number of labels."""
    starts_from_vectors = has_word2vec and takes_vectors_with_labels(method, task)
    if method.fine_tuning.reads_raw_text:
        variants = [Variant.JOINT, Variant.SCRATCH]
    else:
        variants = [Variant.PRETRAINED, Variant.SCRATCH]
        starts_from_vectors |= pretraining_stage(method, task, setup.size).vector_stage is not None
    if starts_from_vectors and setup.rules.has_vector_controls:
        variants.append(Variant.VECTORS_ONLY)
    return variants


def _jobs_of(name: str, label_counts: list[int], task: Task, setup: Setup, has_word2vec: bool) -> list[Job]:
    """Return the jobs of a method, of `auto` or of a saved model, with those that need no labels first."""
    jobs = []
    method = named_method(name)
    if method is not None:
        variants = _variants_of(method, task, setup, has_word2vec)
        if Variant.PRETRAINED in variants:
            jobs += [Job(name, _STARTS_FROM[variant]) for variant in variants if variant in _STARTS_FROM]
    elif find_planner(name) is AUTO:
        variants = [Variant.AUTOMATIC]
    else:
        variants = [Variant.PRETRAINED]
    return jobs + [Job(name, variant, count) for count in label_counts for variant in variants]


def plan_jobs(methods: list[str], splits: Splits, task: Task, setup: Setup) -> list[Job]:
    """Return the baselines and then each method's jobs. Word2vec is first, since others start from its vectors."""
    jobs = [Job("baseline", Variant.BASELINE, count) for count in splits.label_counts]
    most_labels_first = splits.label_counts[::-1]
    has_word2vec = WORD2VEC.name in methods or SELF_TRAINING in methods
    if has_word2vec:
        jobs += _jobs_of(WORD2VEC.name, most_labels_first, task, setup, has_word2vec)
    if SELF_TRAINING in methods:
        counts = filter(splits.has_unlabelled_text, most_labels_first)
        jobs += [Job(WORD2VEC.name, Variant.SELF_TRAINED, count) for count in counts]
    for name in methods:
        if name not in (WORD2VEC.name, SELF_TRAINING):
            jobs += _jobs_of(name, most_labels_first, task, setup, has_word2vec)
    return jobs
