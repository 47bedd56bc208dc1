import os
import shutil
import sys
import tempfile

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_PRETRAIN_CACHE"] = "none"  # The tests of the cache give it a folder.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Test files that run themselves as scripts import the helpers in this folder.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), os.path.dirname(__file__)]))

import overheads  # noqa: F401
import pytest
import torch
import transformers
from filelock import FileLock
from hypothesis import settings
from slowness import is_slow
from tickets import save_encoder
from toy import TOY_TASKS, reviews, save_original_gpt, split_rows

import hf_pretrain
from hf_pretrain.models.registry import METHODS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

MEMORY_FOLDER = "/dev/shm"
ROOM_NEEDED = 4 << 30  # Bytes. The whole suite writes about a quarter of this.


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make check`; see tests/slowness.py")
    # Runs write and delete many small files. To look at them afterwards, pass `--basetemp`.
    if config.option.basetemp is None and memory_can_hold_the_files():
        config.option.basetemp = tempfile.mkdtemp(prefix="pytest-", dir=MEMORY_FOLDER)
        config.add_cleanup(lambda: shutil.rmtree(config.option.basetemp, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(is_slow, items):
        item.add_marker("slow")


def memory_can_hold_the_files():
    if sys.platform != "linux" or not os.access(MEMORY_FOLDER, os.W_OK):
        return False
    # One test installs libraries there.
    can_execute = not os.statvfs(MEMORY_FOLDER).f_flag & os.ST_NOEXEC
    return can_execute and shutil.disk_usage(MEMORY_FOLDER).free > ROOM_NEEDED


@pytest.fixture(params=METHODS.values(), ids=list(METHODS))
def method(request):
    """Every method: a new one inherits each test that asks for this."""
    return request.param


@pytest.fixture
def pretrainable(method):
    if method.pretraining is None:
        pytest.skip("the method has no pre-training stage")


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """saved(method) is a tiny pre-trained model's folder, and saved(method, task) one trained from it.

    For a method with no pre-training, the first is a tagger that also learnt from raw text.
    """
    # Parallel workers share them.
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "models"
    root.mkdir(exist_ok=True)

    def folder(name, task=None):
        task = task or (None if METHODS[name].pretraining else "tagging")
        out = root / f"{name}-{task}" if task else root / name
        with FileLock(f"{out}.lock"):
            return out if (out / "config.json").exists() else make(name, task, out)

    def make(name, task, out):
        raw = [row["text"] for row in reviews(400)]
        if task is None:
            return hf_pretrain.pretrain(name, raw, out, size="tiny")
        argument, rows = TOY_TASKS[task][0], split_rows(task)[0]
        start, unlabeled = (folder(name, None), None) if METHODS[name].pretraining else (name, raw)
        settings = {"num_train_epochs": 25 if task in ("tagging", "translation", "multi-label") else 10}
        return hf_pretrain.train(start, rows, out, task=argument, unlabeled=unlabeled, size="tiny", set=settings)

    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Stands in for a model from the Hub."""
    folder = tmp_path_factory.mktemp("bert")
    words = sorted({word.lower() for row in reviews(50) for word in row["text"].split()})
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return save_original_gpt("gpt2", tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="session")
def ticket_encoder(tmp_path_factory):
    """Stands in for a sentence encoder, on the texts of tickets.py."""
    return save_encoder(tmp_path_factory.mktemp("tickets"))
