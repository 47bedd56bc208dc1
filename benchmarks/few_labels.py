"""Classes and entities from few labels on twelve datasets: `train auto` and its student beside their peers.

    python benchmarks/few_labels.py --data DATA --out runs/few-labels

DATA has a folder for each dataset. The rest of each training set is the raw text. Every result is kept in OUT, so a
run can be stopped and continued. SetFit needs `pip install setfit`. To tune anything, pass `--split validation`, which
scores on training rows that are set aside.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.data.copies import group_numbers
from hf_pretrain.data.examples import Example
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.hub.loading import load_model
from hf_pretrain.linear.logistic import fit_each_label, fit_logistic, search_strength
from hf_pretrain.tasks.lookup import TASKS, Task

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

TEST_SIZE = 2000  # Set aside from a dataset that has no test file.
VALIDATION_SIZE = 1000
STRENGTHS = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]  # Among which the head on the frozen encoder chooses.

Measures = dict[str, Any]


class Dataset(NamedTuple):
    """A training file, with the number of its labels that are used and the encoder that its peers get."""

    train: str
    labels: int | None  # None is all of them.
    task: str = "classification"
    encoder: str = ENGLISH


DATASETS = {
    "imdb": Dataset("imdb/train.jsonl.gz", 100),
    "rotten_tomatoes": Dataset("rotten_tomatoes/train.jsonl.gz", 100),
    "trec": Dataset("trec/train.jsonl.gz", 100),
    "ag_news": Dataset("ag_news/train.jsonl.gz", 200),
    "clinc150": Dataset("clinc150/train.jsonl.gz", 750),
    "waimai": Dataset("waimai_10k/waimai_10k.csv.gz", 300, encoder=MULTILINGUAL),
    "wisesight": Dataset("wisesight/train.jsonl.gz", 400, encoder=MULTILINGUAL),
    "goemotions": Dataset("goemotions/train.jsonl.gz", 500, "multi-label"),
    "conll2000": Dataset("conll2000/train.txt.gz", 894, "tagging"),
    "wnut17": Dataset("wnut17/train.conll.gz", None, "tagging"),
    "uner_chinese": Dataset("uner_chinese_gsdsimp/train.iob2.gz", 400, "tagging", MULTILINGUAL),
    "ncbi_disease": Dataset("ncbi_disease/train.tsv.gz", 200, "tagging"),
}
TAGGED = [name for name, dataset in DATASETS.items() if dataset.task == "tagging"]
CLASSIFIED = [name for name in DATASETS if name not in TAGGED]


class Trial(NamedTuple):
    """One sample of a dataset's labels, on which every route is trained and scored."""

    dataset: Dataset
    task: Task
    labelled: list[Example]
    raw: list[Example]
    test: list[Example]
    folder: Path
    seed: int

    def score(self, labels: list[Any]) -> float:
        """Return the accuracy of `labels` on the test set, their micro F1 if a text has several, or span F1."""
        metric, _ = self.task.items(self.labelled)
        results = [{self.task.label_key: label} for label in labels]
        return self.task.score(results, self.test)[metric]


def texts(rows: list[Example]) -> list[str]:
    return [row["text"] for row in rows]


def unlabelled(rows: list[Example]) -> list[Example]:
    return [{name: row[name] for name in ("text", "tokens") if name in row} for row in rows]


def prepare(name: str, args: argparse.Namespace) -> Trial:
    """Read a dataset, and split it into labelled, raw and test examples."""
    dataset = DATASETS[name]
    task = TASKS[dataset.task]()
    train_file = args.data / dataset.train
    pool = task.load(train_file, Columns(), "train")
    if "train" in train_file.name:
        test_file = train_file.with_name(train_file.name.replace("train", "test"))
        test = task.load(test_file, Columns(), "test")
    else:
        test, pool = split_sample(pool, TEST_SIZE, 0)
    if args.split == "validation":
        test, pool = split_sample(pool, VALIDATION_SIZE, 0)
    test, _ = split_sample(test, args.most_scored, 0)
    labelled, rest = split_sample(pool, dataset.labels or len(pool), args.seed)
    folder = args.out / f"{name}-{args.split}-{args.seed}"
    return Trial(dataset, task.fitted(labelled, {}), labelled, unlabelled(rest), test, folder, args.seed)


def baseline(trial: Trial) -> Measures:
    """Score the task's own baseline: TF-IDF, or CRFsuite for tags."""
    label, _ = trial.task.baseline(trial.labelled)
    return {"score": trial.score(label(trial.test))}


def frozen(trial: Trial) -> Measures:
    """Score logistic regression on the encoder's unit-length sentence vectors, with C by cross-validation."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(trial.dataset.encoder, device="cpu")
    train_vectors = encoder.encode(texts(trial.labelled), normalize_embeddings=True)
    test_vectors = encoder.encode(texts(trial.test), normalize_embeddings=True)
    groups = group_numbers(trial.labelled)
    if trial.dataset.task == "classification":
        labels = [row["label"] for row in trial.labelled]
        strength = search_strength(train_vectors, labels, STRENGTHS, groups, seed=0)
        head = fit_logistic(train_vectors, labels, strength)
        return {"score": trial.score(list(head.predict(test_vectors)))}

    names = np.array(trial.task.labels)
    truths = np.array([np.isin(names, row["labels"]) for row in trial.labelled])
    weight, bias, _ = fit_each_label(train_vectors, truths, STRENGTHS, groups, seed=0)
    label_sets = []
    for logits in test_vectors @ weight.T + bias:
        is_chosen = (logits > 0) | (logits == logits.max())
        label_sets.append(list(names[is_chosen]))
    return {"score": trial.score(label_sets)}


def setfit(trial: Trial) -> Measures:
    """Train and score SetFit on the dataset's encoder."""
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(trial.dataset.encoder, device="cpu")
    arguments = TrainingArguments(
        str(trial.folder), num_iterations=10, seed=trial.seed, save_strategy="no", report_to="none"
    )
    trainer = Trainer(model, arguments, datasets.Dataset.from_list(trial.labelled))
    began = time.monotonic()
    trainer.train()
    seconds = time.monotonic() - began
    labels = list(model.predict(texts(trial.test)))
    return {"tuning": seconds, "score": trial.score(labels)}


def measure_model(trial: Trial, folder: Path) -> Measures:
    """Return a saved model's score, and its speed in texts a second."""
    model, tokenizer = load_model(folder, "cpu")
    began = time.monotonic()
    results = trial.task.of(model.config).predict(model, tokenizer, trial.test)
    labels = [result[trial.task.label_key] for result in results]
    seconds = time.monotonic() - began
    return {"speed": len(labels) / seconds, "score": trial.score(labels)}


def auto(trial: Trial, encoder: str | None) -> Measures:
    """Run `train auto`, and return its measures beside its own estimate."""
    out = trial.folder / (encoder or "auto")
    options = {"task": trial.dataset.task, "seed": trial.seed, "device": "cpu", "overwrite": True}
    began = time.monotonic()
    hf_pretrain.train("auto", trial.labelled, out, unlabeled=trial.raw or None, encoder=encoder, **options)
    seconds = time.monotonic() - began

    log = json.loads((out / "training_log.json").read_text())
    tuning_seconds = None
    if "fine-tuning" in log:
        tuning_seconds = log["fine-tuning"][-1].get("train_runtime")
    training = {"seconds": seconds, "tuning": tuning_seconds, "route": log["auto"]["route"]}
    return measure_model(trial, out) | log["auto"]["estimate"] | training


def student(trial: Trial) -> Measures:
    """Distil the model that the route `auto` left, and measure the student."""
    raw = [*trial.raw, *unlabelled(trial.labelled)]
    out = hf_pretrain.distill(trial.folder / "auto", raw, trial.folder / "student", seed=trial.seed, overwrite=True)
    return measure_model(trial, out)


ROUTES: dict[str, Callable[[Trial], Measures]] = {
    "tfidf": baseline,
    "crfsuite": baseline,
    "frozen": frozen,
    "setfit": setfit,
    "no-download": lambda trial: auto(trial, "none"),
    "auto": lambda trial: auto(trial, None),
    "student": student,
}
SHORT_ENGLISH = ["rotten_tomatoes", "trec", "ag_news", "clinc150"]
ONLY_ON = {
    "tfidf": CLASSIFIED,
    "crfsuite": TAGGED,
    "frozen": CLASSIFIED,
    "setfit": SHORT_ENGLISH,
    "student": SHORT_ENGLISH + TAGGED,
}


def measure_routes(name: str, args: argparse.Namespace) -> dict[str, Measures]:
    """Run those of the chosen routes that OUT lacks on one dataset, and return all the results that it then holds."""
    trial = prepare(name, args)
    trial.folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for route, measure in ROUTES.items():
        path = trial.folder / f"{route}.json"
        is_wanted = route in args.routes and name in ONLY_ON.get(route, DATASETS)
        if is_wanted and not path.exists():
            path.write_text(json.dumps(measure(trial)))
        if path.exists():
            results[route] = json.loads(path.read_text())
    return results


def score_table(results: dict[str, dict[str, Measures]]) -> str:
    """Return a table of percentages, with a row for each dataset and a last one for each route's mean."""
    rows = [[name] for name in results]
    means = ["mean"]
    for route in ROUTES:
        percentages = []
        for row, by_route in zip(rows, results.values(), strict=True):
            cell = ""
            if route in by_route:
                cell = f"{100 * by_route[route]['score']:.1f}"
                percentages.append(float(cell))
            row.append(cell)
        mean = ""
        if percentages:
            mean = f"{fmean(percentages):.1f}"
        means.append(mean)
    return table([["", *ROUTES], *rows, means])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--routes", nargs="*", choices=ROUTES, default=list(ROUTES), help="none prints what OUT holds")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seed", type=int, default=0, help="of the labelled sample and of training")
    parser.add_argument("--most-scored", type=int, default=5000, help="a larger test set is sampled")
    args = parser.parse_args()

    print(f"{torch.get_num_threads()} thread(s)")
    results = {}
    for name in args.datasets:
        results[name] = measure_routes(name, args)
        print(name, json.dumps(results[name]), flush=True)
    for group in (CLASSIFIED, TAGGED):
        group_results = {name: by_route for name, by_route in results.items() if name in group}
        if group_results:
            print(score_table(group_results))


if __name__ == "__main__":
    main()
