"""Sentence encoders, frozen under `auto`'s linear head, on training rows that are set aside. No raw text is used.

OMP_NUM_THREADS=1 python benchmarks/sentence_encoders.py --data DATA --datasets trec ag_news --encoders A B
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from few_label_sets import DATASETS, Sample, draw

from hf_pretrain._text import table
from hf_pretrain.auto.encoder import cpu_has_bf16
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.data.copies import group_numbers
from hf_pretrain.evaluation.inference import run_model
from hf_pretrain.linear.mixture import LinearTask
from hf_pretrain.linear.ridge import View
from hf_pretrain.models.pretrained.building_sentence import sentence_classifier
from hf_pretrain.tasks.base import encoder_for

SCORED = 400


def measure(encoder: str, sample: Sample) -> tuple[float, float]:
    """Return the accuracy, and the seconds that embedding the texts took."""
    model, tokenizer = sentence_classifier(encoder, sample.task, reads_pairs=False)
    encoded = encoder_for(model, tokenizer).texts([*sample.labelled, *sample.test])
    began = time.process_time()
    with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16()):
        embeddings = torch.stack(run_model(model, encoded, model.embed))
    seconds = time.process_time() - began
    labelled, scored = embeddings.split([len(sample.labelled), len(sample.test)])
    return sample.score(head_labels(model, sample, labelled, scored)), seconds


def head_labels(model, sample: Sample, read: torch.Tensor, scored: torch.Tensor) -> list[str]:
    """Fit `auto`'s head on the embeddings of the labelled texts and then of any raw ones, and label `scored`."""
    model.centre_on(read)
    features = model.features(read).numpy()
    labels = sample.task.labels
    targets = np.eye(len(labels), dtype=np.float32)[[labels.index(row["label"]) for row in sample.labelled]]
    task = LinearTask([View(features, POLICY.texts.ridge_penalty, is_gaussian=True)], targets, is_multi_label=False)
    (head,) = task.final_heads(task.cross_validated(group_numbers(sample.labelled), seed=0))
    logits = model.features(scored).numpy() @ head.weight + head.bias
    return [labels[index] for index in logits.argmax(1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, required=True)
    parser.add_argument("--encoders", nargs="+", required=True)
    args = parser.parse_args()

    samples = [draw(DATASETS[name], args.data, "validation", 0, SCORED) for name in args.datasets]
    rows = [["", *args.datasets, "mean", "seconds"]]
    for encoder in args.encoders:
        scores, seconds = zip(*(measure(encoder, sample) for sample in samples), strict=True)
        rows.append([encoder, *(f"{100 * score:.1f}" for score in (*scores, fmean(scores))), f"{sum(seconds):.0f}"])
    print(table(rows))


if __name__ == "__main__":
    main()
