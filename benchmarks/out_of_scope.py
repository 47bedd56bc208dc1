"""How well `auto`'s classifiers tell texts of no class from the others.

    OMP_NUM_THREADS=1 python benchmarks/out_of_scope.py --data DATA --out runs/out-of-scope

`clinc10` is ten random intents of CLINC150 with 100 labels, beside its out-of-scope queries. The others are HINT3's.
Only test files have such texts, and every second one of those was used to choose the measure. So the AUC is also
given on the other half alone.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from few_label_sets import DATASETS, OUT_OF_SCOPE, unlabelled
from sklearn.metrics import roc_auc_score

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.data.examples import Example
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.base import encoder_for
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.routing import Routing, known_share

INTENTS = 10
LABELS = 100
SETS = ("clinc10", "sofmattress", "curekart")
ROUTES: dict[str, dict[str, Any]] = {
    "frozen": {"set": {"max_steps": 0}},
    "auto": {},
    "no-download": {"encoder": "none"},
}


class Sample(NamedTuple):
    """The `test` rows of no class have the label `OUT_OF_SCOPE`."""

    labelled: list[Example]
    raw: list[Example]
    test: list[Example]


def draw(name: str, data: Path, seed: int) -> Sample:
    task = Classification()
    train_file = data / DATASETS["clinc150" if name == "clinc10" else name].train
    pool = task.load(train_file, Columns(), "train")
    test = task.load(train_file.with_name(train_file.name.replace("train", "test")), Columns(), "test")
    if name != "clinc10":
        return Sample(pool, [], test)
    intents = random.Random(seed).sample(sorted(task.count_labels(pool)), INTENTS)
    labelled, rest = split_sample([row for row in pool if row["label"] in intents], LABELS, seed)
    strangers = task.inputs(train_file.with_name("out_of_scope.jsonl.gz"), Columns())
    test = [row | {"label": OUT_OF_SCOPE} for row in strangers] + [row for row in test if row["label"] in intents]
    return Sample(labelled, unlabelled(rest), test)


def measure(sample: Sample, route: str, out: Path, seed: int) -> dict[str, float]:
    options = ROUTES[route] | {"unlabeled": sample.raw or None, "seed": seed, "device": "cpu", "overwrite": True}
    model, tokenizer = load_model(hf_pretrain.train("auto", sample.labelled, out, **options), "cpu")
    runs = list(Classification.of(model.config).run(model, encoder_for(model, tokenizer), sample.test))
    logits = torch.stack([output for _, _, output, _ in runs])
    shares = [known_share(encoded.inputs["input_ids"], tokenizer.unk_token_id) for _, encoded, _, _ in runs]
    routing = Routing.of(model.config)
    familiarities = routing.familiarity(logits.numpy(), shares)
    gets_label = ~routing.is_out_of_scope(logits.numpy(), shares)
    is_in_scope = np.array([row["label"] != OUT_OF_SCOPE for row in sample.test])
    return {
        "in scope, labelled": gets_label[is_in_scope].mean(),
        "out of scope, labelled": gets_label[~is_in_scope].mean(),
        "AUC": roc_auc_score(is_in_scope, familiarities),
        "on the unused half": roc_auc_score(is_in_scope[1::2], familiarities[1::2]),
        "AUC of the probability": roc_auc_score(is_in_scope, logits.softmax(1).amax(1)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples of CLINC150")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in args.datasets:
        for route in args.routes:
            samples = []
            for seed in args.seeds if name == "clinc10" else [0]:
                path = args.out / f"{name}-{route}-{seed}.json"
                if not path.exists():
                    measures = measure(draw(name, args.data, seed), route, args.out / "model", seed)
                    path.write_text(json.dumps(measures))
                samples.append(json.loads(path.read_text()))
            rows.append([name, route, *(f"{fmean(one[key] for one in samples):.3f}" for key in samples[0])])
    print(table([["", "", *samples[0]], *rows]))


if __name__ == "__main__":
    main()
