"""Sharing, through the real clients in fresh processes, against a hub on loopback."""

import json
import re
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from local_hub import local_hub
from toy import json_lines, python, reviews
from transformers import AutoModel, AutoTokenizer

from hf_pretrain.models.registry import METHODS

pytestmark = pytest.mark.xdist_group("hub")
TEXT = "The Film was GREAT , we adored it"
# Importing a module that is None here fails, as if it were not installed.
WITHOUT_THE_PACKAGE = "import sys; sys.modules['hf_pretrain'] = None\n"

PUSH = """
import json, sys, hf_pretrain, transformers as hf
folders = json.loads(sys.argv[1])
for name, folder in folders.items():
    hf_pretrain.push(folder, f"tester/{name}")

model, tokenizer = (cls.from_pretrained(folders["ulmfit"]) for cls in (hf.AutoModelForCausalLM, hf.AutoTokenizer))
model.push_to_hub("tester/by-method")
tokenizer.push_to_hub("tester/by-method")

def arguments(name):
    return hf.TrainingArguments(name, max_steps=2, save_steps=1, push_to_hub=True, hub_model_id=f"tester/{name}")

model = hf.AutoModelForSequenceClassification.from_pretrained("tester/ulmfit")
rows = [tokenizer(text) | {"labels": label} for label, text in enumerate(["dull", "a great film"])]
trainer = hf.Trainer(model, arguments("by-trainer"), train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()

model, tokenizer = (cls.from_pretrained("tester/word2vec") for cls in (hf.AutoModelForPreTraining, hf.AutoTokenizer))
corpus = hf_pretrain.Corpus.from_texts(["the film was great"] * 9, tokenizer)
trainer = hf_pretrain.Word2VecTrainer(model, arguments("by-word2vec-trainer"), corpus, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()

hf_pretrain.train("tester/word2vec", "tester/reviews", "by-command", size="tiny", push_to_hub="tester/by-command")
hf_pretrain.pretrain("word2vec", "tester/reviews@train", "streamed", size="tiny")
results = hf_pretrain.evaluate("tester/by-command", "tester/reviews")
results["converted"] = hf_pretrain.evaluate("tester/by-command", "tester/reviews@refs/convert/parquet")["examples"]
results["split"] = hf_pretrain.evaluate("tester/by-command", "tester/reviews@train@refs/convert/parquet")["examples"]

def pretrain(name, **settings):
    hf_pretrain.pretrain("word2vec", ["a film"] * 9, name, size="tiny", push_to_hub=f"tester/{name}", set=settings)

pretrain("secret", hub_private_repo=True, hub_token="hf_other", hub_revision="draft")
hf_pretrain.push(folders["word2vec"], "tester/replaced")
for name, refused in {
    "setting": lambda: pretrain("public", hub_private_repo=True),
    "flag": lambda: hf_pretrain.push(folders["gpt"], "tester/public", private=True),
    "token": lambda: hf_pretrain.push(folders["gpt"], "tester/forbidden", token="hf_read_only"),
}.items():
    try:
        refused()
    except hf_pretrain.InputError as error:
        results[name] = str(error)
print(json.dumps(results))
"""

LOAD = """
import json, transformers as hf
results = {}
for name in json.loads(sys.argv[1]):
    results[name] = []
    for location in (name, "again"):
        tokenizer = hf.AutoTokenizer.from_pretrained(location, trust_remote_code=True)
        model = hf.AutoModel.from_pretrained(location, trust_remote_code=True)
        results[name].append(model(**tokenizer(sys.argv[2], return_tensors="pt"))[0].tolist())
        if location == name:
            model.save_pretrained("again")
            tokenizer.save_pretrained("again")
for usage in json.loads(sys.argv[3]):
    exec(usage)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def pushed(saved, tmp_path_factory):
    work = tmp_path_factory.mktemp("hub")
    folders = {
        f"{name}-{task}" if task else name: saved(name, task)
        for name in METHODS
        for task in (None, *METHODS[name].tasks)
        # The others' classes and cards are the same as those of a task or a method that is here.
        if not task
        or name == "word2vec"
        or (task not in ("multi-label", "regression") and name not in ("sa-lstm", "glove"))
    }
    folders["word2vec"] = shutil.copytree(folders["word2vec"], work / "with-private-files")
    for name in ("secrets.csv", "my_script.py", "gensim.model", "vocab.txt", "model_old.safetensors"):
        (folders["word2vec"] / name).write_text("private")
    with local_hub() as hub:
        hub.repos["tester/reviews"] = {
            f"{split}.jsonl": "\n".join(map(json.dumps, reviews(count))).encode()
            for split, count in (("train", 40), ("test", 14))
        }
        hub.repos["tester/reviews@refs/convert/parquet"] = {
            f"{split}.jsonl": json_lines(reviews(count)).encode() for split, count in (("train", 9), ("test", 5))
        }
        hub.repos["tester/public"], hub.work = {}, work
        hub.repos["tester/replaced"] = {file.name: file.read_bytes() for file in folders["gpt"].iterdir()}
        hub.repos["tester/replaced"] |= dict.fromkeys(("pytorch_model.bin", "LICENSE", "demo.py"), b"")

        def run(code, *arguments):
            environment = {
                "HF_ENDPOINT": hub.url,
                "HF_TOKEN": "hf_test",
                "HF_HOME": str(work / "home"),
                "HF_HUB_DISABLE_XET": "1",
            }
            environment |= {"HF_HUB_OFFLINE": None, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
            # Anything aimed at another host would arrive here instead, and be refused.
            environment |= {
                "https_proxy": hub.url,
                "HTTPS_PROXY": hub.url,
                "no_proxy": "127.0.0.1",
                "NO_PROXY": "127.0.0.1",
            }
            return json.loads(python("-c", code, *arguments, cwd=work, **environment).splitlines()[-1])

        hub.scores = run(PUSH, json.dumps(folders, default=str))
        hub.run = run
        hub.folders = {f"tester/{name}": folder for name, folder in folders.items()} | {
            "tester/by-method": folders["ulmfit"]
        }
        hub.folders |= {f"tester/{name}": work / name for name in ("by-trainer", "by-word2vec-trainer", "by-command")}
        hub.folders["by-trainer/checkpoint-1"] = work / "by-trainer" / "checkpoint-1"
        yield hub


def test_every_route_loads_and_saves_again_without_the_package(pushed):
    cards = [
        files["README.md"].decode()
        for name, files in pushed.repos.items()
        if "trainer" not in name and "replaced" not in name and "README.md" in files
    ]
    usages = [re.search(r"```python\n(.*?)```", card, re.DOTALL)[1] for card in cards]
    assert all('model_id = "tester/' in usage for usage in usages)
    results = pushed.run(WITHOUT_THE_PACKAGE + LOAD, json.dumps(list(pushed.folders)), TEXT, json.dumps(usages))
    for name, folder in pushed.folders.items():
        expected = AutoModel.from_pretrained(folder)(
            **AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
        )[0]
        torch.testing.assert_close(torch.tensor(results[name]), torch.stack([expected] * 2))


def test_a_push_in_mid_run_carries_the_code(pushed):
    first = next(files for repo, files in pushed.commits if repo == "tester/by-trainer")
    assert {"modeling_ulmfit.py", "layers_ulmfit.py", "tokenization_ulmfit.py", "model.safetensors"} <= first


def test_only_the_model_goes_up(pushed, saved):
    assert set(pushed.repos["tester/word2vec"]) == {file.name for file in saved("word2vec").iterdir()}


def test_hub_data_sets_and_card_metadata(pushed):
    assert pushed.scores["examples"] == 14
    data = ModelCard(pushed.repos["tester/by-command"]["README.md"].decode()).data
    assert (data.library_name, data.pipeline_tag, data.base_model) == (
        "transformers",
        "text-classification",
        "tester/word2vec",
    )
    assert (pushed.scores["converted"], pushed.scores["split"]) == (5, 9)
    assert "| pre-training |" in pushed.repos["tester/by-command"]["README.md"].decode()


def test_privacy_token_and_revision_are_as_set_and_the_token_is_not_saved(pushed):
    assert pushed.private == {"tester/secret"} and "hf_other" in pushed.tokens
    assert not pushed.repos["tester/secret"] and "model.safetensors" in pushed.repos["tester/secret@draft"]
    assert not any(b"hf_other" in content for content in pushed.repos["tester/secret@draft"].values())


def test_nothing_private_goes_to_a_public_repository(pushed):
    assert all("is public, so nothing was sent" in pushed.scores[name] for name in ("setting", "flag"))
    assert not pushed.repos["tester/public"] and not (pushed.work / "public").exists()


def test_an_error_keeps_its_cause(pushed):
    assert "403: You don't have the rights to create a model here" in pushed.scores["token"]


def test_a_push_replaces_the_previous_model_and_nothing_else(pushed):
    assert set(pushed.repos["tester/replaced"]) == {*pushed.repos["tester/word2vec"], "LICENSE", "demo.py"}
