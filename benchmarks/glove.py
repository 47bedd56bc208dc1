"""GloVe beside Stanford's C programs: time, memory and quality, each from raw file to saved vectors.

    python benchmarks/glove.py --stanford DIR --text train.jsonl.gz unlabeled.jsonl.gz --word-eval DIR

--stanford holds vocab_count, cooccur, shuffle and glove, built from stanfordnlp/GloVe. Both sides get the same tokens.
Their time leaves out splitting the text, which they cannot do; ours includes it, and starting Python.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from word2vec import BENCHMARKS, measure


def stanford(args: argparse.Namespace, folder: Path) -> tuple[float, float]:
    split = re.compile(r"\w+(?:['’]\w+)*|\S").findall
    with open(folder / "tokens", "w", encoding="utf-8") as tokens:
        for path in args.text:
            with gzip.open(path, "rt", encoding="utf-8") as file:
                tokens.writelines(" ".join(split(json.loads(line)["text"].lower())) + "\n" for line in file)
    training = f"-threads 2 -x-max 10 -iter {args.epochs} -vector-size {args.size} -vocab-file vocabulary"
    steps = [
        ("vocab_count -min-count 5", "tokens", "vocabulary"),
        ("cooccur -memory 4 -window-size 10 -vocab-file vocabulary", "tokens", "cells"),
        ("shuffle -memory 4 -seed 1", "cells", "shuffled"),
        (f"glove {training} -seed 1 -input-file shuffled -save-file vectors", "shuffled", "log"),
    ]
    seconds = memory = 0.0
    for command, source, target in steps:
        (program, *options), started = command.split(), time.perf_counter()
        with ExitStack() as files:
            streams = [
                files.enter_context(open(folder / name, mode)) for name, mode in ((source, "rb"), (target, "wb"))
            ]
            process = subprocess.Popen(
                [args.stanford.resolve() / program, *options, "-verbose", "0"],
                stdin=streams[0],
                stdout=streams[1],
                stderr=subprocess.DEVNULL,
                cwd=folder,
            )
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {command}")
        seconds, memory = seconds + (spent := time.perf_counter() - started), max(memory, usage.ru_maxrss / 1024)
        print(f"  {program}: {spent:.1f} s", flush=True)
    return seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stanford", type=Path, required=True)
    parser.add_argument("--text", nargs="+", required=True, help="gzipped JSON Lines with a `text` field")
    parser.add_argument("--word-eval", required=True)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    settings = {"hidden_size": args.size, "window": 10, "x_max": 10, "num_train_epochs": args.epochs, "threads": 2}
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), [f"--set={name}={value}" for name, value in settings.items()]
        ours = measure(
            ["-m", "hf_pretrain_cli", "pretrain", "glove", "--text", *args.text, "--out", f"{name}/ours", *options]
        )
        print(f"ours: {ours[0]:.1f} s, {ours[1]:.0f} MB", flush=True)
        theirs = stanford(args, folder)
        print(
            f"Stanford's: {theirs[0]:.1f} s, {theirs[1]:.0f} MB; ours is {theirs[0] / ours[0]:.1f}x as fast", flush=True
        )
        # Last, because a child's peak memory starts from its parent's.
        import hf_pretrain

        models = (folder / "ours", hf_pretrain.convert(folder / "vectors.txt", folder / "theirs"))
        for title, (file, key) in BENCHMARKS.items():
            scores = [hf_pretrain.evaluate(model, Path(args.word_eval, file))[key] for model in models]
            print(f"{title}: ours {scores[0]:.3f}, Stanford's {scores[1]:.3f}", flush=True)


if __name__ == "__main__":
    main()
