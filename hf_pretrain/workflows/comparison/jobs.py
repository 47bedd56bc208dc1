"""The jobs of a comparison, in their order, and each one's share of the time."""

from dataclasses import dataclass

from ...models.registry import METHODS
from .splits import Splits

# In a list of methods, this stands for self-training the quickest one.
SELF_TRAINING = "self-training"
_PRETRAINING_WEIGHT = 4.0


@dataclass(frozen=True)
class Job:
    """`kind` is baseline, pre-training, pre-trained, self-trained, joint or scratch."""

    method: str
    kind: str
    labels: int = 0

    @property
    def key(self) -> str:
        return "-".join(map(str, ("".join(c if c.isalnum() else "_" for c in self.method), self.kind, self.labels)))

    @property
    def pretraining(self) -> "Job | None":
        """The job that this one starts from, if the comparison has it."""
        return Job(self.method, "pre-training") if self.kind in ("pre-trained", "self-trained") else None

    def weight(self, label_counts: int) -> float:
        """Every method gets as much time for the raw text, whether it reads that once or beside each set of labels."""
        weights = {
            "baseline": 0.1,
            "pre-training": _PRETRAINING_WEIGHT,
            "joint": 1 + _PRETRAINING_WEIGHT / label_counts,
        }
        return weights.get(self.kind, 1.0)


def plan_jobs(methods: list[str], splits: Splits) -> list[Job]:
    """The quickest method comes first, since others start from its word vectors."""
    jobs, counts = [Job("baseline", "baseline", count) for count in splits.label_counts], splits.label_counts[::-1]
    speeds = {name: method.characters_per_second for name, method in METHODS.items()}
    quickest = max(speeds, key=speeds.__getitem__)
    names = dict.fromkeys(quickest if name == SELF_TRAINING else name for name in methods)
    for name in sorted(names, key=lambda name: name != quickest):
        kinds = ["pre-trained"]
        if name in METHODS:
            kinds = ["joint" if METHODS[name].fine_tuning.reads_raw_text else "pre-trained", "scratch"]
            jobs += [Job(name, "pre-training")] if "pre-trained" in kinds else []
        jobs += [Job(name, kind, count) for count in counts for kind in kinds]
        if name == quickest and SELF_TRAINING in methods:
            jobs += [Job(name, "self-trained", count) for count in counts if splits.has_unlabelled_text(count)]
    return jobs
