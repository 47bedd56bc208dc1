"""Copies of a text, and the rows of one group, stay on one side of every split."""

import json
import random
import string
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import json_lines

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.data.copies import group_numbers, text_key
from hf_pretrain.data.labelled import split_sample
from hf_pretrain.evaluation.folds import cross_fitting_parts, hold_out, make_folds
from hf_pretrain.evaluation.near_copies import near_copy_share
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.workflows import fine_tuning

AUTO = {"encoder": "none", "size": "tiny"}


def sentence(rng, count=8):
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(count))


def tickets(replies):
    """Return sixty tickets whose labels are arbitrary, so that no honest score is far from a third."""
    rng = random.Random(0)
    openings = [sentence(rng) for _ in range(60)]
    return [
        {"ticket": number, "text": reply(text), "label": "abc"[number % 3]}
        for number, text in enumerate(openings)
        for reply in replies
    ]


COPIES = tickets([str, str.upper, lambda text: text.replace(" ", "\xa0 ")])
REPLIES = tickets([str, "Any news? > {}".format, "Still waiting. > Any news? > {}".format])


def log(folder):
    return json.loads((folder / "training_log.json").read_text())


def test_the_same_text():
    same = [{"text": "Café  ＯK"}, {"text": "cafe\u0301 ok"}, {"tokens": ["Café", "OK"]}]
    assert len(set(map(text_key, same))) == 1
    different = [{"text": "a b"}, {"text": "a b!"}, {"text": "a", "text_pair": "b"}]
    assert len(set(map(text_key, different))) == 3


def test_a_text_in_two_groups_joins_them_and_a_blank_group_is_none():
    joined = [{"text": text, "group": group} for text, group in zip("abBc", "1122", strict=True)]
    examples = [*joined, {"text": "d"}, {"text": "e"}, {"text": "f", "group": "3"}]
    assert group_numbers(examples).tolist() == [0, 0, 0, 0, 1, 2, 3]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2)), min_size=2, max_size=40), st.integers(0, 9))
def test_folds_cover_every_row_once_and_divide_no_group(rows, seed):
    groups, strata = np.array(rows).T
    for folds in (make_folds(strata, groups, seed), cross_fitting_parts(strata, groups)):
        assert sorted(np.concatenate(folds)) == list(range(len(rows)))
        assert sum(len(set(groups[fold])) for fold in folds) == len(set(groups))


@given(st.lists(st.integers(0, 12), min_size=2, max_size=40).filter(lambda texts: len(set(texts)) > 1), st.data())
def test_holding_out_loses_no_row_and_divides_no_group(texts, data):
    examples = [{"text": str(text), "label": text % 2} for text in texts]
    sides = hold_out(examples, data.draw(st.integers(1, len(texts) - 1)))
    training, held_out = ([row["text"] for row in side] for side in sides)
    assert training and held_out and not set(training) & set(held_out)
    assert Counter(training + held_out) == Counter(map(str, texts))


def test_without_copies_the_split_is_that_of_earlier_releases():
    assert hold_out(REPLIES, 36) == split_sample(REPLIES, 144, 0)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (COPIES, {"validation": 0.3}),
        (COPIES, {"labels": 50}),
        (REPLIES, {"validation": 0.3, "group_column": "ticket"}),
        (REPLIES, {"labels": 50, "group_column": 1}),
    ],
)
def test_arbitrary_labels_score_near_chance(rows, options, tmp_path, caplog):
    [(where, scores)] = log(hf_pretrain.train("word2vec", rows, tmp_path, **options))["card"]["scores"].items()
    assert "held-out examples" in where and "also" not in where
    assert scores["accuracy"] < 0.6 and scores["examples"] > 40
    assert "--group-column" not in caplog.text


@pytest.mark.slow
def test_auto_estimates_by_groups_and_otherwise_suggests_them(tmp_path, caplog):
    grouped = log(hf_pretrain.train("auto", REPLIES, tmp_path / "a", group_column="ticket", **AUTO))["auto"]["estimate"]
    assert grouped["low"] < 1 / 3 < grouped["high"] and grouped["tfidf"] < 0.5 and grouped["judged"] == 60
    assert "--group-column" not in caplog.text
    assert log(hf_pretrain.train("auto", REPLIES, tmp_path / "b", **AUTO))["auto"]["estimate"]["estimate"] > 0.8
    assert "nearly repeat others" in caplog.text and "--group-column" in caplog.text
    assert ["may be too high" in (tmp_path / name / "README.md").read_text("utf-8") for name in "ab"] == [False, True]


def test_a_taggers_passages_keep_their_documents_group():
    rows = [{"tokens": [f"w{n}", "."] * 100, "tags": ["B-X", "O"] * 100, "group": str(n // 2)} for n in range(4)]
    passages, groups = Tagging().grouped_passages(rows)
    assert len(passages) > 4 and groups.tolist() == [int(passage["tokens"][0][1]) // 2 for passage in passages]


def test_a_linear_start_is_calibrated_on_whole_groups(tmp_path):
    model = hf_pretrain.train("word2vec", REPLIES, tmp_path, group_column="ticket", set={"max_steps": 0})
    unseen = [sentence(random.Random(seed)) + " " + REPLIES[0]["text"].split()[0] for seed in range(1, 9)]
    assert max(row["score"] for row in hf_pretrain.predict(model, texts=[REPLIES[0]["text"], *unseen])) < 0.9


@pytest.mark.slow
def test_compare_chooses_on_whole_groups(tmp_path):
    options = {"methods": "word2vec", "size": "tiny", "minutes": 0.2, "group_column": "ticket"}
    test = [{"text": row["text"], "label": row["label"]} for row in REPLIES[:9]]
    assert hf_pretrain.compare(REPLIES, test, tmp_path, **options)["winners"][0]["validation"] < 0.8


def test_a_validation_file_that_shares_groups_is_not_called_held_out(tmp_path):
    options = {"validation": REPLIES[1::3], "group_column": "ticket"}
    [where] = log(hf_pretrain.train("word2vec", REPLIES[::3], tmp_path, **options))["card"]["scores"]
    assert where.endswith("(not held out)")


def test_a_shared_signature_is_no_near_copy():
    rng = random.Random(0)
    signature = sentence(rng, 40)
    assert near_copy_share([{"text": f"{sentence(rng)} {signature}"} for _ in range(100)]) == 0


def test_a_missing_group_column_and_a_single_group_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no 'case' column.*--group-column"):
        hf_pretrain.train("word2vec", REPLIES, tmp_path, group_column="case")
    with pytest.raises(InputError, match="No example can be held out"):
        hf_pretrain.train(
            "word2vec", [row | {"all": 1} for row in REPLIES], tmp_path, group_column="all", validation=0.2
        )


def test_a_run_of_an_earlier_release_resumes_with_its_own_split(file, tmp_path, monkeypatch):
    path = file("a.jsonl", json_lines(COPIES))
    out = tmp_path / "m"
    sizes = []

    def stop(run, request, stages):
        run.folder.stage("fine-tuning")
        labelled = request.labelled
        sizes.append(len(set(map(text_key, labelled.examples)) & set(map(text_key, labelled.held_out))))
        raise KeyboardInterrupt

    monkeypatch.setattr(fine_tuning, "run_plan", stop)
    for is_old in (False, False, True):
        if is_old:
            record = out / "checkpoints" / "run.json"
            record.write_text(record.read_text().replace(', "keeps copies together": true', ""))
        with pytest.raises(KeyboardInterrupt):
            hf_pretrain.train("word2vec", path, out, validation=0.3, resume=True)
    assert sizes[:2] == [0, 0] and sizes[2] > 20
