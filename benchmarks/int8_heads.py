"""What reading in int8 costs `auto`: its head is fitted on int8 or on float32 embeddings, and then used in float32.

    OMP_NUM_THREADS=1 python benchmarks/int8_heads.py --data DATA --datasets trec ag_news

The encoder stays frozen, and the scores are on training rows that are set aside.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from few_label_sets import DATASETS, Sample, draw
from sentence_encoders import head_labels

from hf_pretrain._text import table
from hf_pretrain.auto.encoder import default_encoder
from hf_pretrain.auto.int8_encoder import int8_encoder
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.evaluation.inference import run_model
from hf_pretrain.models.pretrained.building_sentence import sentence_classifier
from hf_pretrain.tasks.base import encoder_for

RAW_TEXTS = 1000
SCORED = 1000


def measure(sample: Sample) -> list[float]:
    """Return the accuracy after float32 and after int8, and the share of answers on which the two heads agree."""
    name = default_encoder(sample.labelled, POLICY.texts.encoders)
    trained = sentence_classifier(name, sample.task, reads_pairs=False)

    def embed(model, examples):
        return torch.stack(run_model(model, encoder_for(*trained).texts(examples), model.embed))

    scored = embed(trained.model, sample.test)
    answers = []
    for model in (trained.model, int8_encoder(trained)):
        read = embed(model, sample.labelled + sample.raw[:RAW_TEXTS])
        answers.append(head_labels(trained.model, sample, read, scored))
    return [*map(sample.score, answers), np.equal(*answers).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, required=True)
    args = parser.parse_args()

    rows = [["", "float32", "int8", "same answers"]]
    for name in args.datasets:
        shares = measure(draw(DATASETS[name], args.data, "validation", 0, SCORED))
        rows.append([name, *(f"{100 * share:.1f}" for share in shares)])
    print(table(rows))


if __name__ == "__main__":
    main()
