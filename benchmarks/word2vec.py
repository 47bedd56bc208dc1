"""Word2vec beside gensim: speed, memory and quality, each from raw file to saved model in a process of its own.

    python benchmarks/word2vec.py --text train.jsonl.gz unlabeled.jsonl.gz --word-eval DIR

DIR holds questions-words.txt.gz, wordsim353.tsv and simlex999.tsv. Both sides get the same tokens, and gensim uses
`corpus_file`, its mode for several threads.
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
from pathlib import Path

BENCHMARKS = {
    "analogies": ("questions-words.txt.gz", "accuracy"),
    "WordSim-353": ("wordsim353.tsv", "spearman"),
    "SimLex-999": ("simlex999.tsv", "spearman"),
}


def write_tokens(paths: list[str], out: Path) -> None:
    """Write the texts as a peer reads them: our tokens, with spaces between."""
    split = re.compile(r"\w+(?:['’]\w+)*|\S").findall
    with open(out, "w", encoding="utf-8") as tokens:
        for path in paths:
            with gzip.open(path, "rt", encoding="utf-8") as file:
                tokens.writelines(" ".join(split(json.loads(line)["text"].lower())) + "\n" for line in file)


def gensim_job(args: argparse.Namespace) -> None:
    from gensim.models import Word2Vec

    out = Path(args.gensim_out)
    out.mkdir()
    write_tokens(args.text, out / "tokens.txt")
    skip_gram = args.architectures == ["skip-gram"]
    model = Word2Vec(
        vector_size=args.size,
        window=5,
        negative=5,
        sample=1e-4,
        workers=2,
        sg=skip_gram,
        alpha=0.025 if skip_gram else 0.05,
    )
    model.build_vocab(corpus_file=str(out / "tokens.txt"))
    started = time.perf_counter()
    model.train(corpus_file=str(out / "tokens.txt"), total_words=model.corpus_total_words, epochs=args.epochs)
    (out / "timing.json").write_text(json.dumps([time.perf_counter() - started, model.corpus_total_words]))
    model.wv.save_word2vec_format(str(out / "vectors.bin"), binary=True)


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command]).pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def our_command(args: argparse.Namespace, architecture: str, text: list[str], out: Path, **extra: object) -> list[str]:
    settings = {"architecture": architecture, "hidden_size": args.size, "window": 5, "negatives": 5, "subsample": 1e-4}
    settings |= {"num_train_epochs": args.epochs, "threads": 2} | extra
    options = [f"--set={name}={value}" for name, value in settings.items()]
    return ["-m", "hf_pretrain_cli", "pretrain", "word2vec", "--text", *text, "--out", str(out), *options]


def compile_kernels(args: argparse.Namespace, architecture: str, folder: Path, **extra: object) -> None:
    """Train for a step, since numba compiles each kernel once for an installation."""
    out = folder / f"first-{architecture}"
    measure(our_command(args, architecture, args.text[:1], out, max_steps=1, **extra))


def compare(args: argparse.Namespace, architecture: str, folder: Path) -> None:
    ours, theirs = folder / f"ours-{architecture}", folder / f"gensim-{architecture}"
    compile_kernels(args, architecture, folder)
    our_seconds, our_memory = measure(our_command(args, architecture, args.text, ours))
    options = ["--size", str(args.size), "--epochs", str(args.epochs), "--architectures", architecture]
    their_seconds, their_memory = measure([__file__, "--text", *args.text, *options, "--gensim-out", str(theirs)])
    our_training = json.loads((ours / "training_log.json").read_text())["pre-training"][-1]["train_runtime"]
    their_training, tokens = json.loads((theirs / "timing.json").read_text())
    speeds = [tokens * args.epochs / seconds / 1e6 for seconds in (our_training, their_training)]
    print(f"\n{architecture}, {args.size} dimensions, {args.epochs} epochs of {tokens:,} tokens: ours, gensim")
    print(f"  million tokens/s  {speeds[0]:8.2f} {speeds[1]:8.2f}  {speeds[0] / speeds[1]:.1f}x")
    print(f"  whole command, s  {our_seconds:8.1f} {their_seconds:8.1f}  {their_seconds / our_seconds:.1f}x")
    print(f"  peak memory, MB   {our_memory:8.0f} {their_memory:8.0f}", flush=True)


def score(args: argparse.Namespace, architecture: str, folder: Path) -> None:
    import hf_pretrain

    converted = hf_pretrain.convert(folder / f"gensim-{architecture}" / "vectors.bin", folder / f"read-{architecture}")
    print(f"\n{architecture}: ours, gensim")
    for name, (file, key) in BENCHMARKS.items():
        models = (folder / f"ours-{architecture}", converted)
        scores = [hf_pretrain.evaluate(model, Path(args.word_eval, file))[key] for model in models]
        print(f"  {name:<16}  {scores[0]:8.3f} {scores[1]:8.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", nargs="+", required=True, help="gzipped JSON Lines with a `text` field")
    parser.add_argument("--word-eval")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--architectures", nargs="*", default=["skip-gram", "cbow"])
    parser.add_argument("--memory", action="store_true", help="also read the text four times over, vocabulary fixed")
    parser.add_argument("--gensim-out", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.gensim_out:
        gensim_job(args)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for architecture in args.architectures:
            compare(args, architecture, folder)
        for copies in (1, 4) if args.memory else ():
            text, out = args.text[:1] * copies, folder / f"memory-{copies}"
            memory = measure(our_command(args, "cbow", text, out, min_count=5 * copies, num_train_epochs=1))[1]
            print(f"peak memory with the first file {copies} time(s) over: {memory:.0f} MB", flush=True)
        # Last, because a child's peak memory starts from its parent's.
        for architecture in args.architectures if args.word_eval else ():
            score(args, architecture, folder)


if __name__ == "__main__":
    main()
