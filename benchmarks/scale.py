"""Time and peak memory of `pretrain`, `predict` and `embed` on one and on ten copies of a text, vocabulary fixed.

    python benchmarks/scale.py --data rotten_tomatoes/train.jsonl.gz

DATA is labelled, for the classifier that `predict` needs. Each time includes starting the command.
"""

import argparse
import tempfile
from pathlib import Path

from word2vec import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines, gzipped or not")
    parser.add_argument("--methods", nargs="+", default=["word2vec", "ulmfit"])
    args = parser.parse_args()
    for method in args.methods:
        with tempfile.TemporaryDirectory() as name:
            compare(method, args.data, Path(name))


def compare(method: str, data: Path, folder: Path) -> None:
    def command(*arguments: object) -> tuple[float, float]:
        return measure(["-m", "hf_pretrain_cli", *map(str, arguments)])

    results = {}
    for copies in (1, 10):
        text = folder / f"{copies}-{data.name}"
        text.write_bytes(data.read_bytes() * copies)
        settings = [f"--set=min_count={3 * copies}", "--set=num_train_epochs=1"]
        results["pretrain", copies] = command(
            "pretrain", method, "--text", text, "--out", folder / str(copies), *settings
        )
        if copies == 1:
            command("train", folder / "1", "--train", data, "--labels", 100, "--out", folder / "classifier")
        results["predict", copies] = command(
            "predict", folder / "classifier", "--data", text, "--out", folder / "a.jsonl"
        )
        results["embed", copies] = command("embed", folder / "1", "--data", text, "--out", folder / "a.npy")
    for name in ("pretrain", "predict", "embed"):
        (seconds, memory), (more_seconds, more_memory) = results[name, 1], results[name, 10]
        print(f"{method} {name}: {seconds:.0f} s -> {more_seconds:.0f} s = {more_seconds / seconds:.1f}x;", end=" ")
        print(f"{memory:.0f} MB -> {more_memory:.0f} MB = {more_memory / memory:.2f}x", flush=True)


if __name__ == "__main__":
    main()
