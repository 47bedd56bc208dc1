"""The datasets of `few_labels.py`, and how each is split into labelled, raw and test examples."""

from pathlib import Path
from typing import Any, NamedTuple

from sklearn.metrics import recall_score

from hf_pretrain.data.examples import Example
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.tasks.lookup import TASKS, Task

TEST_SIZE = 2000  # Set aside from a dataset that has no test file.
VALIDATION_SIZE = 1000
OUT_OF_SCOPE = "NO_NODES_DETECTED"  # HINT3's label for a test query of no class.


class Dataset(NamedTuple):
    """This is a training file, with the number of its labels that are used.

    Attributes:
        labels: None is all of them.
        published_sample: The file of the labelled sample that papers use. There is then no other sample.
        metric: The score to report, if it is not the usual one. For classes, `f1` is macro F1.
    """

    train: str
    labels: int | None
    task: str = "classification"
    published_sample: str | None = None
    metric: str | None = None

    @property
    def has_one_sample(self) -> bool:
        return self.labels is None


DATASETS = {
    "rotten_tomatoes": Dataset("rotten_tomatoes/train.jsonl.gz", 100),
    "trec": Dataset("trec/train.jsonl.gz", 100),
    "ag_news": Dataset("ag_news/train.jsonl.gz", 200),
    "clinc150": Dataset("clinc150/train.jsonl.gz", 750),
    "hwu64": Dataset("hwu64/train.jsonl.gz", None, published_sample="hwu64/train_5.jsonl.gz"),
    "imdb": Dataset("imdb/train.jsonl.gz", 100),
    "goemotions": Dataset("goemotions/train.jsonl.gz", 500, "multi-label"),
    "sofmattress": Dataset("hint3/sofmattress_train.jsonl.gz", None, metric="f1"),
    "curekart": Dataset("hint3/curekart_train.jsonl.gz", None, metric="f1"),
    "waimai": Dataset("waimai_10k/waimai_10k.csv.gz", 300),
    "wisesight": Dataset("wisesight/train.jsonl.gz", 400),
    "sib200_german": Dataset("sib200/deu_Latn_train.jsonl.gz", 70),
    "sib200_chinese": Dataset("sib200/zho_Hans_train.jsonl.gz", 70),
    "sib200_arabic": Dataset("sib200/arb_Arab_train.jsonl.gz", 70),
    "sib200_hindi": Dataset("sib200/hin_Deva_train.jsonl.gz", 70),
    "sick": Dataset("sick/train.jsonl.gz", 300),
    "conll2000": Dataset("conll2000/train.txt.gz", 894, "tagging"),
    "wnut17": Dataset("wnut17/train.conll.gz", None, "tagging"),
    "uner_chinese": Dataset("uner_chinese_gsdsimp/train.iob2.gz", 400, "tagging"),
    "ncbi_disease": Dataset("ncbi_disease/train.tsv.gz", 200, "tagging"),
    "tasteset": Dataset("tasteset/train.jsonl.gz", 50, "tagging"),
}
TAGGED = [name for name, dataset in DATASETS.items() if dataset.task == "tagging"]
CLASSIFIED = [name for name in DATASETS if name not in TAGGED]
SHORT_ENGLISH = ["rotten_tomatoes", "trec", "ag_news", "clinc150", "hwu64"]
UNBALANCED = ["sofmattress", "curekart"]


class Sample(NamedTuple):
    """This is one sample of a dataset's labels, on which every route is trained and scored."""

    dataset: Dataset
    task: Task
    labelled: list[Example]
    raw: list[Example]
    test: list[Example]
    seed: int

    def score(self, labels: list[Any]) -> float:
        """Return the test score of `labels`: by default accuracy, micro F1 for several labels, or span F1."""
        usual_metric, _ = self.task.items(self.labelled)
        results = [{self.task.label_key: label} for label in labels]
        return self.task.score(results, self.test)[self.dataset.metric or usual_metric]

    def measures(self, labels: list[Any]) -> dict[str, float]:
        """Return the score. Beside macro F1, which a class that the test set lacks can lower, there is macro recall."""
        measures = {"score": self.score(labels)}
        if self.dataset.metric == "f1":
            expected = [row["label"] for row in self.test]
            measures["macro_recall"] = recall_score(expected, labels, labels=sorted(set(expected)), average="macro")
        return measures


def unlabelled(rows: list[Example]) -> list[Example]:
    return [{name: row[name] for name in ("text", "text_pair", "tokens") if name in row} for row in rows]


def draw(dataset: Dataset, data: Path, split: str, seed: int, most_scored: int) -> Sample:
    """Read a dataset from the folder `data`, and split it. The split `validation` scores on training rows."""
    task = TASKS[dataset.task]()
    train_file = data / dataset.train
    pool = task.load(train_file, Columns(), "train")
    if "train" in train_file.name:
        test_file = train_file.with_name(train_file.name.replace("train", "test"))
        test = [row for row in task.load(test_file, Columns(), "test") if row.get("label") != OUT_OF_SCOPE]
    else:
        test, pool = split_sample(pool, TEST_SIZE, 0)

    published = []
    if dataset.published_sample is not None:
        published = task.load(data / dataset.published_sample, Columns(), "train")
        published_texts = {row["text"] for row in published}
        pool = [row for row in pool if row["text"] not in published_texts]
    if split == "validation":
        test, pool = split_sample(pool, min(VALIDATION_SIZE, len(pool) // 3), 0)
    test, _ = split_sample(test, most_scored, 0)

    if published:
        labelled = published
        rest = pool
    else:
        labelled, rest = split_sample(pool, dataset.labels or len(pool), seed)
    return Sample(dataset, task.fitted(labelled, {}), labelled, unlabelled(rest), test, seed)
