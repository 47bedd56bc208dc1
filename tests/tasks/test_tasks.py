"""Each task's files, results and measures, through the commands."""

import csv
import io
import json

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from toy import pairs, parsed_sentences, questions, reviews, tagged_sentences, translations
from transformers import TrainingArguments, pipeline
from udtools import udeval

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.data.batches import Batches
from hf_pretrain.data.records import Columns
from hf_pretrain.data.tag_schemes import detect_scheme, in_scheme, spans
from hf_pretrain.tasks.base import TASKS

SCHEMES = {
    "BIO": "B-A B-A I-A I-A O B-B",
    "IOB1": "I-A B-A I-A I-A O I-B",
    "BIOES": "S-A B-A I-A E-A O S-B",
    "BILOU": "U-A B-A I-A L-A O U-B",
    "BMES": "S-A B-A M-A E-A O S-B",
}
CONLLU = """\
# sent_id = 1
# text = The film wasn't fine.
1	The	the	DET	DT	Definite=Def	2	det	2:det	_
2	film	film	NOUN	NN	_	5	nsubj:pass	_	_
3-4	wasn't	_	_	_	_	_	_	_	_
3	was	be	AUX	VBD	_	5	cop	_	_
4	n't	not	PART	RB	_	5	advmod	_	_
5	fine	fine	ADJ	JJ	_	0	root	_	SpaceAfter=No
5.1	is	be	AUX	_	_	_	_	5:conj	_
6	.	.	PUNCT	.	_	5	punct	_	_

1	#	#	SYM	#	_	2	dep:sign	_	_
2	New York	_	PROPN	NNP	_	0	root	_	_

"""


@pytest.fixture
def treebank(tmp_path):
    (tmp_path / "gold.conllu").write_text(CONLLU * 2)
    return tmp_path / "gold.conllu"


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tagger_learns_bio_and_answers_in_the_users_scheme(scheme, tmp_path):
    rows = [{"tokens": list("abcdef"), "tags": SCHEMES[scheme].split()}] * 8
    assert detect_scheme([rows[0]["tags"]]) == scheme
    out = hf_pretrain.train("cvt", rows, tmp_path, task="tagging", size="tiny")
    assert hf_pretrain.predict(out, ["a b c d e f"])[0]["tags"] == rows[0]["tags"]
    groups = pipeline("token-classification", out, aggregation_strategy="simple")("a b c d e f")
    assert [(group["entity_group"], group["start"], group["end"]) for group in groups] == [
        ("A", 0, 1),
        ("A", 2, 7),
        ("B", 10, 11),
    ]


@given(st.lists(st.sampled_from(["O", "B-A", "I-A", "E-A", "S-B", "I-B"])), st.sampled_from(list(SCHEMES)))
def test_no_scheme_loses_a_span(tags, scheme):
    assert spans(in_scheme(tags, scheme)) == spans(tags)


def test_conllu_comes_back_whole_and_the_official_scorer_agrees(saved, treebank, tmp_path):
    parser = saved("cvt", "parsing")
    written = hf_pretrain.predict(parser, treebank, tmp_path / "out.conllu").read_text()
    for old_line, new_line in zip((CONLLU * 2).split("\n"), written.split("\n"), strict=True):
        old = old_line.split("\t")
        new = new_line.split("\t")
        is_word = old[0].isdecimal()
        if is_word:  # Only its head and relation may differ.
            assert (new[:6], new[8:]) == (old[:6], old[8:])
        else:
            assert new == old
    gold, system = (udeval.load_conllu(io.StringIO(text), "", {}) for text in (CONLLU * 2, written))
    official = udeval.evaluate(gold, system)
    ours = hf_pretrain.evaluate(parser, treebank)
    assert 0 < ours["las"] < 1
    assert (ours["uas"], ours["las"]) == pytest.approx((official["UAS"].f1, official["LAS"].f1))


def test_subtypes_do_not_count():
    trees = [
        [{"heads": [2, 0, 2], "relations": names}] for names in (["nsubj:pass", "root", "obj"], ["nsubj", "root", "x"])
    ]
    assert hf_pretrain.ParsingMetric().compute(predictions=trees[0], references=trees[1]) == {"uas": 1, "las": 2 / 3}


def test_a_sentence_past_the_parsers_limit_is_refused(saved):
    with pytest.raises(InputError, match="1,001 words"):
        hf_pretrain.predict(saved("cvt", "parsing"), ["so " * 1001])


@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_new_pipelines_agree_with_predict(batch_size, saved):
    texts = ["The film was great, we adored it", "", "The meal"]
    parses = pipeline("dependency-parsing", saved("cvt", "parsing"))(texts, batch_size=batch_size)
    assert parses[0][1] == {"id": 2, "word": "film", "start": 4, "end": 8, "head": 3, "relation": "nsubj"}
    expected = hf_pretrain.predict(saved("cvt", "parsing"), texts)
    assert [[word["head"] for word in words] for words in parses] == [result["heads"] for result in expected]
    found = pipeline("text-translation", saved("cvt", "translation"))(texts, batch_size=batch_size)
    expected = hf_pretrain.predict(saved("cvt", "translation"), texts)
    assert [output["translation_text"] for output in found] == [result["translation"] for result in expected]


@pytest.mark.slow
def test_several_tasks_share_one_checkpoint_and_one_pass(treebank, tmp_path):
    sources = [treebank, treebank, tagged_sentences(20), reviews(20), translations(20)]
    task = "tagging:xpos,parsing,things=tagging,classification,translation"
    out = hf_pretrain.train(
        "cvt",
        sources,
        tmp_path / "m",
        task=task,
        unlabeled=["a b"],
        size="tiny",
        set={"max_steps": 120, "per_device_train_batch_size": 4},
    )
    (result,) = hf_pretrain.predict(out, ["The film was fine"])
    assert list(result) == ["tokens", "classification", "parsing", "things", "translation", "xpos"]
    assert result["things"]["tags"][:2] == ["B-THING", "I-THING"]
    assert hf_pretrain.evaluate(out, treebank).keys() >= {"accuracy", "uas", "las"}
    cells = (
        hf_pretrain.predict(out, ["The film was fine"], tmp_path / "out.conllu").read_text().split("\n")[0].split("\t")
    )
    assert (cells[1], cells[4], cells[9]) == ("The", result["xpos"]["tags"][0], "things=B-THING")
    with hf_pretrain.predict(out, ["The film"], tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["things/tags"] == "B-THING I-THING"
    tagger = pipeline("token-classification", out, model_kwargs={"selected_task": "xpos"})
    assert [word["entity"] for word in tagger("The film was fine")] == result["xpos"]["tags"]
    heads = [word["head"] for word in pipeline("dependency-parsing", out)("The film was fine")]
    assert heads == result["parsing"]["heads"]
    assert (
        pipeline("multi-task", out)("The film was fine")["classification"]["label"] == result["classification"]["label"]
    )


def test_a_step_draws_one_task_by_the_root_of_its_size(tmp_path):
    tasks = [0] * 9000 + [1] * 1000
    batches = list(Batches(len(tasks), TrainingArguments(tmp_path, per_device_train_batch_size=4), tasks=tasks))
    drawn = [{tasks[index] for index in batch} for batch in batches]
    assert drawn.count({0}) + drawn.count({1}) == 2500
    assert drawn.count({1}) / 2500 == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("model", "task", "message"),
    [
        ("cvt", "tagging,tagging", "is taken"),
        ("gpt", "tagging,classification", "one task at a time"),
        ("cvt", "parse", "'parsing'"),
    ],
)
def test_a_wrong_task_is_explained(model, task, message, tmp_path):
    with pytest.raises(InputError, match=message):
        hf_pretrain.train(model, parsed_sentences(4), tmp_path, task=task)


def test_parallel_files_and_bleu(saved, tmp_path):
    rows = translations(9, seed=2)
    source = f"{tmp_path / 'a, b.en'},{tmp_path / 'b.de'}"
    references = [row["target"].replace("das", "die", index % 2) for index, row in enumerate(rows)]
    (tmp_path / "a, b.en").write_text("\n".join(row["source"] for row in rows))
    (tmp_path / "b.de").write_text("\n".join(references) + "\n\n \n")
    found = [result["translation"] for result in hf_pretrain.predict(saved("cvt", "translation"), source)]
    expected = sacrebleu.corpus_bleu(found, [references]).score
    assert 10 < hf_pretrain.evaluate(saved("cvt", "translation"), source)["bleu"] == pytest.approx(expected)
    (tmp_path / "b.de").write_text("\n".join(references[1:]))
    with pytest.raises(InputError, match=r"has 9 lines and .* has 8"):
        TASKS["translation"]().load(source, Columns(), "train")


def test_similarity_reads_decimal_commas_and_is_symmetric(saved, tmp_path):
    rows = pairs(30, seed=3)
    model = saved("gpt", "similarity")
    scores = [row["score"] + index % 4 / 4 for index, row in enumerate(rows)]
    lines = [
        f"{row['text']};{row['text_pair']};{score}".replace(".", ",") for row, score in zip(rows, scores, strict=True)
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(["Sentence1;Sentence2;Score", *lines]))
    found = [result["score"] for result in hf_pretrain.predict(model, tmp_path / "pairs.csv")]
    assert hf_pretrain.evaluate(model, tmp_path / "pairs.csv")["pearson"] == pytest.approx(
        np.corrcoef(found, scores)[0, 1]
    )
    swapped = pipeline("text-classification", model)({"text": rows[0]["text_pair"], "text_pair": rows[0]["text"]})
    assert swapped["score"] == pytest.approx(found[0], abs=1e-4)


def test_a_score_that_is_no_number_is_named(tmp_path):
    rows = [row | {"score": score} for row, score in zip(pairs(4), ["３．５", "1", "2,25", "n/a"], strict=True)]
    with pytest.raises(InputError, match="The score 'n/a'"):
        hf_pretrain.train("gpt", rows, tmp_path, task="similarity")


def test_similarity_with_two_values_is_classes(tmp_path):
    rows = [row | {"score": int(row["score"] == 2)} for row in pairs(12)]
    out = hf_pretrain.train("gpt", rows, tmp_path, task="similarity", size="tiny", set={"max_steps": 1})
    config = json.loads((out / "config.json").read_text())
    assert (config["symmetric"], config["label2id"]) == (True, {"0": 0, "1": 1})


@pytest.mark.parametrize("answers", [["0", "1"], ["1", "2"], ["A", "b"], ["tea", "rain"]])
def test_an_answer_is_a_number_a_letter_or_a_text(answers):
    rows = [
        {"premise": "So.", "question": "Why?", "choice2": "rain", "choice1": "tea", "label": answer}
        for answer in answers
    ]
    expected = [{"text": "So. Why?", "choices": ["tea", "rain"], "label": index} for index in (0, 1)]
    assert TASKS["multiple-choice"]().load(rows, Columns(), "train") == expected


@pytest.mark.parametrize(("task", "data"), [("similarity", pairs), ("multiple-choice", questions)])
def test_a_model_from_elsewhere_takes_these_tasks_too(task, data, tiny_bert, tmp_path):
    out = hf_pretrain.train(
        tiny_bert, data(300), tmp_path, task=task, set={"learning_rate": 2e-2, "num_train_epochs": 20}
    )
    scores = hf_pretrain.evaluate(out, data(40, seed=1))
    assert scores.get("pearson", scores.get("accuracy")) > 0.9
