"""GPT-1's published weights: the conversion, the paper's zero-shot sentiment test, and the defaults with few labels.

    python benchmarks/gpt_published.py --data DATA --out runs/gpt-published

`few-labels` sets the defaults beside the paper's head, which starts at random. To tune anything, pass
`--split validation`.
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch
import transformers
from few_label_sets import DATASETS, draw

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.data.examples import Example, batched
from hf_pretrain.data.records import Columns
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.classification import Classification

PUBLISHED = "openai-community/openai-gpt"
COMPARED_TEXTS = 100
BATCH_SIZE = 64
WORDS = {"neg": "negative</w>", "pos": "positive</w>"}
LABELS = 100
FEW_LABEL_SETS = ("rotten_tomatoes", "trec", "ag_news")
HEADS = {"defaults": {}, "paper": {"linear_probe": False}}


def sst2(args: argparse.Namespace) -> list[Example]:
    return Classification().load(args.data / f"sst2/{args.split}.jsonl.gz", Columns(), "test")


@torch.no_grad()
def conversion(converted: Path, args: argparse.Namespace) -> str:
    ours, our_tokenizer = load_model(converted, "cpu")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(PUBLISHED).eval()
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(PUBLISHED)
    texts = [row["text"] for row in sst2(args)]
    n_same = sum(our_tokenizer(text).input_ids == their_tokenizer(text).input_ids for text in texts)
    rows = [our_tokenizer(text, return_tensors="pt").input_ids for text in texts[:COMPARED_TEXTS]]
    difference = max(float((ours(ids).logits - theirs(ids).logits).abs().max()) for ids in rows)
    return f"{n_same:,} of {len(texts):,} texts have the same tokens. The logits differ by at most {difference:.1e}."


@torch.no_grad()
def zero_shot(converted: Path, args: argparse.Namespace) -> str:
    model, tokenizer = load_model(converted, args.device)
    word_ids = tokenizer.convert_tokens_to_ids(list(WORDS.values()))
    examples = sst2(args)
    leads = []
    for rows in batched(examples, BATCH_SIZE):
        prompts = [f"{row['text']} very" for row in rows]
        batch = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(model.device)
        negative, positive = model(**batch, logits_to_keep=1).logits[:, -1, word_ids].T
        leads += (positive - negative).tolist()
    accuracy = fmean((lead > 0) == (row["label"] == "pos") for lead, row in zip(leads, examples, strict=True))
    positive_share = fmean(lead > 0 for lead in leads)
    return f"Zero-shot accuracy on SST-2: {100 * accuracy:.1f}, with {positive_share:.0%} of the answers positive."


def few_labels(converted: Path, args: argparse.Namespace) -> str:
    rows = [[f"{LABELS} labels", *args.heads]]
    for name in args.datasets:
        scores: dict[str, list[float]] = {head: [] for head in args.heads}
        for seed in args.seeds:
            sample = draw(DATASETS[name]._replace(labels=LABELS), args.data, args.split, seed, args.most_scored)
            for head in args.heads:
                options = {"seed": seed, "set": HEADS[head], "device": args.device, "overwrite": True}
                model = hf_pretrain.train(converted, sample.labelled, args.out / "tuned", **options)
                scores[head].append(hf_pretrain.evaluate(model, sample.test, device=args.device)["accuracy"])
                print(f"{name}, seed {seed}, {head}: {100 * scores[head][-1]:.1f}", flush=True)
        rows.append([name, *(f"{100 * fmean(values):.1f}" for values in scores.values())])
    return table(rows)


PARTS = {"conversion": conversion, "zero-shot": zero_shot, "few-labels": few_labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=FEW_LABEL_SETS)
    parser.add_argument("--heads", nargs="+", choices=HEADS, default=list(HEADS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--most-scored", type=int, default=2000, help="a larger test set is sampled")
    parser.add_argument("--device")
    args = parser.parse_args()

    converted = hf_pretrain.convert(PUBLISHED, args.out / "converted", overwrite=True)
    for part in args.parts:
        print(PARTS[part](converted, args), flush=True)


if __name__ == "__main__":
    main()
