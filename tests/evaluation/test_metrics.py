import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities
from sklearn.metrics import accuracy_score, f1_score

from hf_pretrain import ClassificationMetric, TaggingMetric
from hf_pretrain.data.tag_schemes import spans


@given(st.lists(st.sampled_from(["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in "XY")]), max_size=10))
def test_spans_are_seqevals(tags):
    assert spans(tags) == {(kind, start, end + 1) for kind, start, end in get_entities(tags)}


@pytest.mark.parametrize("label_type", [int, str])
def test_classification_equals_scikit_learn(label_type):
    predictions = [*map(label_type, "0122310")]
    references = [*map(label_type, "0112210")]
    scores = evaluate.combine([ClassificationMetric()]).compute(predictions=predictions, references=references)
    expected = {
        "accuracy": accuracy_score(references, predictions),
        "f1": f1_score(references, predictions, average="macro"),
    }
    assert scores == pytest.approx(expected)


def test_tagging():
    scores = TaggingMetric().compute(
        predictions=[["B-X", "B-X", "O"], ["B-Y"]], references=[["B-X", "I-X", "O"], ["B-Y"]]
    )
    assert scores == pytest.approx({"accuracy": 3 / 4, "precision": 1 / 3, "recall": 1 / 2, "f1": 0.4})
    assert TaggingMetric().compute(predictions=[["NOUN", "X"]], references=[["NOUN", "VERB"]]) == {"accuracy": 0.5}
