"""The forms in which tagged sentences arrive."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import json_lines, load

import hf_pretrain
from hf_pretrain import InputError, TaggingMetric
from hf_pretrain.data.examples import read_inputs
from hf_pretrain.data.records import Columns, Fields, Record
from hf_pretrain.data.span_tags import spans_as_tags
from hf_pretrain.data.spans import Span
from hf_pretrain.data.tag_schemes import spans

SENTENCES = [
    {"tokens": ["Old", "Town", "Cafe", ",", "NA"], "tags": ["B-ORG", "I-ORG", "I-ORG", "O", "O"]},
    {"tokens": ['"', "Go", "to", "Lima"], "tags": ["O", "O", "O", "B-LOC"]},
]
TEXTS = {"Old Town Cafe, NA": (0, 13, "ORG"), '"Go to Lima': (7, 11, "LOC")}


def token_rows(form, header="", between="", quote=str):
    """Return `SENTENCES` as a file's content, with a line of this `form` for each token."""
    blocks = []
    for number, sentence in enumerate(SENTENCES, 1):
        block = ""
        for index, (word, tag) in enumerate(zip(sentence["tokens"], sentence["tags"], strict=True), 1):
            first = f"Sentence: {number}" if index == 1 else ""
            inner = "B-LOC" if word == "Town" else "O"
            line = form.format(number=number, first=first, index=index, word=quote(word), tag=tag, inner=inner)
            block += f"{line}\n"
        blocks.append(block)
    return header + between.join(blocks)


def quoted(word):
    return '"' + word.replace('"', '""') + '"'


def span_rows(make_row):
    """Return `TEXTS` with their spans, as the rows that a tool writes."""
    return [make_row(text, *span) for text, span in TEXTS.items()]


def doccano(text, start, end, label):
    return {"id": 1, "text": text, "label": [[start, end, label]]}


def doccano_with_relations(text, start, end, label):
    return {"text": text, "entities": [{"start_offset": start, "end_offset": end, "label": label}]}


def prodigy(text, start, end, label):
    span = {"start": start, "end": end, "label": label}
    return {"text": text, "tokens": [{"id": 0}], "spans": [span], "answer": "accept"}


def spacy_pair(text, start, end, label):
    return [text, {"entities": [[start, end, label]]}]


def spacy_doc(text, start, end, label):
    return {"text": text, "ents": [{"start": start, "end": end, "label": label}]}


def label_studio(text, start, end, label):
    value = {"start": start, "end": end, "text": text[start:end], "labels": [label]}
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": [{"value": value, "type": "labels"}]}]}


def label_studio_min(text, start, end, label):
    return {"text": text, "label": [{"start": start, "end": end, "labels": [label]}]}


FILES = {
    "blank lines.tsv": token_rows("{word}\t{tag}", between="\n"),
    "header.tsv": token_rows("{word}\t{tag}", "token\ttag\n", "\n"),
    "tags first.bio": token_rows("{tag}\t{word}", between="\n"),
    "quoted.tsv": token_rows('{word}\t"{tag}"', "", "\n", quoted),
    "blank lines.csv": token_rows("{word},{tag}", "", "\n", quoted),
    "blank cells.csv": token_rows("{word},{tag}", "word,label\n", ",\n", quoted),
    "ids.csv": token_rows("{number},{word},{tag}", "sentence_id,words,labels\n", quote=quoted),
    "bare ids.csv": token_rows("{number},{word},{tag}", quote=quoted),
    "first row.csv": token_rows("{first},{word},NN,{tag}", "Sentence #,Word,POS,Tag\n", quote=quoted),
    "nested.tsv": token_rows("{index}\t{word}\t{tag}\t{inner}", "#\tsource\n", "\n"),
    "doccano.jsonl": json_lines(span_rows(doccano)),
    "doccano relations.jsonl": json_lines(span_rows(doccano_with_relations)),
    "prodigy.jsonl": json_lines(span_rows(prodigy)),
    "spacy.json": json.dumps(span_rows(spacy_pair)),
    "spacy docs.jsonl": json_lines(span_rows(spacy_doc)),
    "label studio.json": json.dumps(span_rows(label_studio), indent=1),
    "label studio min.json": json.dumps(span_rows(label_studio_min)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_sentences(name, file):
    assert load(file(name, FILES[name]), "tagging") == SENTENCES


def test_numbered_columns_do_not_make_one_word_sentences(file):
    assert load(file("a.tsv", FILES["blank lines.tsv"]), "tagging", text=1, label=2) == SENTENCES
    with pytest.raises(InputError, match="nothing shows where a sentence ends"):
        load(file("a.csv", token_rows("{word},{tag}", "word,tag\n", quote=quoted)), "tagging")


def test_a_lone_numbered_column_of_tokens_can_be_tagged_but_not_learnt_from(file):
    path = file("a.csv", "Go\nto\nLima\n\nWe\nleft\n")
    examples = read_inputs(path, Columns(text=1), prefer_tokens=True)
    assert [example["tokens"] for example in examples] == [["Go", "to", "Lima"], ["We", "left"]]
    with pytest.raises(InputError, match="no tags column"):
        load(path, "tagging", text=1)


def test_a_blank_token_and_ragged_extra_columns(file):
    assert load(file("a.conll", "a\tO\n \tO\nb\tB-X\n"), "tagging")[0]["tokens"] == ["a", " ", "b"]
    line = "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_"
    assert len(load(file("a.conllu", f"{line}\tgo.01\n\n{line}\tgo.01\tV\n"), "tagging")) == 2


@pytest.mark.parametrize("tags", ["B_X I_X O B_X", "B I O B", "PER PER O PER"])
def test_other_ways_to_mark_spans_get_span_f1(tags):
    truth = tags.split()
    prediction = list(truth)
    prediction[1] = "O"
    scores = TaggingMetric().compute(predictions=[prediction], references=[truth])
    assert scores["accuracy"] == 0.75
    assert scores["f1"] == 0.5


def test_tags_that_are_numbers_get_a_notice(caplog):
    load([{"tokens": ["a", "b"], "ner_tags": [0, 3]}], "tagging")
    assert "Span F1 needs their names" in caplog.text


def test_spans_that_overlap_or_cut_a_word_are_counted(caplog):
    rows = load([{"text": "Old Town Cafe opens", "label": [[0, 13, "ORG"], [0, 8, "LOC"], [14, 18, "ACT"]]}], "tagging")
    assert rows[0]["tags"] == ["B-ORG", "I-ORG", "I-ORG", "B-ACT"]
    assert "1 span(s) ended inside a word and were widened" in caplog.text
    assert "1 span(s) overlapped a longer one and were left out" in caplog.text
    with pytest.raises(InputError, match="does not fit the text"):
        load([{"text": "Old", "label": [[0, 13, "ORG"]]}], "tagging")


def test_offsets_that_a_browser_counted():
    row = {"text": "😀 in Lima now", "label": [{"start": 6, "end": 10, "text": "Lima", "labels": ["LOC"]}]}
    assert load([row], "tagging")[0]["tags"] == ["O", "O", "B-LOC", "O"]


@given(st.lists(st.tuples(st.text("aé1Я", min_size=1, max_size=4), st.booleans()), min_size=1, max_size=6))
def test_spans_of_whole_words_come_back(words):
    text = ""
    items = []
    marked_positions = set()
    for position, (word, is_marked) in enumerate(words):
        if is_marked:
            items.append(Span(len(text), len(text) + len(word), "X"))
            marked_positions.add(position)
        text += f"{word}  "
    tokens, tags = spans_as_tags(text, items, Record("", Fields()), Counter())
    assert tokens == [word for word, _ in words]
    assert {start for _, start, _ in spans(tags)} == marked_positions


@pytest.mark.slow
@pytest.mark.parametrize("name", ["word2vec", "cvt", "gpt"])
def test_a_model_that_learnt_from_spans_answers_in_them(name, tmp_path):
    rows = [
        {"text": "We like  Lima's cafés.", "label": [[9, 13, "LOC"]]},
        {"text": "Old Town, we like", "label": [[0, 8, "ORG"]]},
    ]
    model = hf_pretrain.train(name, rows * 8, tmp_path, task="tagging", size="tiny", set={"max_steps": 80})
    results = hf_pretrain.predict(model, texts=[row["text"] for row in rows])
    for row, result in zip(rows, results, strict=True):
        [(start, end, label)] = row["label"]
        [entity] = result["entities"]
        assert 0.5 < entity.pop("score") <= 1
        assert entity == {"start": start, "end": end, "text": row["text"][start:end], "label": label}
