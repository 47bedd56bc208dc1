"""What each method's pre-training adds to its word vectors, when it is very short, as usual, and as long as allowed.

    OMP_NUM_THREADS=1 python benchmarks/pretraining_worth.py --data DATA --out runs/worth

The raw text is all the training texts. Each length is pre-trained once, and fine-tuned on each sample of labels.
Cross-View Training has no pre-training, so it takes the same labelled steps with and without the raw text.
Each result is written to OUT as it comes. To tune anything, pass `--split validation`.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from few_label_sets import DATASETS, Sample, draw, unlabelled

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.runs.reports import TrainerResult

LABELS = {"trec": 300, "rotten_tomatoes": 500, "ag_news": 200, "goemotions": 3000}
METHODS = ("lm-lstm", "sa-lstm", "ulmfit", "gpt", "elmo", "cvt")
AMPLE_MINUTES = 1000  # The pre-training then ends at its limit of epochs.
LENGTHS: dict[str, dict[str, Any] | None] = {
    "scratch": None,
    "vectors": {"set": {"max_steps": 0}},
    "short": {"set": {"max_steps": 30}},
    "usual": {},
    "long": {"minutes": AMPLE_MINUTES},
}
# ELMo's and CVT's word vectors join them with the labels. These are the settings that `compare` gives them.
SEPARATE_VECTORS = {"window": 30, "small_text": True, "num_train_epochs": 50}
CROSS_VIEW_LENGTHS = ("vectors", "usual")
CROSS_VIEW_STEPS = 300  # The preset's 1,500 would take five times as long as the others' usual pre-training.


def score(sample: Sample, model: Path, device: str | None) -> float:
    results = hf_pretrain.predict(model, unlabelled(sample.test), device=device)
    return sample.score([result[sample.task.label_key] for result in results])


def measure_cross_view(length: str, samples: list[Sample], folder: Path, device: str | None) -> dict[str, Any]:
    texts = unlabelled(samples[0].labelled) + samples[0].raw
    options = {"device": device, "overwrite": True}
    vectors = hf_pretrain.pretrain("word2vec", texts, folder / "vectors", set=SEPARATE_VECTORS, **options)
    options |= {"vectors": vectors, "set": {"max_steps": CROSS_VIEW_STEPS}}
    if length != "vectors":
        options["unlabeled"] = texts
    scores = []
    for sample in samples:
        out = folder / "tuned"
        hf_pretrain.train("cvt", sample.labelled, out, task=sample.task.name, seed=sample.seed, **options)
        scores.append(score(sample, out, device))
    return {"steps": CROSS_VIEW_STEPS, "scores": scores}


def measure(method: str, length: str, samples: list[Sample], folder: Path, device: str | None) -> dict[str, Any]:
    if method == "cvt":
        return measure_cross_view(length, samples, folder, device)
    texts = unlabelled(samples[0].labelled) + samples[0].raw
    options = {"device": device, "overwrite": True}
    start: str | Path = method
    vectors = None
    steps = 0
    pretraining = LENGTHS[length]
    if pretraining is not None:
        start = hf_pretrain.pretrain(method, texts, folder / "pre-trained", **pretraining, **options)
        result = TrainerResult.load(start).get("pre-training")
        steps = 0 if result is None else result.steps
        if method == "elmo":
            vectors = hf_pretrain.pretrain("word2vec", texts, folder / "vectors", set=SEPARATE_VECTORS, **options)
    scores = []
    for sample in samples:
        task = sample.task
        out = folder / "tuned"
        hf_pretrain.train(start, sample.labelled, out, task=task.name, vectors=vectors, seed=sample.seed, **options)
        scores.append(score(sample, out, device))
    return {"steps": steps, "scores": scores}


def cell(path: Path) -> str:
    if not path.exists():
        return ""
    result = json.loads(path.read_text())
    steps = f" ({result['steps']:,})" if result["steps"] else ""
    return f"{100 * fmean(result['scores']):.1f}{steps}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--lengths", nargs="*", choices=LENGTHS, default=list(LENGTHS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples and of fine-tuning")
    parser.add_argument("--most-scored", type=int, default=2000, help="a larger test set is sampled")
    parser.add_argument("--device")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    rows = [["", "", *LENGTHS]]
    for name in args.datasets:
        dataset = DATASETS[name]._replace(labels=LABELS[name])
        samples = [draw(dataset, args.data, args.split, seed, args.most_scored) for seed in args.seeds]
        for method in args.methods:
            paths = {length: args.out / f"{name}-{args.split}-{method}-{length}.json" for length in LENGTHS}
            for length in args.lengths:
                path = paths[length]
                if not path.exists() and (method != "cvt" or length in CROSS_VIEW_LENGTHS):
                    path.write_text(json.dumps(measure(method, length, samples, path.with_suffix(""), args.device)))
            rows.append([name, method, *map(cell, paths.values())])
    print(table(rows))


if __name__ == "__main__":
    main()
