"""Made-up data that a tiny model can learn, and helpers that several test files share."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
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


def tagged_sentences(count, seed=0):
    sentences = [row["text"].split() for row in reviews(count, seed)]
    return [{"tokens": words, "tags": ["B-THING", "I-THING", *["O"] * (len(words) - 2)]} for words in sentences]


def randomize(model, scale=0.5, seed=0):
    """Weights large enough for every input to matter."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * scale)
    return model.eval()


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def python(*arguments, cwd=None, **environment):
    """Standard output of a fresh interpreter, which must succeed."""
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=environment, timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public data set ../shared/data/{name}")
    return path


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
