"""The jobs of a comparison, in their order, and each one's share of the time."""

from dataclasses import dataclass

from ..models import QUICKEST
from ..models.registry import find_start, named_method
from ..tasks.base import Task
from ..tasks.classification import Classification
from ..training.method import Method
from ..training.pretraining import Pretraining
from ..training.request import Request, Start
from .splits import Splits

# In a list of methods, this stands for self-training the quickest one.
SELF_TRAINING = "self-training"
_PRETRAINING_WEIGHT = 4.0


@dataclass(frozen=True)
class Job:
    """`kind` is baseline, pre-training, pre-trained, self-trained, joint, automatic or scratch.

    The control of a method that starts from word vectors is `vectors only`. It follows `vector training`, which is the
    method's pre-training without its steps.
    """

    method: str
    kind: str
    labels: int = 0

    @property
    def key(self) -> str:
        return "-".join(map(str, ("".join(c if c.isalnum() else "_" for c in self.method), self.kind, self.labels)))

    @property
    def pretraining(self) -> "Job | None":
        """The job that this one starts from, if the comparison has it."""
        kinds = {"pre-trained": "pre-training", "self-trained": "pre-training", "vectors only": "vector training"}
        return Job(self.method, kinds[self.kind]) if self.kind in kinds else None

    def weight(self, label_counts: int) -> float:
        """Every method gets as much time for the raw text, whether it reads that once or beside each set of labels."""
        weights = {
            "baseline": 0.1,
            "pre-training": _PRETRAINING_WEIGHT,
            "joint": 1 + _PRETRAINING_WEIGHT / label_counts,
            "automatic": 2 * _PRETRAINING_WEIGHT / label_counts,
            "vector training": 0.5,
        }
        return weights.get(self.kind, 1.0)


def pretraining_stage(method: Method, task: Task, size: str) -> Pretraining:
    return method.plan_pretraining(Request(Start(method.name, method), size=size, task=task))


def takes_vectors_with_labels(method: Method, task: Task) -> bool:
    return method.fine_tuning.reads_raw_text or (method.fine_tuning.trains_vectors and isinstance(task, Classification))


def plan_jobs(methods: list[str], splits: Splits, task: Task, size: str, has_controls: bool) -> list[Job]:
    """The quickest method comes first, since others start from its word vectors."""
    jobs, counts = [Job("baseline", "baseline", count) for count in splits.label_counts], splits.label_counts[::-1]
    names = dict.fromkeys(QUICKEST if name == SELF_TRAINING else name for name in methods)
    for name in sorted(names, key=lambda name: name != QUICKEST):
        kinds = ["automatic" if find_start(name).method.takes_encoder else "pre-trained"]
        if method := named_method(name):
            is_joint = method.fine_tuning.reads_raw_text
            kinds = ["joint" if is_joint else "pre-trained", "scratch"]
            jobs += [] if is_joint else [Job(name, "pre-training")]
            has_own = not is_joint and pretraining_stage(method, task, size).vector_stage is not None
            if has_controls and (has_own or (takes_vectors_with_labels(method, task) and QUICKEST in names)):
                kinds.append("vectors only")
                jobs += [] if is_joint else [Job(name, "vector training")]
        jobs += [Job(name, kind, count) for count in counts for kind in kinds]
        if name == QUICKEST and SELF_TRAINING in methods:
            jobs += [Job(name, "self-trained", count) for count in counts if splits.has_unlabelled_text(count)]
    return jobs
