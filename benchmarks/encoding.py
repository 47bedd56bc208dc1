"""Encoding texts with `auto`'s default encoder: beside sentence-transformers, and in two processes.

    OMP_NUM_THREADS=1 python benchmarks/encoding.py peer --texts clinc150/test.jsonl.gz ag_news/test.jsonl.gz
    python benchmarks/encoding.py processes --texts ag_news/train.jsonl.gz --count 5600

`peer` times what `auto` runs, and the same in float32, from strings to embeddings and without the cache. `processes`
times the whole `embed` command, with one thread in each process.
"""

import argparse
import json
import os
import random
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from serving import best_seconds
from word2vec import measure

from hf_pretrain.auto.embedding import Embedder
from hf_pretrain.auto.encoder import cpu_has_bf16
from hf_pretrain.auto.policy import POLICY
from hf_pretrain.cli.main import keep_freed_memory
from hf_pretrain.data.examples import read_texts
from hf_pretrain.data.records import Columns
from hf_pretrain.models.pretrained.building_sentence import sentence_classifier
from hf_pretrain.tasks.classification import Classification

LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def sample(source: str, count: int) -> list[str]:
    texts = list(dict.fromkeys(read_texts(source, Columns())))
    return random.Random(0).sample(texts, min(count, len(texts)))


def beside_peer(args: argparse.Namespace) -> None:
    from sentence_transformers import SentenceTransformer

    keep_freed_memory()
    peer = SentenceTransformer(args.encoder, device="cpu")
    embedders = {}
    trained = sentence_classifier(args.encoder, Classification(["a", "b"]), reads_pairs=False)
    for name, is_auto in (("auto", True), ("float32", False)):
        precision = partial(torch.autocast, "cpu", torch.bfloat16, is_auto and cpu_has_bf16())
        embedders[name] = Embedder(trained, precision, allows_int8=is_auto)
    tokenizer = trained.tokenizer
    # The peer gets any prefix that we put before a text.
    prefix = tokenizer.decode(tokenizer("").input_ids, skip_special_tokens=True)

    for source in args.texts:
        texts = sample(source, args.count)
        examples = [{"text": text} for text in texts]
        results = {}

        def ours(name: str, examples=examples, results=results) -> None:
            results[name] = torch.stack(embedders[name].embed(examples, name))

        def theirs(texts=texts, results=results) -> None:
            results["peer"] = peer.encode(texts, prompt=prefix and f"{prefix} ", convert_to_tensor=True)

        their_seconds, *seconds = best_seconds(theirs, *(partial(ours, name) for name in embedders), rounds=args.rounds)
        print(f"{Path(source).parent.name}: the peer encodes {len(texts) / their_seconds:.0f} texts a second")
        for name, our_seconds in zip(embedders, seconds, strict=True):
            cosine = torch.cosine_similarity(results[name], results["peer"]).min()
            print(f"  {name}: {their_seconds / our_seconds:.2f}x, with cosines from {cosine:.5f}", flush=True)


def in_two_processes(args: argparse.Namespace) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [json.dumps({"text": text}) for text in sample(args.texts[0], args.count)]
        (folder / "texts.jsonl").write_text("\n".join(rows))
        seconds = []
        for launcher in ([], ["-m", "torch.distributed.run", "--nproc-per-node=2", *LOOPBACK]):
            files = ["--data", f"{folder}/texts.jsonl", "--out", f"{folder}/{len(seconds)}.npy"]
            seconds.append(measure([*launcher, "-m", "hf_pretrain_cli", "embed", args.encoder, *files])[0])
        difference = np.abs(np.load(folder / "0.npy") - np.load(folder / "1.npy")).max()
    print(f"{len(rows):,} texts: {seconds[0]:.1f} s in one process and {seconds[1]:.1f} in two")
    print(f"{seconds[0] / seconds[1]:.2f}x, and the files differ by {difference:.1g}")


PARTS = {"peer": beside_peer, "processes": in_two_processes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--texts", nargs="+", required=True)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--encoder", default=POLICY.texts.encoders.english)
    args = parser.parse_args()
    os.environ["HF_PRETRAIN_CACHE"] = "none"
    PARTS[args.part](args)


if __name__ == "__main__":
    main()
