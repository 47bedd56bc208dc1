"""Made-up data that a tiny model can learn, and helpers that several test files share."""

import json
import os
import random
import string
import subprocess
import sys
import zlib
from pathlib import Path

import fork_server
import pytest
import torch
import transformers

from hf_pretrain.base.byte_pairs import byte_pair_backend
from hf_pretrain.data.records import Columns
from hf_pretrain.hub.loading import load_model
from hf_pretrain.tasks.lookup import TASKS

ROOT = Path(__file__).parent.parent
LOOPBACK = "lo" if sys.platform == "linux" else None
TIMEOUT_SECONDS = 600
OPINIONS = {
    "pos": (["great", "lovely", "fine"], ["enjoyed", "adored"]),
    "neg": (["awful", "dull", "poor"], ["hated", "regretted"]),
}
THINGS = ["film", "book", "play", "meal", "song"]


def reviews(count, seed=0):
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        label = ("pos", "neg")[index % 2]
        adjectives, verbs = OPINIONS[label]
        praise = " and ".join(rng.sample(adjectives, rng.randint(1, 3)))
        rows.append({"text": f"The {rng.choice(THINGS)} was {praise} , we {rng.choice(verbs)} it", "label": label})
    return rows


AWKWARD_TEXTS = [row["text"] for row in reviews(6, 9)]
AWKWARD_TEXTS += [
    "",
    " ",
    "?!",
    "dull",
    "Zoe\u0308 didn't like THE film's 好吃 song <unk> <pad>\u200b",
    "x\ud800",
    " ".join(AWKWARD_TEXTS * 3),
]


def topics(count, seed=0):
    """Each has its opinion as a label, and half of them `strong` too."""
    return [
        {"text": row["text"], "labels": [row["label"], *["strong"] * (row["text"].split()[-2] in ("adored", "hated"))]}
        for row in reviews(count, seed)
    ]


def ratings(count, seed=0):
    """Scores far from 0, and far apart: 2100, and 50 up or down for each adjective."""
    rows = reviews(count, seed)
    signs = ({"pos": 1, "neg": -1}[row["label"]] for row in rows)
    return [
        {"text": row["text"], "score": 2100 + 50 * sign * (1 + row["text"].count(" and "))}
        for row, sign in zip(rows, signs, strict=True)
    ]


def _tagged(words):
    tags = {"The": "B-THING"} | dict.fromkeys(THINGS, "I-THING")
    return {"tokens": words, "tags": [tags.get(word, "O") for word in words]}


def tagged_sentences(count, seed=0):
    """After the first, each starts at a random word, so that a word's position says nothing of its tag."""
    rng, sentences = random.Random(seed), [row["text"].split() for row in reviews(count, seed)]
    starts = [index and rng.choice([0, *range(2, len(words))]) for index, words in enumerate(sentences)]
    return [_tagged(words[start:] + words[:start]) for start, words in zip(starts, sentences, strict=True)]


def documents(count, seed=0, sentences=1):
    """Names that never recur, which only their case tells from other words; and codes, by their shape."""
    rng, rows = random.Random(seed), []

    def word():
        return "".join(rng.choices(string.ascii_lowercase, k=5))

    for _ in range(count):
        text, spans = "", []
        for _ in range(sentences):
            name = " ".join(word().title() for _ in range(rng.randint(1, 2)))
            parts = [(name, "NAME"), (f"x{rng.randrange(100, 999)}", "CODE"), (word(), None), (f"the {word()}", None)]
            for part, label in rng.sample(parts, 4):
                spans += [[len(text), len(text) + len(part), label]] * bool(label)
                text += part + rng.choice([" and ", " was ", ", "])
            text += "it. "
        rows.append({"text": text, "spans": spans})
    return rows


def pairs(count, seed=0):
    """Two opinions, alike or not."""
    first, second = (random.Random(seed + side).sample(reviews(count, seed), count) for side in (1, 2))
    return [
        {
            "text": " ".join(one["text"].split()[1:4:2]),
            "text_pair": " ".join(other["text"].split()[1:4:2]),
            "score": (one["label"] + other["label"]).count("pos"),
        }
        for one, other in zip(first, second, strict=True)
    ]


def questions(count, seed=0):
    rng = random.Random(seed)
    answers = [rng.randrange(2) for _ in range(count)]
    choices = ([rng.choice(OPINIONS[side][0]) for side in ("pos", "neg")] for _ in answers)
    return [
        {"question": f"we adored the {rng.choice(THINGS)}", "choices": both[:: -1 if answer else 1], "label": answer}
        for answer, both in zip(answers, choices, strict=True)
    ]


def parsed_sentences(count, seed=0):
    rows = [_tagged(row["text"].split()) for row in reviews(count, seed)]
    for row in rows:
        rest = len(row["tokens"]) - 4
        row["heads"] = [2, 3, 0, *[3] * rest, rest + 3]
        row["relations"] = ["det", "nsubj", "root", *["dep"] * rest, "obj"]
    return rows


def translations(count, seed=0):
    words = (row["text"].split() for row in reviews(count, seed))
    return [{"source": " ".join(one[:4]), "target": f"Es war das {one[1].upper()}!"} for one in words]


# For each task: the `task` argument, its data, and a measure from 0 to 1 or to 100.
TOY_TASKS = {
    "classification": ("classification", reviews, "f1"),
    "multi-label": ("multi-label", topics, "f1"),
    "regression": ("regression", ratings, "pearson"),
    "similarity": ("similarity", pairs, "pearson"),
    "multiple-choice": ("multiple-choice", questions, "accuracy"),
    "tagging": ("tagging", tagged_sentences, "f1"),
    "parsing": ("parsing", parsed_sentences, "las"),
    "translation": ("translation", translations, "bleu"),
    "multi-task": ("tagging,parsing", parsed_sentences, "las"),
}


def synonyms():
    """Labelled, raw and test rows. The test words are in no labelled row, but share their contexts in raw text."""
    rng = random.Random(0)
    # Spelling must give nothing away to the methods that read characters.
    words = {side: ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(16)] for side in ("pos", "neg")}

    def rows(count, numbers, length):
        sides = [("pos", "neg")[index % 2] for index in range(count)]
        return [
            {"text": " ".join(words[side][rng.choice(numbers)] for _ in range(length)), "label": side} for side in sides
        ]

    return rows(40, range(8), 4), [row["text"] for row in rows(600, range(16), 10)], rows(100, range(8, 16), 4)


def split_rows(task):
    """200 rows to train on, and others whose inputs occur in none of those."""

    def is_held_out(row):
        inputs = sorted(
            str(row[key]) for key in ("text", "text_pair", "tokens", "source", "question", "choices") if key in row
        )
        return zlib.crc32(str(inputs).encode()) % 5 == 0

    rows = TOY_TASKS[task][1](400)
    return [row for row in rows if not is_held_out(row)][:200], list(filter(is_held_out, rows))


def load(source, task="classification", **columns):
    return TASKS[task]().load(source, Columns(**columns), "train")


def json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def randomize(model, scale=0.5, seed=0):
    """Weights large enough for every input to matter."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * scale)
    return model.eval()


def shaken(folder, out):
    """Less sure of itself, so that its scores show any fault."""
    model, tokenizer = load_model(folder, "cpu")
    for part in (randomize(model, 0.3), tokenizer):
        part.save_pretrained(out)
    return out


def nearly(value, tolerance=1e-4):
    if isinstance(value, dict):
        return [(name, nearly(inner, tolerance)) for name, inner in value.items()]  # The order counts too.
    if isinstance(value, list):
        return [nearly(inner, tolerance) for inner in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) and tolerance else value


def save_original_gpt(model_type, folder):
    """A folder saved by transformers' own classes."""
    if model_type == "gpt2":
        model = json.loads(byte_pair_backend({"Ġthe": 9, "cat": 5}, 270, []).to_str())["model"]
        vocabulary = model["vocab"] | {"<|endoftext|>": len(model["vocab"])}
        tokenizer = transformers.GPT2Tokenizer(vocabulary, list(map(tuple, model["merges"])))
    else:
        pieces = ["<unk>", *"theca", *(f"{letter}</w>" for letter in "theca"), "th", "the</w>"]
        tokenizer = transformers.OpenAIGPTTokenizer(
            {piece: index for index, piece in enumerate(pieces)}, [("t", "h"), ("th", "e</w>")]
        )
    sizes = {"vocab_size": len(tokenizer) + 2, "n_embd": 12, "n_layer": 2, "n_head": 3, "n_positions": 64}
    config = transformers.AutoConfig.for_model(model_type, **sizes, bos_token_id=None, eos_token_id=None)
    for part in (randomize(transformers.AutoModelForCausalLM.from_config(config)), tokenizer):
        part.save_pretrained(folder)
    return folder


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def python(*arguments, cwd=None, **variables):
    """Return the standard output of another interpreter, which must succeed. A variable that is None is unset.

    The interpreter is a fork with torch already imported, unless `fork_server.can_run` finds that this could show.
    """
    arguments = list(map(str, arguments))
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    # A GPU's driver does not survive a fork.
    if fork_server.can_run(arguments, variables) and not torch.accelerator.is_available():
        done = fork_server.run(arguments, cwd, environment, TIMEOUT_SECONDS)
    else:
        options = {"cwd": cwd, "env": environment, "timeout": TIMEOUT_SECONDS}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def two_processes(*arguments):
    """Runs a script under `torchrun`, on loopback."""
    options = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return python("-m", "torch.distributed.run", *options, *arguments, GLOO_SOCKET_IFNAME=LOOPBACK)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public data set ../shared/data/{name}")
    return path
