import json
import re
import shutil
import tomllib

import pytest
import transformers
from huggingface_hub import ModelCard
from toy import ROOT, reviews, tagged_sentences
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import hf_pretrain
from hf_pretrain.data.writing import write_results
from hf_pretrain.hub.cards import REQUIREMENTS

QUICK = {"size": "tiny", "set": {"max_steps": 2}}


def card(folder):
    return ModelCard.load(folder / "README.md")


@pytest.fixture
def sheet(tmp_path):
    write_results(reviews(60), tmp_path / "sheet.jsonl")
    return tmp_path / "sheet.jsonl"


def test_a_card_tells_where_the_model_came_from_and_no_file_names_a_folder(sheet, tmp_path):
    vectors = hf_pretrain.pretrain("word2vec", sheet, tmp_path / "vectors", **QUICK)
    model = hf_pretrain.train(vectors, sheet, tmp_path / "model", **QUICK)
    own = card(model)
    assert own.text.strip().startswith("# Word2vec for text classification")
    assert (own.data.language, own.data.eval_results, card(vectors).data.eval_results) == ("en", None, None)
    assert "| pre-training | sheet.jsonl |" in own.text and "(not held out) | accuracy" in own.text
    assert own.text.partition("## Settings")[2].count("\n| ") < 12
    assert not [file for file in model.iterdir() if str(tmp_path).encode() in file.read_bytes()]


def test_a_model_from_the_hubs_classes_names_no_folder(sheet, tiny_bert, tmp_path):
    rows = [{"tokens": ["The", "film"], "tags": ["O", "B-X"]}] * 4
    out = hf_pretrain.train(tiny_bert, rows, tmp_path / "m", task="tagging", set={"tagger_crf": True, "max_steps": 0})
    assert not [file.name for file in out.iterdir() if str(tiny_bert).encode() in file.read_bytes()]


def test_held_out_text_that_was_pre_trained_on_is_said_to_be(sheet, tmp_path):
    def scored_on(name, start="word2vec", **options):
        return (
            card(hf_pretrain.train(start, sheet, tmp_path / name, **QUICK, **options)).data.eval_results[0].dataset_name
        )

    other = [{"text": f"new text {number}", "label": "pos"} for number in range(5)]
    near_copies = r"; about \d+% of the labelled rows nearly repeat others, so this may be too high"  # One template.
    assert re.fullmatch(rf"20 held-out examples of sheet\.jsonl{near_copies}", scored_on("plain", labels=40))
    assert "the text of 20 was in pre-training" in scored_on("pool", labels=40, unlabeled=["a film"])
    assert "the text of 2 was in pre-training" in scored_on("raw", validation=other, unlabeled=other[:2])
    assert scored_on("apart", validation=other, unlabeled=["a film"]) == "data passed in Python"
    vectors = hf_pretrain.pretrain("word2vec", sheet, tmp_path / "vectors", **QUICK)
    assert "was trained on the text of sheet.jsonl" in scored_on("earlier", vectors, validation=0.2)


def test_training_data_given_as_validation_stays_out_of_the_index(sheet, tmp_path, caplog):
    assert (
        card(hf_pretrain.train("word2vec", sheet, tmp_path / "m", validation=sheet, **QUICK)).data.eval_results is None
    )
    assert "60 of the 60 validation examples are also training examples" in caplog.text


def test_the_language_is_that_of_the_text(tmp_path):
    out = hf_pretrain.pretrain("word2vec", ["这家店的饭菜很好吃，送餐也很快。"] * 99, tmp_path, **QUICK)
    assert card(out).data.language == "zh"


def test_the_versions_on_a_card_are_the_packages(saved):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for requirement in REQUIREMENTS:
        assert requirement in [one.partition(",")[0] for one in declared] and requirement in card(saved("gpt")).text


@pytest.mark.usefixtures("pretrainable")
def test_the_cards_fine_tuning_runs(method, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.findall(r"```python\n(.*?)```", card(saved(method.name)).text, re.DOTALL)[1]
    code = re.sub("(?m)^model_id = .*", "", code).replace(", trust_remote_code=True", "")
    exec(code, {"model_id": saved(method.name)})
    assert list(tmp_path.glob("classifier/checkpoint-*/model.safetensors"))


def textbook_accuracy(vectors, train, test, out):
    model = AutoModelForSequenceClassification.from_pretrained(vectors, num_labels=2, ignore_mismatched_sizes=True)
    tokenizer = AutoTokenizer.from_pretrained(vectors)
    names = sorted({row["label"] for row in train})
    train, test = (
        [tokenizer(row["text"]) | {"labels": names.index(row["label"])} for row in rows] for rows in (train, test)
    )
    trainer = Trainer(model, TrainingArguments(out, save_strategy="no"), None, train, None, tokenizer)
    trainer.train()
    return (trainer.predict(test).predictions.argmax(1) == [row["labels"] for row in test]).mean()


def test_word2vec_learns_with_trainers_default_arguments(saved, tmp_path):
    assert textbook_accuracy(saved("word2vec"), reviews(200), reviews(200, 1), tmp_path) > 0.95
    three = [row | {"label": str(index % 3)} for index, row in enumerate(reviews(30))]
    other = hf_pretrain.train(saved("word2vec"), three, tmp_path / "other", **QUICK)
    assert textbook_accuracy(other, reviews(200), reviews(200, 1), tmp_path) > 0.95


@pytest.mark.parametrize(("task", "rows"), [("classification", reviews(9)), ("tagging", tagged_sentences(9))])
def test_the_cards_example_takes_a_text_past_the_models_limit(task, rows, tiny_bert, tmp_path, capsys):
    out = hf_pretrain.train(tiny_bert, rows, tmp_path / "m", task=task, set={"max_steps": 1})
    usage = re.search(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1]
    text = "we adored it , " * 20 + "The film"
    exec(usage.replace('"m"', repr(str(out))).replace("Your text goes here.", text), {})
    assert ("'label': " if task == "classification" else f"'end': {len(text)}") in capsys.readouterr().out


def test_a_stock_tokenizer_is_saved_under_the_name_that_transformers_4_knows(tiny_bert, tmp_path):
    start = shutil.copytree(tiny_bert, tmp_path / "start")
    backend = transformers.AutoTokenizer.from_pretrained(start).backend_tokenizer
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "extra_special_tokens": ["[MASK]"]}
    transformers.TokenizersBackend(tokenizer_object=backend, **special).save_pretrained(start)
    out = hf_pretrain.train(start, reviews(9), tmp_path / "m", set={"max_steps": 1})
    settings = json.loads((out / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast" and "extra_special_tokens" not in settings
    loaded = transformers.AutoTokenizer.from_pretrained(out)
    assert loaded("a great film")["input_ids"] == backend.encode("a great film").ids
    assert "[MASK]" in loaded.all_special_tokens
