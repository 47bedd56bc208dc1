"""Learnt words in scripts without spaces: how many are right beside jieba's, and what they do to a classifier.

pip install jieba
python benchmarks/unspaced.py words --text TEXT... --gold ud_chinese_gsdsimp/test.conllu.gz
python benchmarks/unspaced.py classifier --train waimai_10k.csv.gz --labels 300
"""

import argparse
import tempfile
from itertools import accumulate, pairwise
from statistics import fmean

from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain.data.examples import read_inputs
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.data.records import Columns
from hf_pretrain.tasks.classification import Classification


def spans(words: list[str]) -> set[tuple[int, int]]:
    return set(pairwise([0, *accumulate(map(len, words))]))


def words(args: argparse.Namespace, folder: str) -> None:
    """A word is recovered if both its ends are. Segmented files lose their spaces first."""
    import jieba

    def sentences(source: str) -> list[list[str]]:
        return [row.get("tokens") or [row["text"]] for row in read_inputs(source, Columns(), True)]

    raw = ["".join(sentence) for source in args.text for sentence in sentences(source)]
    gold = [["".join(word.split()) for word in sentence] for sentence in sentences(args.gold)]
    tokenizer = AutoTokenizer.from_pretrained(hf_pretrain.pretrain("word2vec", raw, folder, set={"max_steps": 0}))
    print(f"{sum(map(len, raw)):,} characters of raw text; {sum(map(len, gold)):,} gold words")
    splitters = {
        "characters": tokenizer.for_task("tagging").word_splitter(),
        "learnt": tokenizer.word_splitter(),
        "jieba": jieba.lcut,
    }
    for name, split in splitters.items():
        found = [spans(split("".join(sentence))) for sentence in gold]
        right = [one & spans(sentence) for one, sentence in zip(found, gold, strict=True)]
        long = [sum(end - start > 1 for one in side for start, end in one) for side in (right, map(spans, gold))]
        recall, precision = (sum(map(len, right)) / sum(map(len, side)) for side in (gold, found))
        print(f"{name}: recall {recall:.1%}, precision {precision:.1%}; of the longer words {long[0] / long[1]:.1%}")


def classifier(args: argparse.Namespace, folder: str) -> None:
    """Without --test, on 2,000 rows that are set aside."""
    pool = Classification().load(args.train, Columns(), "train")
    test, pool = (args.test, pool) if args.test else split_sample(pool, 2000, 0)
    for name, settings in (("characters", {"split_chinese": True}), ("learnt words", {})):
        vectors = hf_pretrain.pretrain("word2vec", pool, f"{folder}/{name}", set=settings)
        for labels in args.labels:
            models = (
                hf_pretrain.train(vectors, pool, f"{folder}/model", labels=labels, seed=seed, overwrite=True)
                for seed in range(args.seeds)
            )
            scores = [hf_pretrain.evaluate(model, test)["accuracy"] for model in models]
            print(
                f"{name}, {labels} labels: {fmean(scores):.1%} ({', '.join(f'{score:.1%}' for score in scores)})",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("words"), commands.add_parser("classifier")
    first.add_argument("--text", nargs="+", required=True)
    first.add_argument("--gold", required=True)
    first.set_defaults(function=words)
    second.add_argument("--train", required=True)
    second.add_argument("--test")
    second.add_argument("--labels", type=int, nargs="+", default=[300])
    second.add_argument("--seeds", type=int, default=5)
    second.set_defaults(function=classifier)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.function(args, folder)


if __name__ == "__main__":
    main()
