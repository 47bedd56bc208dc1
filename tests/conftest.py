import os
from functools import cache

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
import transformers
from hypothesis import settings
from toy import reviews, tagged_sentences

import hf_pretrain
from hf_pretrain.models.table import METHODS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=METHODS.values(), ids=list(METHODS))
def method(request):
    """Every row of the method table: a new method inherits each test that asks for this."""
    return request.param


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """saved(method) is a tiny pre-trained model's folder, and saved(method, task) one trained from it."""
    root = tmp_path_factory.mktemp("models")

    @cache
    def folder(name, task):
        if task is None:
            return hf_pretrain.pretrain(name, [row["text"] for row in reviews(400)], root / name, size="tiny")
        data = tagged_sentences(200) if task == "tagging" else reviews(200)
        out = root / f"{name}-{task}"
        return hf_pretrain.train(folder(name, None), data, out, task=task, size="tiny", set={"num_train_epochs": 10})

    return lambda name, task=None: folder(name, task)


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
