"""How long a round of `train auto` and `review` takes as commands, with the embeddings cached and without.

    OMP_NUM_THREADS=1 python benchmarks/review_round.py --data DATA

The sheet is 5,000 rows of CLINC150, of which `--labels` have a label. Without any, the classes are named.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hf_pretrain.data.examples import random_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.data.writing import write_results
from hf_pretrain.tasks.classification import Classification

ROWS = 5000


def timed_round(folder: Path, sources: list[str], options: list[str], out: str) -> float:
    """Train on `sources`, write the rows to review to `out`, and return the seconds."""
    commands = (
        ["train", "auto", "--train", *sources, *options, "--set", "max_steps=0", "--out", "model", "--overwrite"],
        ["review", "model", "--data", "sheet.csv", "--out", out],
    )
    environment = os.environ | {"HF_PRETRAIN_CACHE": str(folder / "cache")}
    started = time.perf_counter()
    for command in commands:
        program = [sys.executable, "-m", "hf_pretrain_cli", *command, "--device", "cpu"]
        subprocess.run(program, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=0)
    args = parser.parse_args()

    everything = Classification().load(args.data / "clinc150/train.jsonl.gz", Columns(), "train")
    rows = random_sample(everything, ROWS, 0)
    truths = {row["text"]: row["label"] for row in rows}
    sheet = rows[: args.labels] + [row | {"label": None} for row in rows[args.labels :]]
    options = [] if args.labels else ["--classes", ",".join(sorted(set(truths.values())))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_results(sheet, folder / "sheet.csv")
        first = timed_round(folder, ["sheet.csv"], options, "round1.jsonl")
        picks = map(json.loads, (folder / "round1.jsonl").read_text("utf-8").splitlines())
        write_results([pick | {"label": truths[pick["text"]]} for pick in picks], folder / "filled.csv")
        second = timed_round(folder, ["sheet.csv", "filled.csv"], options, "round2.jsonl")
    print(f"The first round took {first:.0f} s, and the second {second:.0f} s: {first / second:.1f} times as fast.")


if __name__ == "__main__":
    main()
