"""`--task multi-label`. `test_tasks.py` also has every method learn this task."""

import json

import pytest
import torch
import transformers
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from toy import json_lines, load, topics

import hf_pretrain

ROWS = [
    {"text": "late and rude", "labels": ["delay", "staff"]},
    {"text": "very late", "labels": ["delay"]},
    {"text": "so rude", "labels": ["staff"]},
]


def cells(write):
    return "text\tlabels\n" + "".join(f"{row['text']}\t{write(row['labels'])}\n" for row in ROWS)


def label_studio_cell(labels):
    if len(labels) == 1:
        return labels[0]
    return json.dumps({"choices": labels})


FILES = {
    "lists.jsonl": json_lines(ROWS),
    "semicolons.tsv": cells("; ".join),
    "commas.tsv": cells(",".join),
    "bars.tsv": cells("|".join),
    "doccano.tsv": cells("#".join),
    "tuples.tsv": cells(lambda labels: repr(tuple(labels))),
    "sets.tsv": cells(lambda labels: repr(set(labels))),
    "brackets.tsv": cells(lambda labels: f"[{', '.join(labels)}]"),
    "label studio.tsv": cells(label_studio_cell),
    "label studio.jsonl": json_lines(row | {"labels": {"choices": row["labels"]}} for row in ROWS),
    "withheld.csv": "text,delay,staff\nlate and rude,Y,Y\nvery late,Y,N\nnew,-1,-1\nso rude,N,Y\n",
    "python.tsv": cells(repr),
    "numpy.tsv": cells(lambda labels: repr(labels).replace(",", "")),
    "one-hot.csv": "id,text,delay,staff\n0,late and rude,1,1\n1,very late,1,0\n2,so rude,0,1\n",
    "ticks.csv": "text,delay,staff\nlate and rude,x,TRUE\nvery late,1.0,\nso rude,,yes\n",
    "fasttext.txt": "".join(f"__label__{' __label__'.join(row['labels'])} {row['text']}\n" for row in ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_labels(name, file):
    assert load(file(name, FILES[name]), "multi-label") == ROWS


def test_an_empty_list_is_no_label_and_a_blank_cell_is_not_labelled(caplog):
    rows = load([*ROWS, {"text": "fine", "labels": []}, {"text": "new", "labels": ""}], "multi-label")
    assert rows[3:] == [{"text": "fine", "labels": []}]
    assert "left out 1 row(s) with no label" in caplog.text


def test_an_odd_cell_is_reported_and_does_not_cost_a_label(file):
    with pytest.raises(hf_pretrain.InputError, match=r"line 5: the column 'staff' holds '\?'"):
        load(file("a.csv", FILES["one-hot.csv"] + "3,hm,0,?\n"), "multi-label")


def test_lists_of_zeros_and_ones_are_read_by_place():
    rows = [{"text": "a", "labels": [0.0, 1.0, 1.0]}, {"text": "b", "labels": [0.0, 0.0, 0.0]}]
    assert [row["labels"] for row in load(rows, "multi-label")] == [["1", "2"], []]


def test_numbers_with_commas_are_not_decimals(file, caplog):
    path = file("a.csv", 'text,label\na b,"1,0"\nc,1\nd,0\n')
    assert [row["labels"] for row in load(path, "multi-label")] == [["1", "0"], ["1"], ["0"]]
    assert load(path)[0]["label"] == "1,0"
    assert "pass --task multi-label" in caplog.text


def test_scores_agree_with_scikit_learn(saved):
    model = saved("word2vec", "multi-label")
    rows = topics(60, 3)
    for row in rows[::4]:
        row["labels"] = ["strong", "neg"]
    binarizer = MultiLabelBinarizer().fit(row["labels"] for row in rows)
    sides = [binarizer.transform(row["labels"] for row in side) for side in (rows, hf_pretrain.predict(model, rows))]
    scores = hf_pretrain.evaluate(model, rows, report=True)
    assert (scores["f1"], scores["micro_f1"]) == pytest.approx(
        [f1_score(*sides, average=average) for average in ("macro", "micro")]
    )
    assert [of_class["f1"] for of_class in scores["per_class"].values()] == pytest.approx(
        f1_score(*sides, average=None)
    )
    assert scores["f1"] < 0.95


def assert_the_pipeline_agrees(folder):
    text = "The meal was great and fine , we adored it"
    ranked = transformers.pipeline("text-classification", str(folder), device="cpu")(text, top_k=None)
    (result,) = hf_pretrain.predict(folder, texts=[text], threshold=0.0)
    assert result["labels"] == [entry["label"] for entry in ranked]
    assert result["scores"] == pytest.approx([entry["score"] for entry in ranked], abs=1e-5)
    assert set(hf_pretrain.predict(folder, texts=[text])[0]["labels"]) == {"pos", "strong"}


def test_the_pipeline_gives_each_label_its_own_probability(method, saved):
    assert_the_pipeline_agrees(saved(method.name, "multi-label"))


def test_a_hub_model(tiny_bert, tmp_path):
    settings = {"learning_rate": 5e-3, "max_steps": 300}
    assert_the_pipeline_agrees(hf_pretrain.train(tiny_bert, topics(200), tmp_path, task="multi-label", set=settings))


def test_another_head_forgets_that_it_had_several_labels(saved, tmp_path):
    rows = [{"text": row["text"], "label": row["labels"][0]} for row in topics(20)]
    out = hf_pretrain.train(saved("word2vec", "multi-label"), rows, tmp_path, size="tiny")
    ranked = transformers.pipeline("text-classification", str(out), device="cpu")("a great meal", top_k=None)
    assert sum(entry["score"] for entry in ranked) == pytest.approx(1)


def test_the_loss_is_binary_cross_entropy(saved):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved("lm-lstm", "multi-label"))
    labels = torch.tensor([[1.0, 0, 1]])
    output = model(torch.tensor([[4, 5, 6]]), labels=labels)
    probabilities = torch.where(labels > 0, output.logits, -output.logits).sigmoid()
    assert output.loss.item() == pytest.approx(-probabilities.log().mean().item(), rel=1e-4)


def test_compare(tmp_path):
    options = {"task": "multi-label", "methods": "word2vec", "size": "tiny", "minutes": 0.2}
    results = hf_pretrain.compare(topics(200), topics(40, 1), tmp_path, **options)
    assert results["measure"] == "micro_f1"
    assert "labels" in hf_pretrain.predict(results["best"], texts=["a dull song"])[0]
