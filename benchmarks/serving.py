"""What a trained model costs to run: beside fastText, in int8, and at the sizes that people have.

    pip install fasttext-numpy2 gensim
    hf-pretrain demo --out runs/demo
    taskset -c 0 python benchmarks/serving.py fasttext --model runs/demo/classifier --train TRAIN --texts TEXTS
    python benchmarks/serving.py int8 --model CLASSIFIER --test TEST
    python benchmarks/serving.py perplexity --model GPT --text wikitext2/test.txt.gz
    python benchmarks/serving.py vectors
    python benchmarks/serving.py long --train TRAIN
    python benchmarks/serving.py tables --model CLASSIFIER --texts TEXTS

benchmarks/elmo.py and benchmarks/gpt.py time int8 beside their own peers.
"""

import argparse
import copy
import csv
import json
import math
import re
import runpy
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from word2vec import measure

import hf_pretrain
from hf_pretrain.cli.main import keep_freed_memory
from hf_pretrain.data.examples import read_texts
from hf_pretrain.data.records import Columns
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.classification import Classification

LONG_LINE = 20_000_000
ROUNDS = 3


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def best_seconds(*functions, rounds=ROUNDS):
    """They take turns, so that a busy moment on the machine falls on all of them."""
    return np.min([[timed(function)[1] for function in functions] for _ in range(rounds)], 0)


def labelled(source):
    return Classification().load(source, Columns(), "train")


def exported(model, folder, quantize=None):
    hf_pretrain.export(model, "onnx", folder, quantize=quantize)
    return runpy.run_path(str(folder / "predict.py"))["Predictor"]


def beside_fasttext(args, folder):
    """fastText has 100 dimensions and no word pairs, its fastest setting, and gets its text already lower-cased."""
    import fasttext

    rows = (
        f"__label__{'_'.join(row['label'].split())} {' '.join(row['text'].lower().split())}\n"
        for row in labelled(args.train)
    )
    (folder / "train.txt").write_text("".join(rows), "utf-8")
    # With ten threads or fewer, it leaves part of its matrix uninitialised.
    fasttext.train_supervised(str(folder / "train.txt"), dim=100, thread=12, verbose=0).save_model(
        str(folder / "ft.bin")
    )
    sentences = (one for text in read_texts(args.texts, Columns()) for one in re.split(r"(?<=[.?!]) |<br />|\n", text))
    texts = list(islice(cycle(filter(str.strip, sentences)), args.count))
    lower, theirs = [text.lower() for text in texts], fasttext.load_model(str(folder / "ft.bin"))
    words = sum(len(text.split()) for text in texts) / len(texts)
    print(f"{len(theirs.labels)} classes; {len(texts):,} texts ({len(set(texts)):,} distinct) of {words:.0f} words")
    for name, lines in (("texts.txt", texts), ("lower.txt", lower)):
        (folder / name).write_text("\n".join(lines), "utf-8")

    def their_file():
        labels, scores = theirs.predict((folder / "lower.txt").read_text("utf-8").split("\n"))
        lines = (f"{label[0]} {score[0]}\n" for label, score in zip(labels, scores, strict=True))
        (folder / "theirs.txt").write_text("".join(lines))

    predictor_class = exported(args.model, folder / "onnx")
    predictor = predictor_class(folder / "onnx")
    unused = [predictor_class(folder / "onnx") for _ in range(ROUNDS)]
    cases = {
        "predict, loading the model": (
            lambda: hf_pretrain.predict(args.model, texts=texts),
            lambda: theirs.predict(lower),
        ),
        "the same, file to file": (
            lambda: hf_pretrain.predict(args.model, folder / "texts.txt", folder / "out.jsonl"),
            their_file,
        ),
        "exported, in bulk": (lambda: predictor(texts), lambda: theirs.predict(lower)),
        "the same, with every word new": (lambda: unused.pop()(texts), lambda: theirs.predict(lower)),
    }
    for name, functions in cases.items():
        ours, other = len(texts) / best_seconds(*functions)
        print(f"{name}: {ours:,.0f} texts/s against {other:,.0f}: {ours / other:.2f}x as fast", flush=True)

    def one_by_one():
        fresh, seconds = predictor_class(folder / "onnx"), []
        for start in (0, 25_000):  # It remembers words, so it is slower at first.
            fresh(texts[:start])
            seconds.append(timed(list, map(fresh, ([text] for text in texts[start : start + 5000])))[1])
        return *seconds, timed(list, map(theirs.predict, lower[25_000:30_000]))[1]

    first, ours, other = np.min([one_by_one() for _ in range(5)], 0) / 5000 * 1e6
    print(
        f"exported, one call: {ours:.0f} µs against {other:.1f}: {ours / other:.1f}x as long; at first {first:.0f} µs"
    )
    programs = [
        "import predict; predict.Predictor('.')(['good'])",
        "import fasttext; fasttext.load_model('../ft.bin').predict('good')",
    ]
    starts = [
        lambda code=code: subprocess.run(
            [sys.executable, "-c", code], cwd=folder / "onnx", check=True, capture_output=True
        )
        for code in programs
    ]
    ours, other = best_seconds(*starts, rounds=7)
    print(f"exported, cold start: {ours:.2f} s against {other:.2f}: {ours / other:.1f}x as long")


def classifier_in_int8(args, folder):
    rows = labelled(args.test)[: args.count]
    texts, first = [row["text"] for row in rows], None
    model, tokenizer = load_model(args.model, "cpu")
    task, runners = Classification.of(model.config), {}
    for kind in (None, "int8"):
        one = hf_pretrain.quantize(copy.deepcopy(model)) if kind else model
        runners[f"torch {kind or 'float32'}"] = lambda texts, one=one: list(
            task.predict(one, tokenizer, [{"text": text} for text in texts])
        )
        runners[f"ONNX {kind or 'float32'}"] = exported(args.model, folder / str(kind), kind)(folder / str(kind))
    for name, run in runners.items():
        results, seconds = timed(run, texts)
        single, first = timed(list, map(run, ([text] for text in texts[:100])))[1] / 100, first or seconds
        accuracy = np.mean([result["label"] == row["label"] for result, row in zip(results, rows, strict=True)])
        print(f"{name}: {len(texts) / seconds:.0f} texts/s, {first / seconds:.2f}x;", end=" ")
        print(f"one call {single * 1e3:.1f} ms; accuracy {accuracy:.1%}", flush=True)


@torch.no_grad()
def perplexity_in_int8(args, folder):
    model, tokenizer = load_model(args.model, "cpu")
    ids = tokenizer("\n".join(read_texts(args.text, Columns()))[: 8 * args.count], verbose=False)["input_ids"]
    windows = torch.tensor(ids[: args.count // 512 * 512]).view(-1, 1, 512)

    def perplexity():
        return math.exp(sum(model(window, labels=window).loss for window in windows) / len(windows))

    before = perplexity()
    hf_pretrain.quantize(model)
    after = perplexity()
    print(
        f"perplexity on {windows.numel():,} tokens: float32 {before:.2f}, int8 {after:.2f}: {after / before - 1:+.1%}"
    )


def many_vectors(args, folder):
    from gensim.models import KeyedVectors

    rng = np.random.default_rng(0)
    stems = rng.integers(97, 123, (args.count, 5), np.uint8).view("S5")[:, 0]
    with (file := folder / "vectors.bin").open("wb") as out:
        out.write(b"%d %d\n" % (args.count, args.size))
        for row, stem in enumerate(stems):
            out.write(b"%s%d %s\n" % (stem, row, rng.standard_normal(args.size, np.float32).tobytes()))
    model = hf_pretrain.convert(file, folder / "model")
    loaders = {
        "gensim": lambda: KeyedVectors.load_word2vec_format(str(file), binary=True),
        "model and tokenizer": lambda: load_model(model, "cpu"),
        "WordVectors": lambda: hf_pretrain.WordVectors.from_pretrained(model),
    }
    times = best_seconds(*loaders.values(), rounds=2)
    for name, seconds in zip(loaders, times, strict=True):
        print(f"{name}: {seconds:.1f} s, {seconds / times[0]:.2f}x as long")


def long_texts(args, folder):
    rows = labelled(args.train)
    lines = list(
        islice(cycle(row["text"] for row in rows), 4_000_000 * len(rows) // sum(len(row["text"]) for row in rows))
    )
    lines[len(lines) // 2] += " no no no"  # ULMFiT has a rule for repeated words.
    tokenizer = hf_pretrain.UlmfitTokenizer.from_words()
    readers = [
        lambda texts=texts: hf_pretrain.Corpus.from_texts(texts, tokenizer) for texts in (lines, [" ".join(lines)])
    ]
    many, one = best_seconds(*readers)
    print(f"ULMFiT reads 4 MB in {many:.2f} s as lines and {one:.2f} s as one: {one / many:.1f}x as long", flush=True)
    short, long = rows[:: len(rows) // 320], rows[0] | {"text": " ".join(" ".join(lines).split()[:20_000])}
    for method in ("cvt", "ulmfit"):
        peaks = []
        for data in (short, [*short, long]):
            (file := folder / "train.jsonl").write_text("\n".join(map(json.dumps, data)))
            options = ["--train", str(file), "--out", str(folder / method), "--overwrite", "--set=num_train_epochs=1"]
            peaks.append(measure(["-m", "hf_pretrain_cli", "train", method, *options])[1])
        print(f"{method}: {peaks[0]:.0f} MB, and {peaks[1]:.0f} MB with a text of 20,000 words", flush=True)


def large_files(args, folder):
    """Whole commands, with the import of torch. A text file to JSON Lines is the least work that `predict` can do."""
    texts = list(islice(cycle(" ".join(text.split()) for text in read_texts(args.texts, Columns())), args.count))
    (folder / "in.txt").write_text("\n".join(texts), "utf-8")
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    (folder / "line.txt").write_text(" ".join(texts)[:LONG_LINE], "utf-8")
    (folder / "word.txt").write_text("word", "utf-8")

    def predict(source, out):
        files = ["--data", str(folder / source), "--out", str(folder / out)]
        return measure(["-m", "hf_pretrain_cli", "predict", args.model, *files])

    rounds = [(predict("in.csv", "out.csv")[0], predict("in.txt", "out.jsonl")[0]) for _ in range(3)]
    table, lines = np.min(rounds, 0)
    print(f"{len(texts):,} rows: CSV to CSV {table:.1f} s, text to JSON Lines {lines:.1f} s: {table / lines:.1f}x")
    long, short = (predict(source, "out.jsonl")[1] for source in ("line.txt", "word.txt"))
    print(f"One line of {LONG_LINE:,} characters: {long:.0f} MB, and one word {short:.0f} MB: {long / short:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, function, needs, numbers in [
        ("fasttext", beside_fasttext, ["model", "train", "texts"], {"count": 200_000}),
        ("int8", classifier_in_int8, ["model", "test"], {"count": 1000}),
        ("perplexity", perplexity_in_int8, ["model", "text"], {"count": 8192}),
        ("vectors", many_vectors, [], {"count": 2_000_000, "size": 10}),
        ("long", long_texts, ["train"], {}),
        ("tables", large_files, ["model", "texts"], {"count": 1_000_000}),
    ]:
        command = commands.add_parser(name)
        command.set_defaults(function=function)
        for option in needs:
            command.add_argument(f"--{option}", required=True)
        for option, default in numbers.items():
            command.add_argument(f"--{option}", type=int, default=default)
    args = parser.parse_args()
    keep_freed_memory()  # As the command line does; both sides get it.
    with tempfile.TemporaryDirectory() as folder:
        args.function(args, Path(folder))


if __name__ == "__main__":
    main()
