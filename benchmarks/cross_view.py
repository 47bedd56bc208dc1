"""What a Cross-View step costs beside a supervised one, and the parser's memory on long sentences.

python benchmarks/cross_view.py --data conll2000/train.txt.gz
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path

import torch

import hf_pretrain
from hf_pretrain.cli.main import keep_freed_memory
from hf_pretrain.models.cross_view.training_cross_view import CVT


def training_seconds(data: str, unlabeled: str | None, steps: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        settings = {"max_steps": steps, "cross_view_delay": 0, "save_strategy": "no"}
        hf_pretrain.train("cvt", data, name, task="tagging", unlabeled=unlabeled, set=settings)
        return json.loads(Path(name, "training_log.json").read_text())["fine-tuning"][-1]["train_runtime"]


def parser_memory() -> None:
    tokenizer = hf_pretrain.CrossViewTokenizer.from_words(["word"])
    model = hf_pretrain.CrossViewForDependencyParsing(
        hf_pretrain.CrossViewConfig(**CVT.presets["small"].model, num_labels=50)
    )
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for rows in (1, 8, 32):
        batch = tokenizer(["word " * 300] * rows, return_tensors="pt")
        model(**batch, labels=torch.zeros_like(batch["input_ids"]), raw_batch=batch).loss.backward()
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(f"a step on {rows} labelled and {rows} raw sentences of 300 words: {grown:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="tagged sentences")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    keep_freed_memory()
    parser_memory()
    rounds = [[training_seconds(args.data, raw, args.steps) for raw in (None, args.data)] for _ in range(2)]
    plain, joint = (1000 * min(times) / args.steps for times in zip(*rounds, strict=True))
    print(f"tagging: supervised {plain:.0f} ms, with the cross-view loss {joint:.0f} ms: {joint / plain:.2f}x")


if __name__ == "__main__":
    main()
