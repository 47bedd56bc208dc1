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


class Dataset(NamedTuple):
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
    dataset: Dataset
    task: Task
    labelled: list[Example]
    raw: list[Example]
    test: list[Example]
    folder: Path
    seed: int

    def score(self, labels: list[Any]) -> float:
        """Accuracy, micro F1 for several labels, or span F1."""
        metric = self.task.items(self.labelled)[0]
        return self.task.score([{self.task.label_key: label} for label in labels], self.test)[metric]


def texts(rows: list[Example]) -> list[str]:
    return [row["text"] for row in rows]


def unlabelled(rows: list[Example]) -> list[Example]:
    return [{name: row[name] for name in ("text", "tokens") if name in row} for row in rows]


def prepare(name: str, args: argparse.Namespace) -> Trial:
    dataset = DATASETS[name]
    task, path = TASKS[dataset.task](), args.data / dataset.train
    pool = task.load(path, Columns(), "train")
    if (published := path.with_name(path.name.replace("train", "test"))) != path:
        test = task.load(published, Columns(), "test")
    else:
        test, pool = split_sample(pool, 2000, 0)
    if args.split == "validation":
        test, pool = split_sample(pool, 1000, 0)
    labelled, rest = split_sample(pool, dataset.labels or len(pool), args.seed)
    folder = args.out / f"{name}-{args.split}-{args.seed}"
    test = split_sample(test, args.most_scored, 0)[0]
    return Trial(dataset, task.fitted(labelled, {}), labelled, unlabelled(rest), test, folder, args.seed)


def baseline(trial: Trial) -> dict[str, float]:
    return {"score": trial.score(trial.task.baseline(trial.labelled)[0](trial.test))}


def frozen(trial: Trial) -> dict[str, float]:
    """Logistic regression on the encoder's unit-length sentence vectors, with C by cross-validation."""
    from sentence_transformers import SentenceTransformer

    encoder, strengths = SentenceTransformer(trial.dataset.encoder, device="cpu"), [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]
    train, test = (encoder.encode(texts(rows), normalize_embeddings=True) for rows in (trial.labelled, trial.test))
    groups = group_numbers(trial.labelled)
    if trial.dataset.task == "classification":
        labels = [row["label"] for row in trial.labelled]
        fitted = fit_logistic(train, labels, search_strength(train, labels, strengths, groups, 0))
        return {"score": trial.score(list(fitted.predict(test)))}
    names = np.array(trial.task.labels)
    weights, biases, _ = fit_each_label(
        train, np.array([np.isin(names, row["labels"]) for row in trial.labelled]), strengths, groups, 0
    )
    return {"score": trial.score([list(names[(row > 0) | (row == row.max())]) for row in test @ weights.T + biases])}


def setfit(trial: Trial) -> dict[str, float]:
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(trial.dataset.encoder, device="cpu")
    options = {"num_iterations": 10, "seed": trial.seed, "save_strategy": "no", "report_to": "none"}
    trainer = Trainer(
        model, TrainingArguments(str(trial.folder), **options), datasets.Dataset.from_list(trial.labelled)
    )
    began = time.monotonic()
    trainer.train()
    return {"tuning": time.monotonic() - began, "score": trial.score(list(model.predict(texts(trial.test))))}


def scored(trial: Trial, folder: Path) -> dict[str, float]:
    model, tokenizer = load_model(folder, "cpu")
    began = time.monotonic()
    labels = [
        result[trial.task.label_key] for result in trial.task.of(model.config).predict(model, tokenizer, trial.test)
    ]
    return {"speed": len(labels) / (time.monotonic() - began), "score": trial.score(labels)}


def auto(trial: Trial, encoder: str | None) -> dict[str, float]:
    out = trial.folder / (encoder or "auto")
    options = {"task": trial.dataset.task, "seed": trial.seed, "device": "cpu", "overwrite": True}
    began = time.monotonic()
    hf_pretrain.train("auto", trial.labelled, out, unlabeled=trial.raw or None, encoder=encoder, **options)
    seconds, log = time.monotonic() - began, json.loads((out / "training_log.json").read_text())
    tuning = log.get("fine-tuning", [{}])[-1].get("train_runtime")
    return (
        scored(trial, out)
        | log["auto"]["estimate"]
        | {"seconds": seconds, "tuning": tuning, "route": log["auto"]["route"]}
    )


def student(trial: Trial) -> dict[str, float]:
    raw, out = [*trial.raw, *unlabelled(trial.labelled)], trial.folder / "student"
    return scored(trial, hf_pretrain.distill(trial.folder / "auto", raw, out, seed=trial.seed, overwrite=True))


ROUTES: dict[str, Callable[[Trial], dict[str, float]]] = {
    "tfidf": baseline,
    "crfsuite": baseline,
    "frozen": frozen,
    "setfit": setfit,
    "no-download": lambda trial: auto(trial, "none"),
    "auto": lambda trial: auto(trial, None),
    "student": student,
}
SHORT_ENGLISH = ["rotten_tomatoes", "trec", "ag_news", "clinc150"]
ONLY_ON = {"tfidf": CLASSIFIED, "frozen": CLASSIFIED, "crfsuite": TAGGED}
ONLY_ON |= {"setfit": SHORT_ENGLISH, "student": SHORT_ENGLISH + TAGGED}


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
    rows: list[list[str]] = []
    for name in args.datasets:
        trial, results = prepare(name, args), {}
        trial.folder.mkdir(parents=True, exist_ok=True)
        for route, run in ROUTES.items():
            path = trial.folder / f"{route}.json"
            if route in args.routes and name in ONLY_ON.get(route, DATASETS) and not path.exists():
                path.write_text(json.dumps(run(trial)))
            results |= {route: json.loads(path.read_text())} if path.exists() else {}
        print(name, json.dumps(results), flush=True)
        rows.append([name, *(f"{100 * results[route]['score']:.1f}" if route in results else "" for route in ROUTES)])
    for group in (CLASSIFIED, TAGGED):
        if own := [row for row in rows if row[0] in group]:
            columns = list(zip(*own, strict=True))[1:]
            means = [f"{fmean(map(float, filter(None, one))):.1f}" if any(one) else "" for one in columns]
            print(table([["", *ROUTES], *own, ["mean", *means]]))


if __name__ == "__main__":
    main()
