"""What the offsets of spans count, which differs from tool to tool."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import json_lines, load

from hf_pretrain import InputError
from hf_pretrain.data.tag_schemes import spans

TOKENS = ["Send", "the", "saddle", "post", "to", "Oslo"]
TAGS = ["O", "O", "B-PART", "I-PART", "O", "B-TOWN"]
LENGTHS = {
    "characters": len,
    "UTF-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "CRLF as one": lambda text: len(text.replace("\r\n", "\n")),
    "both": lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2,
}


def entities(row):
    """Return the words of each entity in a tagged sentence."""
    return sorted(" ".join(row["tokens"][start:stop]) for _, start, stop in spans(row["tags"]))


@given(
    opening=st.lists(st.sampled_from(["😀", "\r\n", "Hello ", "é "]), max_size=3),
    counting=st.sampled_from(list(LENGTHS)),
    quotes_text=st.booleans(),
)
def test_any_way_of_counting_gives_the_same_entities(opening, counting, quotes_text):
    text = "".join(opening) + " Send the saddle post to Northwick today"
    length_of = LENGTHS[counting]
    items = []
    for name in ("saddle post", "Northwick"):
        start = length_of(text[: text.index(name)])
        item = {"start": start, "end": start + len(name), "label": "X"}
        if quotes_text:
            item["text"] = name
        items.append(item)
    [row] = load([{"text": text, "spans": items}], "tagging")
    assert entities(row) == ["Northwick", "saddle post"]


def test_offsets_that_fit_either_way_get_a_warning(caplog):
    [row] = load([{"text": "😀我在北京工作", "label": [[3, 5, "LOC"]]}], "tagging")
    assert entities(row) == ["北 京"]
    assert "whether an emoji counts as one character or as two" in caplog.text


@pytest.mark.parametrize(
    "row",
    [
        {"tokenized_text": TOKENS, "ner": [[2, 3, "PART"], [5, 5, "TOWN"]]},
        {"text": " ".join(TOKENS), "tokenized_text": TOKENS, "ner": [[2, 3, "PART"], [5, 5, "TOWN"]]},
        {"text": " ".join(TOKENS), "tokens": TOKENS, "spans": [[2, 4, "PART"], [5, 6, "TOWN"]]},
        {
            "tokens": TOKENS,
            "entities": [{"start": 2, "end": 4, "type": "PART"}, {"start": 5, "end": 6, "type": "TOWN"}],
        },
        {"text": " ".join(TOKENS), "tokens": TOKENS, "spans": [[9, 20, "PART"], [24, 28, "TOWN"]]},
        {"text": " ".join(TOKENS), "entities": [{"start": 9, "end": 20, "entity": "PART"}, [24, 28, "TOWN"]]},
    ],
)
def test_spans_of_tokens_or_of_characters(row, file):
    assert load(file("a.json", json.dumps([row])), "tagging") == [{"tokens": TOKENS, "tags": TAGS}]


def test_spans_of_tokens_whose_end_is_unclear_are_refused():
    with pytest.raises(InputError, match="nothing shows whether one includes its last number"):
        load([{"tokens": TOKENS, "spans": [[2, 3, "PART"]]}], "tagging")


@pytest.mark.parametrize("span", [[0, 4, None], [0, 4, " "], {"start": 0, "end": 4, "labels": []}])
def test_a_span_with_no_label_is_refused(span, file):
    with pytest.raises(InputError, match=r"line 1: the span .* has no label"):
        load(file("a.jsonl", json_lines([{"text": "Oslo", "spans": [span]}])), "tagging")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_brat(line_end, file, tmp_path):
    text = f"Hi there{line_end}Oslo and the saddle"
    start = text.index("Oslo")
    end = start + len("Oslo")
    file("one.txt", text)
    file("one.ann", f"T1\tTOWN {start} {end}\tOslo\nR1\tNear Arg1:T1 Arg2:T1\n")
    file("two.txt", "Not yet annotated")
    file("annotation.conf", "[entities]\nTOWN\n")
    examples = load(tmp_path, "tagging")
    assert [entities(example) for example in examples] == [["Oslo"]]
    assert len(examples.unlabelled) == 1


def test_a_document_with_very_many_spans():
    count = 50_000
    phrase = "Oslo and "
    text = phrase * count
    items = [[start, start + len("Oslo"), "X"] for start in range(0, len(text), len(phrase))]
    [row] = load([{"text": text, "spans": items}], "tagging")
    assert row["tags"] == ["B-X", "O"] * count
