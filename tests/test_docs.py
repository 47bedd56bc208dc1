import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from toy import ROOT, python, reviews, tagged_sentences
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain.cli.main import app
from hf_pretrain.data.records import USUAL_NAMES
from hf_pretrain.data.writing import write_results
from hf_pretrain.training.settings import option_types

CARDS = list((ROOT / "model_cards").glob("*.md"))
README = (ROOT / "README.md").read_text("utf-8")
COMMANDS = (ROOT / "docs" / "commands.md").read_text("utf-8")


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw.txt").write_text("\n".join(row["text"] for row in reviews(2000)))
    write_results(tagged_sentences(20), tmp_path / "tagged.conll")
    for name in ("labelled.csv", "test.csv"):
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(row.values() for row in reviews(100, name))])


@pytest.mark.parametrize(
    "card", sorted(set(CARDS) - {ROOT / "model_cards" / "template.md"}), ids=lambda card: card.stem
)
def test_each_methods_card_runs(card, users_files, tiny_gpt2):
    Path("raw.txt").write_text("\n".join(row["text"] for row in reviews(40)))
    for line in re.findall(r"(?m)^hf-pretrain (.*)", card.read_text("utf-8")):
        arguments = shlex.split(line.replace("distilbert/distilgpt2", str(tiny_gpt2)))
        arguments += ["--size", "tiny", "--set", "max_steps=2"] if arguments[0].endswith("train") else []
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert Path(arguments[arguments.index("--out") + 1]).exists()


def test_the_readmes_examples_run(users_files, tiny_bert, capsys):
    for line in re.findall(r"(?m)^hf-pretrain (.*)", README):
        quick = ["--size", "tiny", "--minutes", "0.05", "--methods", "word2vec"] if line.startswith("compare") else []
        quick += ["--encoder", "none"] if line.startswith("train auto") else []
        result = CliRunner().invoke(app, shlex.split(line) + quick, catch_exceptions=False)
        assert result.exit_code == 0
        assert not line.startswith("evaluate") or float(re.search(r"accuracy +(\S+)", result.stdout)[1]) > 0.9
    for code in re.findall(r"```python\n(.*?)```", README, re.DOTALL):
        exec(code.replace("distilbert/distilbert-base-uncased", str(tiny_bert)), {})
    assert re.search(r"'score': .*trains from.*embeddings .* epoch 2.*train_loss", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("page", ["callbacks.md", "architecture.md", "commands.md"])
def test_a_pages_first_example_runs(page, users_files):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]
    python("-c", code, PYTHONPATH=str(ROOT / "tests" / "fixtures"))
    assert json.loads(next(Path().glob("*classifier/config.json")).read_text())["label2id"] == {"neg": 0, "pos": 1}


def test_the_few_labels_page_runs(users_files):
    for line in re.findall(r"(?m)^hf-pretrain (.*)", (ROOT / "docs" / "few-labels.md").read_text("utf-8")):
        arguments = shlex.split(line) + ["--encoder", "none"] * line.startswith("train auto")
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert hf_pretrain.evaluate("small-classifier", "test.csv")["accuracy"] == 1


def test_the_tagging_page_runs(users_files, tiny_bert, capsys):
    page = (ROOT / "docs" / "tagging.md").read_text("utf-8")
    rows = [{"text": f"Ask Firm{n} Ltd.", "spans": [[4, 14, "ORG"]]} for n in range(10, 30)]
    write_results(rows, Path("notes.jsonl"))
    Path("raw.txt").write_text("\n".join(row["text"] for row in rows))
    for line in re.findall(r"(?m)^hf-pretrain (.*)", page):
        arguments = shlex.split(re.sub(r"sentence-transformers/\S+", str(tiny_bert), line))
        arguments += ["--encoder", "none"] if line.startswith("train auto") else []
        arguments += ["--set", "max_steps=2"] if "auto" not in line and not line.startswith("predict") else []
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert re.search("'ORG'.*'start': 4, 'end': 12", capsys.readouterr().out)


def test_the_support_matrix_follows_the_methods(method):
    head = f"`{method.models[method.pretraining.head].__name__}`" if method.pretraining else "none: one joint stage"
    assert f"| `{method.name}` | {head} | {', '.join(method.tasks)} |" in COMMANDS


def test_every_usual_column_name_is_listed():
    page = (ROOT / "docs" / "data.md").read_text("utf-8").lower()
    assert [name for names in USUAL_NAMES.values() for name in names if f"`{name}`" not in page] == []


def test_every_option_is_described():
    assert [name for name in option_types() if f"`{name}`" not in COMMANDS] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *CARDS]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page.name
