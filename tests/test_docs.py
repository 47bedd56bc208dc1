import csv
import dataclasses
import re
import shlex

from toy import ROOT, reviews
from typer.testing import CliRunner

from hf_pretrain.cli.main import app
from hf_pretrain.workflows.settings import Options

README = (ROOT / "README.md").read_text("utf-8")
COMMANDS = (ROOT / "docs" / "commands.md").read_text("utf-8")


def test_the_readmes_examples_run(tiny_bert, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw.txt").write_text("\n".join(row["text"] for row in reviews(2000)))
    for name in ("labelled.csv", "test.csv"):
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(row.values() for row in reviews(100, name))])
    for line in re.findall(r"(?m)^hf-pretrain (.*)", README):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert float(re.search(r"accuracy +(\S+)", result.stdout)[1]) > 0.9
    for code in re.findall(r"```python\n(.*?)```", README, re.DOTALL):
        exec(code.replace("distilbert/distilbert-base-uncased", str(tiny_bert)), {})
    assert re.search(
        r"'label': 'pos'.*trains from.*embeddings .* epoch 2.*train_loss", capsys.readouterr().out, re.DOTALL
    )


def test_the_support_matrix_follows_the_method_table(method):
    assert f"| `{method.name}` | `{method.prefix}{method.pretraining_head}` | {', '.join(method.tasks)} |" in COMMANDS


def test_every_option_is_described():
    assert [field.name for field in dataclasses.fields(Options) if f"`{field.name}`" not in COMMANDS] == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
