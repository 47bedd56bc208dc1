"""`train auto --classes`: a classifier from names, with few labels or none."""

import json
import logging
import re

import numpy as np
import pytest
import transformers
from sklearn.preprocessing import normalize
from tickets import CLASSES, blanked, tickets

from hf_pretrain import InputError, evaluate, predict, train
from hf_pretrain.auto.encoder import default_encoder
from hf_pretrain.auto.policy import Encoders
from hf_pretrain.data.class_lists import read_classes
from hf_pretrain.data.writing import write_results
from hf_pretrain.linear.class_names import NamedTask
from hf_pretrain.linear.ridge import View

ROWS = tickets(120)
TEST = tickets(60, seed=1)


def log_of(folder):
    return json.loads((folder / "training_log.json").read_text())


@pytest.mark.parametrize("form", ["blank labels", "no label column", "lines", "documents"])
def test_names_alone_give_a_stock_classifier_that_claims_no_score(form, ticket_encoder, tmp_path, caplog):
    source = tmp_path / ("texts.txt" if form == "lines" else "texts.csv")
    if form == "lines":
        source.write_text("\n".join(f"{row['text']}, please" for row in ROWS))
    elif form == "documents":
        source = tmp_path / "texts"
        source.mkdir()
        for row in ROWS:
            (source / f"{row['id']}.txt").write_text(row["text"].replace(" ", "\n"))
    else:
        write_results(blanked(ROWS) if form == "blank labels" else [{"text": row["text"]} for row in ROWS], source)
    options = {"classes": "repair, billing,delivery", "encoder": ticket_encoder, "documents": form == "documents"}
    out = train("auto", source, tmp_path / "model", **options)
    assert evaluate(out, TEST)["accuracy"] > 0.95
    assert transformers.pipeline("text-classification", str(out))("my brake")[0]["label"] == "repair"
    assert "no estimate of the accuracy, because there are no labels" in caplog.text
    card = (out / "README.md").read_text()
    assert "none, because there are no labels" in card and "None were measured" in card
    assert log_of(out)["auto"]["estimate"] is None


def test_descriptions_stand_in_for_names_that_say_nothing(ticket_encoder, tmp_path, caplog):
    codes = {"3": "invoice refund", "ENTY": "parcel courier", "class_2": "brake chain"}
    train("auto", blanked(ROWS), tmp_path / "bare", classes=[*codes, "billing"], encoder=ticket_encoder)
    assert "The name(s) '3', 'ENTY', 'class_2' may say nothing" in caplog.text
    caplog.clear()
    out = train("auto", blanked(ROWS), tmp_path / "model", classes=codes, encoder=ticket_encoder)
    assert [row["label"] for row in predict(out, TEST[:3])] == list(codes)
    assert "say nothing" not in caplog.text


@pytest.mark.parametrize("has_encoder", [True, False])
def test_a_class_without_a_label_is_still_predicted(has_encoder, ticket_encoder, tmp_path, caplog):
    rows = [row | {"label": None} if row["label"] == "repair" else row for row in blanked(ROWS, 30)]
    classes = {"billing": None, "delivery": None, "repair": "brake chain wheel"}
    encoder = ticket_encoder if has_encoder else "none"
    out = train("auto", rows, tmp_path, classes=classes, encoder=encoder, size="tiny", set={"max_steps": 2})
    assert evaluate(out, TEST, report=True)["per_class"]["repair"]["recall"] > 0.8
    assert ("stays frozen" if has_encoder else "Expect poor answers for 'repair'") in caplog.text


def test_the_surest_text_of_each_class_shows_a_name_that_was_misread(ticket_encoder, tmp_path, caplog):
    rows = tickets(90)
    classes = {"1": "invoice", "2": "brake", "3": "parcel"}
    with caplog.at_level(logging.INFO, "hf_pretrain"):
        out = train("auto", blanked(rows), tmp_path / "out", classes=classes, encoder=ticket_encoder)
    shown = dict(re.findall(r"^  (\d): '(.*)'$", caplog.text, re.MULTILINE))
    truths = {row["text"]: row["label"] for row in rows}
    assert {name: truths[text] for name, text in shown.items()} == {"1": "billing", "2": "repair", "3": "delivery"}
    assert shown["1"] not in (out / "README.md").read_text()


def test_labels_overrule_names_that_mislead(ticket_encoder, tmp_path):
    swapped = dict(zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True))
    rows = blanked([row | {"label": swapped[row["label"]]} for row in ROWS], 45)
    rows = [row | {"suggestion": None, "reason": "unsure"} for row in rows]
    out = train("auto", rows, tmp_path, classes=CLASSES, encoder=ticket_encoder, set={"max_steps": 0})
    assert evaluate(out, [row | {"label": swapped[row["label"]]} for row in TEST])["accuracy"] > 0.9


def test_a_label_outside_the_list_is_refused_with_the_nearest_name(tmp_path):
    rows = [*ROWS, {"text": "my box", "label": "Delivry"}]
    with pytest.raises(InputError, match=r"--classes: 'Delivry' \(the nearest name is 'delivery'"):
        train("auto", rows, tmp_path, classes=CLASSES, encoder="none")


def test_a_sheet_without_labels_is_told_of_classes(tmp_path):
    with pytest.raises(InputError, match="name the classes"):
        train("auto", blanked(ROWS), tmp_path, encoder="none")
    with pytest.raises(InputError, match=r"No row has the class.*'chess'"):
        train("word2vec", ROWS, tmp_path, classes=[*CLASSES, "chess"])
    with pytest.raises(InputError, match="for the task classification"):
        train("auto", ROWS, tmp_path, classes=CLASSES, task="multi-label")


def test_one_label_a_class_gives_no_estimate(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    out = train("auto", tickets(4, classes=[*CLASSES, "chess"]), tmp_path, encoder="none", size="tiny")
    assert "only one of their class" in caplog.text and "Estimated" not in caplog.text
    assert "None were measured" in (out / "README.md").read_text()


DESCRIBED = {"billing": "Money, and refunds", "repair": ""}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "billing\tMoney, and refunds\r\n\r\nrepair\r\n"),
        ("a.txt", "```text\nbilling\tMoney, and refunds\nrepair\n```\n"),
        ("a.csv", 'billing,"Money, and refunds"\nrepair,\n'),
        ("a.csv", '\ufeffDescription;Name\n"Money, and refunds";billing\n;repair\n'),
        ("a.csv", 'Our classes\n\nname,description\nbilling,"Money, and refunds"\nrepair,\n'),
        ("a.tsv", "id\tclass\tdescription\n1\tbilling\tMoney, and refunds\n2\trepair\t\n"),
        ("a.jsonl", '{"name": "billing", "description": "Money, and refunds"}\n{"name": "repair"}\n'),
    ],
)
def test_a_file_of_classes_is_read_in_any_usual_form(name, content, file):
    assert read_classes(file(name, content)) == DESCRIBED


def test_classes_come_from_a_workbook_or_from_one_column(tmp_path, file):
    write_results([{"Category": name, "Meaning": text} for name, text in DESCRIBED.items()], tmp_path / "a.xlsx")
    assert read_classes(str(tmp_path / "a.xlsx")) == DESCRIBED
    assert list(read_classes(file("a.csv", "label\nlost card\n2.0\n"))) == ["lost card", "2"]
    assert list(read_classes(file("a.txt", "fees, charges\nlost card\n"))) == ["fees, charges", "lost card"]


@pytest.mark.parametrize(
    ("given", "message"), [("a,a", "twice"), (["a"], "two or more"), ("missing.txt", "neither a file nor")]
)
def test_an_unusable_list_of_classes_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        read_classes(given)


def test_a_third_of_the_texts_in_another_language_gets_the_multilingual_encoder():
    english = [{"text": f"The parcel with my {thing} has not arrived yet"} for thing in ("helmet", "lock", "lamp") * 6]
    german = [{"text": f"Das Paket mit dem {thing} ist noch nicht da"} for thing in ("Helm", "Schloss", "Licht") * 3]
    encoders = Encoders("english", "other")
    assert default_encoder(english + german, encoders) == "other"
    assert default_encoder(english * 4 + german[:2], encoders) == "english"


@pytest.mark.parametrize("seed", range(5))
def test_labels_from_between_two_classes_do_not_undo_the_names(seed):
    rng = np.random.default_rng(seed)
    truths = rng.integers(2, size=600)
    features = rng.normal(size=(600, 32)) * np.linspace(1, 1.6, 32)
    features[:, 0] += 4 * (truths - 0.5)
    order = np.argsort(np.abs(features[:, 0]))  # The first 20 are the hardest, and get labels.
    features = normalize(features[order]).astype(np.float32)
    names = np.eye(32, dtype=np.float32)[[0, 0]] * [[-1], [1]]
    view = View(features, is_gaussian=True, class_names=names.astype(np.float32))
    task = NamedTask([view], np.eye(2, dtype=np.float32)[truths[order][:20]], False, np.ones(20, bool))
    [scores] = task.scores(task.fit(np.arange(20)), task.raw_rows)
    assert (scores.argmax(1) == truths[order][20:]).mean() > 0.85
