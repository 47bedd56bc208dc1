"""ULMFiT on AG News by the commands, by `new_model` and `make_trainer`, and by the stock `Trainer`.

    OMP_NUM_THREADS=1 python benchmarks/own_trainer.py --data DATA --out runs/own-trainer

Each way is that of docs/pre-training.md. Each pre-trained model is fine-tuned by `train` and by `make_trainer`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from few_label_sets import DATASETS, Sample, draw
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

import hf_pretrain
from hf_pretrain._text import table

QUIET = {"logging_strategy": "no"}


def by_command(texts: list[str], out: Path) -> None:
    hf_pretrain.pretrain("ulmfit", texts, out)


def by_two_functions(texts: list[str], out: Path) -> None:
    trainer = hf_pretrain.make_trainer(*hf_pretrain.new_model("ulmfit", texts), texts, out=out, set=QUIET)
    trainer.train()
    trainer.save_model()


def by_stock_trainer(texts: list[str], out: Path) -> None:
    model, tokenizer = hf_pretrain.new_model("ulmfit", texts)
    rows = [tokenizer(text) for text in texts]
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    arguments = TrainingArguments(
        out, learning_rate=6e-3, warmup_steps=0.05, per_device_train_batch_size=32, max_steps=300, **QUIET
    )
    trainer = Trainer(model, arguments, collator, rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def tune_by_command(start: Path, sample: Sample, out: Path) -> None:
    hf_pretrain.train(start, sample.labelled, out, seed=sample.seed, overwrite=True)


def tune_by_make_trainer(start: Path, sample: Sample, out: Path) -> None:
    model = AutoModelForSequenceClassification.from_pretrained(start, num_labels=len(sample.task.labels))
    tokenizer = AutoTokenizer.from_pretrained(start)
    trainer = hf_pretrain.make_trainer(model, tokenizer, sample.labelled, out=out, seed=sample.seed, set=QUIET)
    trainer.train()
    trainer.save_model()


PRETRAININGS: dict[str, Callable[[list[str], Path], None]] = {
    "pretrain": by_command,
    "make_trainer": by_two_functions,
    "Trainer": by_stock_trainer,
}
FINE_TUNINGS = {"train": tune_by_command, "make_trainer": tune_by_make_trainer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--ways", nargs="+", choices=PRETRAININGS, default=list(PRETRAININGS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples and of fine-tuning")
    args = parser.parse_args()

    samples = [draw(DATASETS["ag_news"], args.data, args.split, seed, 2000) for seed in args.seeds]
    texts = [row["text"] for row in samples[0].labelled + samples[0].raw]
    rows = [["pre-trained by", *(f"then {name}" for name in FINE_TUNINGS)]]
    for way in args.ways:
        start = args.out / f"{args.split}-by-{way}"
        if not (start / "config.json").exists():
            PRETRAININGS[way](texts, start)
        rows.append([way])
        for name, tune in FINE_TUNINGS.items():
            scores = []
            for sample in samples:
                tune(start, sample, args.out / f"tuned-by-{name}")
                scores.append(hf_pretrain.evaluate(args.out / f"tuned-by-{name}", sample.test)["accuracy"])
            rows[-1].append(f"{100 * fmean(scores):.1f}")
    print(table(rows))


if __name__ == "__main__":
    main()
