"""Word2vec as a classifier: on the stock `Trainer`, by default and as its card says, and by `train`.

python benchmarks/stock_trainer.py --model vectors --train TRAIN --test TEST
"""

import argparse
from statistics import fmean
from tempfile import TemporaryDirectory

from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

import hf_pretrain
from hf_pretrain.data.examples import Example
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.models.registry import METHODS
from hf_pretrain.tasks.classification import Classification


def stock(folder: str, train: list[Example], out: str, **arguments: float) -> None:
    names = sorted({row["label"] for row in train})
    model = AutoModelForSequenceClassification.from_pretrained(folder, id2label=dict(enumerate(names)))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer(row["text"]) | {"labels": names.index(row["label"])} for row in train]
    trainer = Trainer(model, TrainingArguments(out, **arguments), train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("--model", "--train", "--test"):
        parser.add_argument(name, required=True)
    parser.add_argument("--labels", type=int, default=500)
    parser.add_argument("--samples", type=int, default=3)
    args = parser.parse_args()
    pool, card = Classification().load(args.train, Columns(), "train"), METHODS["word2vec"].trainer_arguments
    routes = {
        "default arguments": lambda rows, out: stock(args.model, rows, out),
        "the card's arguments": lambda rows, out: stock(args.model, rows, out, **card),
        "train": lambda rows, out: hf_pretrain.train(args.model, rows, out),
    }
    scores: dict[str, list[float]] = {name: [] for name in routes}
    for seed in range(args.samples):
        for name, route in routes.items():
            with TemporaryDirectory() as out:
                set_seed(seed)
                route(split_sample(pool, args.labels, seed)[0], out)
                scores[name].append(100 * hf_pretrain.evaluate(out, args.test)["accuracy"])
    for name, own in scores.items():
        print(f"{name}: {fmean(own):.1f} ({', '.join(f'{one:.1f}' for one in own)})")


if __name__ == "__main__":
    main()
