import csv
import json
import random
import re
import shlex
from functools import partial
from itertools import repeat
from pathlib import Path

import openpyxl
import pytest
import torch
import transformers
from tickets import tickets
from torch.utils.data import DataLoader
from toy import ROOT, pairs, parsed_sentences, python, reviews, tagged_sentences, translations
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)
from typer.testing import CliRunner

import hf_pretrain
from hf_pretrain.auto.policy import POLICY, Encoders
from hf_pretrain.cli.main import app
from hf_pretrain.cli.options import repeat_options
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
    write_results([*reviews(40), *({"text": row["text"]} for row in reviews(40, 1))], tmp_path / "tickets.xlsx")
    for name in ("labelled.csv", "test.csv"):
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(row.values() for row in reviews(100, name))])


@pytest.mark.parametrize(
    "card", sorted(set(CARDS) - {ROOT / "model_cards" / "template.md"}), ids=lambda card: card.stem
)
def test_each_methods_card_runs(card, users_files, tiny_gpt2):
    Path("raw.txt").write_text("\n".join(row["text"] for row in reviews(40)))
    for line in re.findall(r"(?m)^hf-pretrain (.*)", card.read_text("utf-8")):
        arguments = shlex.split(line.replace("openai-community/openai-gpt", str(tiny_gpt2)))
        arguments += ["--size", "tiny", "--set", "max_steps=2"] if arguments[0].endswith("train") else []
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert Path(arguments[arguments.index("--out") + 1]).exists()


def run_commands(page, training=(), **stand_ins):
    """`training` are more arguments for the commands that train, but for `auto`, which is only kept offline."""
    for line in re.findall(r"(?m)^hf-pretrain (.*)", page):
        arguments = [str(stand_ins.get(one.rpartition("/")[2], one)) for one in shlex.split(line)]
        if arguments[1] == "auto":
            arguments += ["--encoder", "none"]
        elif arguments[0] in ("train", "pretrain", "distill"):
            arguments += training
        assert CliRunner().invoke(app, repeat_options(arguments), catch_exceptions=False).exit_code == 0


def page_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def python_of(page):
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_readmes_examples_run(users_files, tiny_bert, capsys):
    run_commands(README)
    assert hf_pretrain.evaluate("classifier", "test.csv")["accuracy"] > 0.9
    # The second uploads, which test_hub.py does.
    exec(python_of(README)[0].replace("distilbert/distilbert-base-uncased", str(tiny_bert)), {})
    assert re.search(r"'score': .*trains from.*embeddings .* epoch 2.*train_loss", capsys.readouterr().out, re.DOTALL)


def test_the_chinese_readmes_examples_run(users_files, capsys):
    page, rng = (ROOT / "README.zh.md").read_text("utf-8"), random.Random(0)
    words = {"好评": ["很好", "好吃", "还点", "新鲜"], "差评": ["太慢", "难吃", "凉了", "失望"]}
    labels = [*words] * 60
    texts = ["".join(rng.choices([*words[label], "味道", "今天", "米饭"], k=7)) for label in labels]
    rows = (f"{text},{label * (n < 40)}\n" for n, (text, label) in enumerate(zip(texts, labels, strict=True)))
    Path("评论.csv").write_text("评论,情感\n" + "".join(rows), "gbk")
    run_commands(page)
    exec(python_of(page)[0], {})
    assert "'label': '好评'" in capsys.readouterr().out


def test_the_page_on_hub_encoders_runs(users_files, tiny_bert, capsys):
    page = page_of("hub-encoders.md")
    run_commands(page.replace("--minutes 10", ""), ["--set", "max_steps=2"], **{"distilbert-base-uncased": tiny_bert})
    exec(python_of(page)[0], {})
    assert re.search("'label': '(pos|neg)'", capsys.readouterr().out)


def test_the_page_on_raw_text_runs(users_files, tiny_bert):
    page = page_of("raw-text.md")
    run_commands(page, ["--set", "max_steps=3"], **{"e5-small-v2": tiny_bert})
    assert "cross-view loss" in Path("classifier/README.md").read_text()
    names = {}
    for code in python_of(page):
        exec(code.replace("intfloat/e5-small-v2", str(tiny_bert)).replace("max_steps=200", "max_steps=20"), names)
    assert "cross_view_loss" in names["trainer"].state.log_history[0]
    assert names["loss"].isfinite()


def test_the_page_on_pre_training_runs(users_files, monkeypatch):
    Path("raw.txt").write_text("\n".join(row["text"] for row in reviews(200)))
    for name, settings in (("new_model", {}), ("make_trainer", {"max_steps": 70})):
        quick = partial(getattr(hf_pretrain, name), size="tiny", set=settings)
        monkeypatch.setattr(hf_pretrain, name, quick, raising=False)
    names = {}
    for code in python_of(page_of("pre-training.md")):
        if "push_to_hub" not in code:  # test_hub.py uploads.
            exec(code.replace("max_steps=300", "max_steps=3"), names)
    assert hf_pretrain.evaluate("classifier", "test.csv")["accuracy"] > 0.8
    assert Path("stock/checkpoint-3/model.safetensors").exists()


def test_the_page_on_old_weights_runs(users_files, saved, tiny_gpt2):
    Path("raw.txt").write_text("The film\n")
    Path("glove.6B.100d.txt").write_text("great 1 2\nawful 3 4\n")
    hf_pretrain.export(saved("elmo"), "elmo-hdf5", "weights.hdf5").with_suffix(".options.json").rename("options.json")
    fastai = {"lstm_fwd.pth": "v2_language_model.pth", "itos_wt103.pkl": "v2_vocabulary.pkl"}
    files = {name: ROOT / "tests" / "fixtures" / "fastai" / file for name, file in fastai.items()}
    run_commands(page_of("old-weights.md"), **files, **{"openai-gpt": tiny_gpt2})
    kinds = [AutoConfig.from_pretrained(name).model_type for name in ("vectors", "./elmo", "wt103", "my-gpt")]
    assert kinds == ["word2vec", "elmo", "ulmfit", "gpt1"]


@pytest.mark.parametrize("page", ["callbacks.md", "architecture.md", "commands.md"])
def test_a_pages_first_example_runs(page, users_files):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)[1]
    python("-c", f"import sys; sys.path.append(sys.argv.pop())\n{code}", ROOT / "tests" / "fixtures")
    assert json.loads(next(Path().glob("*classifier/config.json")).read_text())["label2id"] == {"neg": 0, "pos": 1}


@pytest.mark.parametrize("name", ["gpt", "cvt"])
def test_the_accelerate_loop_gives_the_weights_of_trainer_with_the_callbacks(name, saved, tmp_path):
    exec(python_of(page_of("transformers.md"))[1], own := {})
    config = AutoConfig.from_pretrained(folder := saved(name, "classification"))
    # Without noise, the two need not draw the same random numbers.
    config.update({key: 0 for key in vars(config) if key.endswith(("dropout", "samples"))})
    by_loop, by_trainer = (AutoModelForSequenceClassification.from_pretrained(folder, config=config) for _ in range(2))
    tokenizer, raw, is_joint = AutoTokenizer.from_pretrained(folder), ["we adored the song"], name == "cvt"
    for model in (by_loop, by_trainer) if is_joint else ():
        model.head().student_inputs = lambda views: {"forward": (views.directions[0], views.mask)}
    rows = [tokenizer(row["text"]) | {"labels": index % 3 % 2} for index, row in enumerate(reviews(8))]
    loader = DataLoader(rows, 4, collate_fn=DataCollatorWithPadding(tokenizer))
    own["fine_tune"](by_loop, loader, 5, 0.01, repeat(tokenizer(raw, return_tensors="pt")) if is_joint else None)

    kinds = ["DiscriminativeLR", "SlantedTriangularLR", "GradualUnfreezing"]
    callbacks = [getattr(hf_pretrain, f"{kind}Callback")() for kind in kinds]
    callbacks += [hf_pretrain.CrossViewCallback(raw, 1, average_decay=0, delay=0)] * is_joint
    options = {"num_train_epochs": 5, "learning_rate": 0.01, "max_grad_norm": 0, "per_device_train_batch_size": 4}
    arguments = TrainingArguments(tmp_path, train_sampling_strategy="sequential", optim="adamw_torch", **options)
    Trainer(by_trainer, arguments, None, rows, None, tokenizer, callbacks=callbacks).train()
    torch.testing.assert_close(by_loop.state_dict(), by_trainer.state_dict(), atol=1e-5, rtol=0)


def test_the_few_labels_page_runs(users_files, ticket_encoder, monkeypatch, capsys):
    page = page_of("few-labels.md")
    truths = {row["text"]: row["label"] for row in tickets(120)}
    write_results([{"text": text} for text in truths], Path("tickets.xlsx"))
    first_round, _, second_round = page.partition("Open `round1.xlsx`")
    run_commands(first_round)
    book = openpyxl.load_workbook("round1.xlsx")
    for text, label, *_ in book.active.iter_rows(min_row=2):
        label.value = truths[text.value]
    book.save("round1.xlsx")
    run_commands(second_round)
    assert Path("routed.xlsx").exists()
    Path("raw.txt").write_text("\n".join(truths))
    monkeypatch.setitem(vars(POLICY.texts), "encoders", Encoders(str(ticket_encoder), str(ticket_encoder)))
    exec(python_of(page)[0], {"input": lambda prompt: truths[prompt.partition(" (")[0]]})
    assert re.search("'label': .*'out_of_scope'", capsys.readouterr().out)
    assert hf_pretrain.evaluate("router", tickets(30, 1))["accuracy"] == 1


def test_the_page_on_auto_runs(users_files):
    Path("raw.txt").write_text("\n".join(row["text"] for row in reviews(400)))
    hf_pretrain.train("auto", "tickets.xlsx", "classifier", encoder="none")
    run_commands(page_of("auto.md"))
    assert hf_pretrain.evaluate("small-classifier", "test.csv")["accuracy"] == 1


def test_the_tagging_page_runs(users_files, tiny_bert, capsys):
    page = (ROOT / "docs" / "tagging.md").read_text("utf-8")
    rows = [{"text": f"Ask Firm{n} Ltd.", "spans": [[4, 14, "ORG"]]} for n in range(10, 30)]
    write_results(rows, Path("notes.jsonl"))
    Path("raw.txt").write_text("\n".join(row["text"].replace("Ltd", "Ltd today") for row in rows))
    run_commands(page, ["--set", "max_steps=2"], **{"all-MiniLM-L6-v2": tiny_bert})
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert re.search("'ORG'.*'start': 4, 'end': 12", capsys.readouterr().out)


def test_the_deploying_page_runs(users_files, tiny_gpt2):
    run_commands(page := page_of("deploying.md"))
    served, generation = python_of(page)
    for folder in ("served", "served-int8"):
        assert re.search("'pos'.*'neg'", python("-c", served.replace("served", folder)))
    exec(generation.replace("distilbert/distilgpt2", str(tiny_gpt2)), {})


@pytest.mark.parametrize("name", ["word2vec.md", "glove.md", "looking.md"])
def test_a_page_on_word_vectors_runs(name, users_files, capsys):
    run_commands(page := page_of(name).replace("corpus.txt", "raw.txt"), ["--set", "max_steps=9"])
    exec(python_of(page)[0], {})
    assert re.search(r"train_loss|\[\('\w+', ", capsys.readouterr().out)


QUICK = ["--size", "tiny", "--set", "max_steps=2"]


def run_method_page(name):
    """Runs the page's commands briefly, and returns its Python examples."""
    Path("raw.txt").write_text("\n".join(row["text"] for row in reviews(40)))
    run_commands(page := page_of(name).replace(" --minutes 15", "").replace("wikipedia.txt", "raw.txt"), QUICK)
    return python_of(page)


def imported(**given):
    """What a page's short examples take for granted."""
    names = ["AutoTokenizer", "AutoModelForSequenceClassification", "DataCollatorForTokenClassification", "Trainer"]
    ours = {name: getattr(hf_pretrain, name) for name in hf_pretrain.__all__}
    arguments = TrainingArguments("trained", max_steps=2, logging_steps=1, use_cpu=True, save_strategy="no")
    return ours | {name: getattr(transformers, name) for name in names} | {"arguments": arguments} | given


def test_the_elmo_page_runs(users_files):
    layers, state = run_method_page("elmo.md")
    model, tokenizer = transformers.AutoModel.from_pretrained("my-elmo"), AutoTokenizer.from_pretrained("my-elmo")
    own = {"model": model, "tokenizer": tokenizer, "next_batch": tokenizer(["I ate two"], return_tensors="pt")}
    exec(layers + state, own)
    assert [layer.shape[:2] for layer in own["layers"]] == [(1, 4)] * (model.config.num_hidden_layers + 1)
    torch.testing.assert_close(model(**own["next_batch"]).last_hidden_state, own["second"].last_hidden_state)
    assert len(hf_pretrain.predict("tagger", texts=["I ate an apple"])[0]["tags"]) == 4


def test_the_gpt_page_and_the_lora_example_run(users_files, capsys):
    write_results(pairs(20), Path("pairs.csv"))
    [example] = run_method_page("gpt.md")
    assert set(hf_pretrain.evaluate("model", "pairs.csv")) >= {"pearson", "spearman"}
    tokenizer = AutoTokenizer.from_pretrained("my-gpt").for_task()
    capsys.readouterr()
    exec(example, imported(rows=[tokenizer("The film", "was fine") | {"labels": 2}]))
    exec(python_of(page_of("transformers.md"))[0], own := {})
    assert re.search("lm_loss.*trainable params", capsys.readouterr().out, re.DOTALL)
    assert any("lora_A" in name for name, _ in own["model"].named_parameters())


def test_the_cross_view_page_runs(users_files, capsys):
    treebank = ""
    for row in parsed_sentences(12):
        words = enumerate(zip(row["tokens"], row["heads"], row["relations"], strict=True), 1)
        treebank += "".join(
            f"{n}\t{word}\t_\t{'X' if n > 1 else 'DET'}\t_\t_\t{head}\t{relation}\t_\t_\n"
            for n, (word, head, relation) in words
        )
        treebank += "\n"
    for name in ("train.conllu", "test.conllu"):
        Path(name).write_text(treebank)
    for name in ("chunks.txt", "names.conll"):
        Path(name).write_text(Path("tagged.conll").read_text())
    for name, side in (("train.en", "source"), ("train.de", "target"), ("raw.en", "source")):
        Path(name).write_text("".join(f"{row[side]}\n" for row in translations(12, name == "raw.en")))
    [example] = run_method_page("cross-view.md")
    assert Path("parsed.conllu").read_text().count("\troot\t") == 12
    assert {"chunks", "names"} <= set(hf_pretrain.predict("two-taggers", texts=["The film"])[0])
    rows = [hf_pretrain.CrossViewTokenizer.from_words(["the", "film"])("the film") | {"labels": [0, 1]}]
    capsys.readouterr()
    exec(example, imported(words=["the", "film"], tags=["O", "B-THING"], rows=rows, raw_texts=["film the"]))
    assert "cross_view_loss" in capsys.readouterr().out


def test_the_page_on_language_models_runs(users_files):
    run_method_page("language-models.md")
    assert AutoConfig.from_pretrained("backward-classifier").direction == "backward"
    for folder in ("ensemble", "sa-classifier"):
        assert hf_pretrain.predict(folder, texts=["A fine film."])[0]["label"] in ("neg", "pos")


def test_the_data_pages_example_joins_the_columns(users_files):
    rows = [{"subject": "About it", "body": row["text"], "team": row["label"]} for row in reviews(40)]
    write_results(rows, Path("tickets.xlsx"))
    run_commands(page_of("data.md"))
    assert hf_pretrain.evaluate("classifier", "tickets.xlsx")["accuracy"] > 0.9


def test_the_support_matrix_follows_the_methods(method):
    head = (
        f"`{method.models[method.pretraining.head].__name__}`"
        if method.pretraining
        else "none: it trains on labelled and raw text together"
    )
    assert f"| `{method.name}` | {head} | {', '.join(method.tasks)} |" in COMMANDS


def test_every_usual_column_name_is_listed():
    page = (ROOT / "docs" / "data.md").read_text("utf-8").lower()
    assert [name for names in USUAL_NAMES.values() for name in names if f"`{name}`" not in page] == []


def test_every_option_is_described():
    assert [name for name in option_types() if f"`{name}`" not in COMMANDS] == []


def test_links_lead_somewhere():
    for page in [*ROOT.glob("README*.md"), *(ROOT / "docs").glob("*.md"), *CARDS]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
            titles = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text("utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page.name
