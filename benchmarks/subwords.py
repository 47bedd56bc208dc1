"""Subwords beside fastText, and what they are worth on text with typos.

    pip install fasttext-numpy2
    python benchmarks/subwords.py fasttext --text train.jsonl.gz --word-eval DIR
    python benchmarks/subwords.py typos --text multi30k/train.de.gz

`fasttext` times skip-gram from raw file to saved model, each side in a process of its own and on the same tokens. It
then converts the peer's file, and compares the vectors with the peer's own.
"""

import argparse
import random
import tempfile
from pathlib import Path

from word2vec import BENCHMARKS, compile_kernels, measure, our_command, write_tokens

UNKNOWN_WORDS = ["unwatchablest", "cinematografy", "größenwahnsinnig", "кинотеатр", "映画館", "x"]
QUERIES = 1000
TYPO_RATE = 0.5
SHORTEST_MISSPELT = 4


def peer_job(args: argparse.Namespace) -> None:
    import fasttext

    tokens = args.out.with_suffix(".txt")
    write_tokens(args.text, tokens)
    model = fasttext.train_unsupervised(str(tokens), dim=args.size, epoch=args.epochs, thread=2, verbose=0)
    model.save_model(str(args.out))


def beside_fasttext(args: argparse.Namespace) -> None:
    ours = args.out / "ours"
    theirs = args.out / "theirs.bin"
    compile_kernels(args, "skip-gram", args.out, subwords=True)
    our_seconds, our_memory = measure(our_command(args, "skip-gram", args.text, ours, subwords=True))
    options = ["--text", *args.text, f"--size={args.size}", f"--epochs={args.epochs}", f"--out={theirs}"]
    their_seconds, their_memory = measure([__file__, "peer", *options])
    print(f"seconds: {our_seconds:.1f} against {their_seconds:.1f}: {their_seconds / our_seconds:.1f}x")
    print(f"peak memory: {our_memory:.0f} MB against {their_memory:.0f}", flush=True)
    converted = args.out / "converted"
    seconds, memory = measure(["-m", "hf_pretrain_cli", "convert", str(theirs), "--out", str(converted)])
    print(f"converting {theirs.stat().st_size / 2**20:.0f} MB: {seconds:.1f} s and {memory:.0f} MB")

    import fasttext

    import hf_pretrain

    peer = fasttext.load_model(str(theirs))
    vectors = hf_pretrain.WordVectors.from_pretrained(converted)
    words = [*peer.words, *UNKNOWN_WORDS]
    differences = [abs(vectors[word].numpy() - peer[word]).max() for word in words if peer[word].any()]
    print(f"largest difference from fastText's {len(differences):,} vectors: {max(differences):.1g}")
    for name, (file, key) in BENCHMARKS.items():
        scores = [hf_pretrain.evaluate(model, args.word_eval / file)[key] for model in (ours, converted)]
        print(f"{name}: {scores[0]:.3f} against {scores[1]:.3f}", flush=True)


def misspelt(text: str, rng: random.Random) -> str:
    """Return the text with one letter left out of half of its longer words."""
    words = text.split()
    for index, word in enumerate(words):
        if len(word) >= SHORTEST_MISSPELT and rng.random() < TYPO_RATE:
            place = rng.randrange(len(word))
            words[index] = word[:place] + word[place + 1 :]
    return " ".join(words)


def typos(args: argparse.Namespace) -> None:
    """Search all the texts for each of some misspelt ones, by the cosine of their centred mean vectors."""
    import numpy as np
    from sklearn.preprocessing import normalize

    import hf_pretrain
    from hf_pretrain.data.examples import read_texts
    from hf_pretrain.data.records import Columns

    texts = list(dict.fromkeys(read_texts(args.text, Columns())))
    rng = random.Random(0)
    sought = rng.sample(range(len(texts)), QUERIES)
    queries = [misspelt(texts[index], rng) for index in sought]
    for subwords in (False, True):
        model = hf_pretrain.pretrain("word2vec", texts, args.out / str(subwords), set={"subwords": subwords})
        vectors = np.load(hf_pretrain.embed(model, texts=queries + texts, out=args.out / "vectors.npy"))
        vectors = normalize(vectors)  # An unknown word's zeros shorten a mean, which must not count against it.
        vectors = normalize(vectors - vectors[QUERIES:].mean(0))
        found = (vectors[:QUERIES] @ vectors[QUERIES:].T).argmax(1)
        print(f"subwords={subwords}: {np.mean(found == sought):.1%} of {QUERIES:,} found among {len(texts):,} texts")


PARTS = {"fasttext": beside_fasttext, "typos": typos, "peer": peer_job}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--text", nargs="+", required=True, help="for `fasttext`, gzipped JSON Lines")
    parser.add_argument("--word-eval", type=Path)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", type=Path, help="by default a temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.out = args.out or Path(folder)
        PARTS[args.part](args)


if __name__ == "__main__":
    main()
