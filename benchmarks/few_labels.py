"""Classes and entities from few labels: `train auto` and its student beside their peers.

    OMP_NUM_THREADS=1 python benchmarks/few_labels.py --data DATA --out runs/few-labels

DATA has a folder for each dataset. The rest of each training set is the raw text. Each result is written to OUT as it
comes, so a run can be stopped and continued, and OUT/results.md has the mean and range over the samples of labels.
SetFit needs `pip install setfit`. To tune anything, pass `--split validation`, which scores on training rows that are
set aside.

Seconds are the processor's time for training, summed over threads. Where the processor has bf16 instructions, every
route's encoder uses them, for scoring too. On other x86 processors `auto` reads in int8, and its peers in float32.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import few_label_peers as peers
import torch
from cross_view_trainer import without_views
from few_label_peers import Measures
from few_label_sets import CLASSIFIED, DATASETS, SHORT_ENGLISH, TAGGED, UNBALANCED, Sample, draw, unlabelled

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.auto.embedding_cache import FOLDER_VARIABLE, NO_CACHE
from hf_pretrain.auto.encoder import cpu_has_bf16, default_encoder
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.hub.loading import load_model

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

Results = dict[str, dict[str, list[Measures]]]  # By dataset and route, with an entry for each sample.


def encoder_of(sample: Sample) -> str:
    """Return the encoder that `auto` takes by default, which its peers get too."""
    return default_encoder(sample.labelled, POLICY.texts.encoders)


def measure_model(sample: Sample, folder: Path) -> Measures:
    """Return a saved model's score, and its speed in texts a second."""
    model, tokenizer = load_model(folder, "cpu")
    encoder = model.base_model
    if model.config.model_type not in ("word2vec", "cross_view"):
        # The pooling and the head stay in full precision.
        layers = encoder.backbone.encoder.layer if hasattr(encoder, "backbone") else encoder.encoder.layer[:-1]
        for layer in layers:
            layer.forward = torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16())(layer.forward)
    began = time.process_time()
    results = sample.task.of(model.config).predict(model, tokenizer, sample.test)
    labels = [result[sample.task.label_key] for result in results]
    seconds = time.process_time() - began
    return {"speed": len(labels) / seconds} | sample.measures(labels)


def auto(sample: Sample, out: Path, **options: Any) -> Measures:
    """Run `train auto`, and return its measures beside its own estimate."""
    options |= {"task": sample.dataset.task, "seed": sample.seed, "device": "cpu", "overwrite": True}
    began = time.process_time()
    hf_pretrain.train("auto", sample.labelled, out, unlabeled=sample.raw or None, **options)
    seconds = time.process_time() - began
    log = json.loads((out / "training_log.json").read_text())["auto"]
    return measure_model(sample, out) | log["estimate"] | {"seconds": seconds, "route": log["route"]}


def student(sample: Sample, folder: Path) -> Measures:
    """Distil the model that the route `auto` left, and measure the student."""
    raw = [*sample.raw, *unlabelled(sample.labelled)]
    out = hf_pretrain.distill(folder / "auto", raw, folder / "student", seed=sample.seed, overwrite=True)
    return measure_model(sample, out)


def auto_on_labels(sample: Sample, folder: Path) -> Measures:
    """Run `auto` for as many steps as Cross-View Training takes, but on the labels alone."""
    return auto(sample, folder / "labels", set={"cross_view": False, "max_steps": POLICY.texts.cross_view_steps})


def auto_on_whole_texts(sample: Sample, folder: Path) -> Measures:
    with without_views():
        return auto(sample, folder / "whole")


def small_tagger(sample: Sample, folder: Path, cross_view: bool) -> Measures:
    """Run `auto` on an encoder that is small enough for its plan to fine-tune a tagger."""
    return auto(sample, folder / "small", encoder=SMALL_ENCODER, set={"cross_view": cross_view})


ROUTES: dict[str, Callable[[Sample, Path], Measures]] = {
    "tfidf": peers.baseline,
    "crfsuite": peers.baseline,
    "frozen": lambda sample, folder: peers.frozen(sample, encoder_of(sample)),
    "setfit": lambda sample, folder: peers.setfit(sample, folder, encoder_of(sample), cpu_has_bf16()),
    "no-download": lambda sample, folder: auto(sample, folder / "none", encoder="none"),
    "auto": lambda sample, folder: auto(sample, folder / "auto"),
    "auto-labels": auto_on_labels,
    "auto-whole": auto_on_whole_texts,
    "small": partial(small_tagger, cross_view=False),
    "small-cross-view": partial(small_tagger, cross_view=True),
    "balanced": lambda sample, folder: auto(sample, folder / "balanced", set={"class_weights": "balanced"}),
    "student": student,
}
WITH_CROSS_VIEW = ["trec", "hwu64"]  # On these, `auto` has the work to spare for it.
ONLY_ON = {
    "tfidf": CLASSIFIED,
    "crfsuite": TAGGED,
    "frozen": SHORT_ENGLISH,
    "setfit": SHORT_ENGLISH,
    "auto-labels": WITH_CROSS_VIEW,
    "auto-whole": WITH_CROSS_VIEW,
    "small": TAGGED,
    "small-cross-view": TAGGED,
    "balanced": UNBALANCED,
    "student": SHORT_ENGLISH + TAGGED,
}


def measure_routes(name: str, seed: int, args: argparse.Namespace) -> None:
    """Run those of the chosen routes that OUT lacks, on one sample of a dataset's labels."""
    folder = args.out / f"{name}-{args.split}-{seed}"
    suitable = [route for route in args.routes if name in ONLY_ON.get(route, DATASETS)]
    missing = [route for route in suitable if not (folder / f"{route}.json").exists()]
    if not missing:
        return
    sample = draw(DATASETS[name], args.data, args.split, seed, args.most_scored)
    folder.mkdir(parents=True, exist_ok=True)
    for route in missing:
        measures = json.dumps(ROUTES[route](sample, folder))
        (folder / f"{route}.json").write_text(measures)
        print(name, seed, route, measures, flush=True)
        write_tables(args)


def saved_results(names: list[str], args: argparse.Namespace) -> Results:
    """Return all that OUT holds for these datasets."""
    results: Results = {}
    for name in names:
        for route in ROUTES:
            for path in sorted(args.out.glob(f"{name}-{args.split}-*/{route}.json")):
                results.setdefault(name, {}).setdefault(route, []).append(json.loads(path.read_text()))
    return results


def mean_and_range(samples: list[Measures]) -> str:
    percentages = [100 * measures["score"] for measures in samples]
    mean = f"{fmean(percentages):.1f}"
    if len(samples) == 1:
        return mean
    return f"{mean} ({min(percentages):.1f} to {max(percentages):.1f} in {len(samples)})"


def mean_seconds(samples: list[Measures]) -> str:
    if "seconds" not in samples[0]:
        return ""
    return f"{fmean(measures['seconds'] for measures in samples):.0f} s"


def table_of(results: Results, cell: Callable[[list[Measures]], str]) -> str:
    """Return a table with a row for each dataset, and a column for each route that has a result."""
    routes = [route for route in ROUTES if any(route in by_route for by_route in results.values())]
    rows = [["", *routes]]
    for name, by_route in results.items():
        rows.append([name, *(cell(by_route[route]) if route in by_route else "" for route in routes)])
    return table(rows)


def write_tables(args: argparse.Namespace) -> str:
    """Write the scores and the times to OUT/results.md, and return them."""
    groups = [saved_results(names, args) for names in (CLASSIFIED, TAGGED)]
    tables = [table_of(results, cell) for results in groups if results for cell in (mean_and_range, mean_seconds)]
    text = "\n\n".join(tables)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.md").write_text(f"```\n{text}\n```\n")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--routes", nargs="*", choices=ROUTES, default=list(ROUTES), help="none prints what OUT holds")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples and of training")
    parser.add_argument("--most-scored", type=int, default=2000, help="a larger test set is sampled")
    args = parser.parse_args()

    os.environ[FOLDER_VARIABLE] = NO_CACHE  # Every run is timed as a first one.
    print(f"{torch.get_num_threads()} thread(s)")
    for seed in args.seeds:
        for name in args.datasets:
            if seed == 0 or not DATASETS[name].has_one_sample:
                measure_routes(name, seed, args)
    print(write_tables(args))


if __name__ == "__main__":
    main()
