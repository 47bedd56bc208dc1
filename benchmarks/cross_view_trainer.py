"""What `CrossViewCallback` adds on the stock `Trainer`, beside two controls with as many steps.

    OMP_NUM_THREADS=1 python benchmarks/cross_view_trainer.py --data DATA --out runs/cross-view

The arms are `labels` (no callback), `whole` (the callback's targets, learnt on whole texts) and `views` (the callback
as it is). The model is one from the Hub, or `bilstm` for this package's own. Each result is written to OUT as it comes.
To tune anything, pass `--split validation`, which scores on training rows that are set aside.
"""

import argparse
import json
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from few_label_sets import DATASETS, TAGGED, Sample, draw
from transformers import (
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
    PreTrainedModel,
    PrinterCallback,
    TokenizersBackend,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.callbacks.views.stock_term import TagTerm, TextTerm
from hf_pretrain.cli.main import keep_freed_memory
from hf_pretrain.models.cross_view.training_cross_view import CVT
from hf_pretrain.runs.denormals import flushing_denormals

ARMS = ("labels", "whole", "views")
OWN_MODEL = "bilstm"
TEXT_LABELS = 100
TAGGED_SENTENCES = 200


def own_model(sample: Sample, auto_class: Any, fields: dict[str, Any]) -> tuple[PreTrainedModel, TokenizersBackend]:
    """Return the small preset's BiLSTM as docs/cross-view.md builds one, with every word that occurs twice."""
    rows = sample.labelled + sample.raw
    counts = Counter(word.lower() for row in rows for word in row.get("tokens") or row["text"].split())
    tokenizer = hf_pretrain.CrossViewTokenizer.from_words([word for word, count in counts.items() if count > 1])
    shape = {name: value for name, value in CVT.presets["small"].model.items() if name != "max_vocab_size"}
    return auto_class.from_config(hf_pretrain.CrossViewConfig(vocab_size=len(tokenizer), **shape, **fields)), tokenizer


def new_model(sample: Sample, name: str) -> tuple[PreTrainedModel, TokenizersBackend]:
    auto_class = AutoModelForTokenClassification if sample.task.by_word else AutoModelForSequenceClassification
    labels = sample.task.labels
    fields = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    if name == OWN_MODEL:
        return own_model(sample, auto_class, fields)
    return auto_class.from_pretrained(name, **fields), AutoTokenizer.from_pretrained(name)


@contextmanager
def without_views() -> Iterator[None]:
    """Have the callback's student read whole texts."""
    with ExitStack() as stack:
        for term in (TextTerm, TagTerm):
            stack.enter_context(patch.object(term, "view", lambda self, passage, rng: passage))
        yield


def measure(sample: Sample, arm: str, args: argparse.Namespace) -> dict[str, float]:
    """Train one arm on one sample of labels, and return its score and the processor's seconds."""
    set_seed(sample.seed)
    model, tokenizer = new_model(sample, args.model)
    collator_class = DataCollatorForTokenClassification if sample.task.by_word else DataCollatorWithPadding
    rows = sample.task.rows(model, tokenizer, sample.labelled)
    callbacks = [] if arm == "labels" else [hf_pretrain.CrossViewCallback(sample.raw)]
    reading = without_views() if arm == "whole" else nullcontext()
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder, flushing_denormals(), reading:
        arguments = TrainingArguments(
            folder,
            max_steps=args.steps,
            per_device_train_batch_size=args.batch_size,
            learning_rate=args.learning_rate,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            seed=sample.seed,
        )
        trainer = Trainer(model, arguments, collator_class(tokenizer), rows, None, tokenizer, callbacks=callbacks)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    seconds = time.process_time() - began
    results = sample.task.predict(model, tokenizer, sample.test)
    return {"score": sample.score([result[sample.task.label_key] for result in results]), "seconds": seconds}


def run_missing(name: str, seed: int, args: argparse.Namespace) -> None:
    """Run those of the chosen arms that OUT lacks, on one sample of a dataset's labels."""
    labels = args.labels or (TAGGED_SENTENCES if name in TAGGED else TEXT_LABELS)
    sample = draw(DATASETS[name]._replace(labels=labels), args.data, args.split, seed, args.most_scored)
    length = f"{args.steps} steps of {args.batch_size} at {args.learning_rate:g}"
    run = f"{name} {labels}, {Path(args.model).name}, {length}, {args.split}"
    for arm in args.arms:
        path = args.out / run / f"{arm}-{seed}.json"
        if not path.exists():
            measures = json.dumps(measure(sample, arm, args))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(measures)
            print(run, seed, arm, measures, flush=True)


def cell(samples: list[dict[str, float]]) -> str:
    if not samples:
        return ""
    scores = [100 * measures["score"] for measures in samples]
    seconds = fmean(measures["seconds"] for measures in samples)
    return f"{fmean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)}) {seconds:.0f} s"


def saved_table(out: Path) -> str:
    results: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(out.glob("*/*.json")):
        arm, _ = path.stem.split("-")
        results[path.parent.name][arm].append(json.loads(path.read_text()))
    return table([["", *ARMS], *([run, *(cell(by_arm[arm]) for arm in ARMS)] for run, by_arm in results.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="*", choices=DATASETS, default=["trec", "ag_news", "rotten_tomatoes"])
    parser.add_argument("--model", default="intfloat/e5-small-v2")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--labels", type=int, help=f"by default {TEXT_LABELS} texts, or {TAGGED_SENTENCES} sentences")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples and of training")
    parser.add_argument("--most-scored", type=int, default=1000, help="a larger test set is sampled")
    args = parser.parse_args()

    keep_freed_memory()
    for seed in args.seeds:
        for name in args.datasets:
            run_missing(name, seed, args)
    print(saved_table(args.out))


if __name__ == "__main__":
    main()
