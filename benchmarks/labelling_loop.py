"""From the names of the classes, through rounds of `review`, with the gold labels playing the person.

    OMP_NUM_THREADS=1 python benchmarks/labelling_loop.py --data DATA --out runs/loop --picture docs/labelling_loop.svg

The parts are `names` (no label, on the set as it is and on a skewed sample), `skewed` (that sample after one round),
`loop` (chosen labels beside random ones, with each round's estimate and threshold), `rounds` (the chosen labels alone,
with other seeds, for more estimates), and `wrong` (a tenth of the labels made wrong). The encoder stays frozen.
Each result is written to OUT as it comes. To tune anything, pass `--split validation`.
"""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from few_label_sets import DATASETS, draw

import hf_pretrain
from hf_pretrain._text import table
from hf_pretrain.auto.saved_classifiers import embeddings_and_logits
from hf_pretrain.data.examples import Example, random_sample
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.routing import Routing
from hf_pretrain.training.request import Trained

ROUNDS = 5
FURTHER_ROWS = 1000
TARGET_PRECISION = 0.9
SKEW = 10  # The commonest class has this many times the texts of the rarest.
WRONG_SHARE = 0.1
SUSPECT_SHARE = 0.2
OTHER_SEEDS = 100
FULL_NAMES = {"neg": "negative", "pos": "positive"}


class Sizes(NamedTuple):
    """These are the rows of a sheet, and the labels that the last round ends with."""

    rows: int
    labels: int


SETS = {
    "clinc150": Sizes(5000, 375),
    "hwu64": Sizes(5000, 160),
    "ag_news": Sizes(2000, 100),
    "rotten_tomatoes": Sizes(2500, 100),
    "trec": Sizes(3000, 100),
}


class Sheet(NamedTuple):
    """This is a user's sheet with all its true labels, and texts to score on, with a weight for each class.

    An estimate is of texts like the sheet's. Some test sets are not, so it is judged on further rows of the source.
    """

    rows: list[Example]
    further: list[Example]
    test: list[Example]
    classes: list[str]
    weights: dict[str, float]

    def with_labels(self, labelled: list[Example]) -> list[Example]:
        texts = {row["text"] for row in labelled}
        return labelled + [{"text": row["text"], "label": None} for row in self.rows if row["text"] not in texts]


def sheet_of(name: str, args: argparse.Namespace) -> Sheet:
    dataset = DATASETS[name]._replace(labels=None, published_sample=None)
    sample = draw(dataset, args.data, args.split, 0, args.most_scored)
    size = SETS[name].rows
    drawn = random_sample(sample.labelled, size + FURTHER_ROWS, 0)
    parts = (drawn[:size], drawn[size:], sample.test)
    rows, further, test = (
        [row | {"label": FULL_NAMES.get(row["label"], row["label"])} for row in part] for part in parts
    )
    classes = sorted({row["label"] for row in rows})
    return Sheet(rows, further, test, classes, dict.fromkeys(classes, 1.0))


def skewed(sheet: Sheet, seed: int) -> Sheet:
    """Return the sheet with its classes thinned out, in a random order, from not at all to one row in `SKEW`."""
    rng = random.Random(seed)
    order = rng.sample(sheet.classes, len(sheet.classes))
    weights = {label: SKEW ** -(rank / (len(order) - 1)) for rank, label in enumerate(order)}
    return sheet._replace(rows=[row for row in sheet.rows if rng.random() < weights[row["label"]]], weights=weights)


def train_and_score(sheet: Sheet, rows: list[Example], out: Path, seed: int) -> dict[str, Any]:
    """Train on `rows`, and return the test accuracy beside what `auto` said of it."""
    options = {"classes": sheet.classes, "target_precision": TARGET_PRECISION, "seed": seed}
    hf_pretrain.train("auto", rows, out, device="cpu", overwrite=True, **options)
    trained = Trained(*load_model(out, "cpu"))
    task = Classification.of(trained.model.config)

    def logits_and_hits(examples: list[Example]) -> tuple[np.ndarray, np.ndarray]:
        _, logits = embeddings_and_logits(out, trained, task, examples)  # Unlike `predict`, this has the cache.
        return logits, logits.argmax(1) == [task.ids[row["label"]] for row in examples]

    _, test_hits = logits_and_hits(sheet.test)
    logits, is_correct = logits_and_hits(sheet.further)
    routing = Routing.of(trained.model.config)
    probabilities = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    is_routed = (probabilities >= routing.threshold) & ~routing.is_out_of_scope(logits)
    log = json.loads((out / "training_log.json").read_text())
    return {
        "labels": log["labels_so_far"],
        "accuracy": np.average(test_hits, weights=[sheet.weights[row["label"]] for row in sheet.test]),
        "further": is_correct.mean(),
        "estimate": log["auto"]["estimate"],
        "promise": log["target_precision"],
        "precision": is_correct[is_routed].mean() if is_routed.any() else None,
        "coverage": is_routed.mean(),
    }


def names(name: str, sheet: Sheet, out: Path, seed: int) -> dict[str, Any]:
    sheets = {"as it is": sheet, "skewed": skewed(sheet, seed)}
    return {kind: train_and_score(one, one.with_labels([]), out, seed)["accuracy"] for kind, one in sheets.items()}


def reviewed_rounds(name: str, sheet: Sheet, out: Path, seed: int, count: int = ROUNDS) -> list[dict[str, Any]]:
    """Return the scores from the names alone, and after each round."""
    truths = {row["text"]: row["label"] for row in sheet.rows}
    rows = sheet.with_labels([])
    chosen = [train_and_score(sheet, rows, out, seed)]
    for _ in range(count):
        picks = hf_pretrain.review(out, rows, count=SETS[name].labels // ROUNDS, seed=seed, device="cpu")
        rows += [pick | {"label": truths[pick["text"]]} for pick in picks]
        chosen.append(train_and_score(sheet, rows, out, seed))
    return chosen


def skewed_round(name: str, sheet: Sheet, out: Path, seed: int) -> dict[str, Any]:
    return reviewed_rounds(name, skewed(sheet, seed), out, seed, count=1)[-1]


def rounds(name: str, sheet: Sheet, out: Path, seed: int) -> dict[str, Any]:
    return {"chosen": reviewed_rounds(name, sheet, out, seed + OTHER_SEEDS)}


def loop(name: str, sheet: Sheet, out: Path, seed: int) -> dict[str, Any]:
    chosen = reviewed_rounds(name, sheet, out, seed)

    # Random labels are given as `review`'s own random rows, so that only the choice of the rows differs.
    at_random = []
    for share in (0.4, 1, 2):
        picks = random_sample(sheet.rows, round(share * chosen[-1]["labels"]), seed + 1)
        reviewed = [pick | {"suggestion": None, "reason": "random, for the estimate"} for pick in picks]
        at_random.append(train_and_score(sheet, sheet.with_labels([]) + reviewed, out, seed))
    return {"chosen": chosen, "random": at_random}


def wrong(name: str, sheet: Sheet, out: Path, seed: int) -> dict[str, Any]:
    rng = random.Random(seed)
    rows = random_sample(sheet.rows, 2 * SETS[name].labels, seed + 1)
    spoilt = {row["text"] for row in rng.sample(rows, round(WRONG_SHARE * len(rows)))}
    for index, row in enumerate(rows):
        if row["text"] in spoilt:
            rows[index] = row | {"label": rng.choice([label for label in sheet.classes if label != row["label"]])}
    hf_pretrain.train("auto", rows, out, set={"max_steps": 0}, seed=seed, device="cpu", overwrite=True)
    picks = hf_pretrain.review(out, rows, count=round(SUSPECT_SHARE * len(rows)), device="cpu")
    return {"found": len(spoilt & {pick["text"] for pick in picks}) / len(spoilt)}


PARTS: dict[str, Callable[[str, Sheet, Path, int], dict[str, Any]]] = {
    "names": names,
    "skewed": skewed_round,
    "loop": loop,
    "rounds": rounds,
    "wrong": wrong,
}


def saved(args: argparse.Namespace, name: str, part: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(args.out.glob(f"{name}-{args.split}-{part}-*.json"))]


def percent(values: list[float]) -> str:
    return f"{100 * fmean(values):.1f}" if values else ""


def accuracy_table(args: argparse.Namespace) -> str:
    of_loop = ["samples", "labels", "chosen", "as many random", "twice as many"]
    rows = [["", "names", "skewed", "after a round", *of_loop, "wrong found"]]
    for name in SETS:
        by_name = saved(args, name, "names")
        loops = saved(args, name, "loop")
        cells = [percent([one[kind] for one in by_name]) for kind in ("as it is", "skewed")]
        cells.append(percent([one["accuracy"] for one in saved(args, name, "skewed")]))
        cells += [str(len(loops)), f"{fmean(one['chosen'][-1]['labels'] for one in loops):.0f}" if loops else ""]
        for arm, index in (("chosen", -1), ("random", -2), ("random", -1)):
            cells.append(percent([one[arm][index]["accuracy"] for one in loops]))
        rows.append([name, *cells, percent([one["found"] for one in saved(args, name, "wrong")])])
    return table(rows)


def honesty(args: argparse.Namespace) -> str:
    """Return how often the chosen rounds' intervals and promises held."""
    loops = [one for name in SETS for part in ("loop", "rounds") for one in saved(args, name, part)]
    steps = [step for one in loops for step in one["chosen"]]
    estimated = [step for step in steps if step["estimate"]]
    inside = sum(step["estimate"]["low"] <= step["further"] <= step["estimate"]["high"] for step in estimated)
    promised = [step for step in steps if step["promise"]["promised"]]
    kept = sum(step["precision"] >= TARGET_PRECISION for step in promised)
    errors = [abs(step["coverage"] - step["promise"]["coverage"]) for step in promised]
    return (
        f"The accuracy lay in {inside} of {len(estimated)} intervals. {kept} of {len(promised)} promises of a "
        f"precision of {TARGET_PRECISION} held, and their share of routed texts was off by {percent(errors)} points."
    )


def draw_picture(args: argparse.Namespace) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.3 * len(SETS), 2.7), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(SETS)), SETS, strict=True):
        loops = saved(args, name, "loop")
        for arm, style in (("chosen", "o-"), ("random", "s--")):
            steps = [one[arm] if arm == "chosen" else [one["chosen"][0], *one[arm]] for one in loops]
            labels, accuracy = np.mean([[[step["labels"], step["accuracy"]] for step in run] for run in steps], 0).T
            axes.plot(labels, 100 * accuracy, style, markersize=4, label=f"{arm} labels")
        axes.set(title=name, xlabel="labels")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("test accuracy (%)")
    figure.axes[0].legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "loop"}):
        figure.savefig(args.picture, metadata={"Date": None, "Creator": None} if args.picture.suffix == ".svg" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the samples and of training")
    parser.add_argument("--most-scored", type=int, default=2000, help="a larger test set is sampled")
    parser.add_argument("--picture", type=Path, help="draw accuracy against labels in this file")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.datasets:
        sheet = sheet_of(name, args)
        for seed in args.seeds:
            for part in args.parts:
                path = args.out / f"{name}-{args.split}-{part}-{seed}.json"
                if not path.exists():
                    path.write_text(json.dumps(PARTS[part](name, sheet, args.out / f"model-{name}", seed)))
    print(accuracy_table(args))
    print(honesty(args))
    if args.picture:
        draw_picture(args)


if __name__ == "__main__":
    main()
