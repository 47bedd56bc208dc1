"""Starts a linear classifier at the optimum of its own loss, on the frozen encoder."""

import numpy as np
import torch
from torch import Tensor

from ..._progress import progress
from ...base.heads import SequenceClassification
from ...data.copies import Groups, groups_of_rows
from ...data.encoding import Encoded
from ...data.examples import Example, batched
from ...data.labelled import split_sample
from ...evaluation.inference import run_model
from ...linear.logistic import fit_each_label, fit_logistic, search_strength

_STRENGTHS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
_MOST_EXAMPLES = 5000
_ROWS_AT_ONCE = 1024


def _class_of(row: Example) -> int:
    """Return a row's class, or the likeliest one if it has a teacher's probabilities."""
    if isinstance(row["labels"], tuple):
        return int(np.argmax(row["labels"]))
    return row["labels"]


def _sample(rows: list[Example], is_multi_label: bool, seed: int) -> tuple[list[Example], Groups]:
    """Return a stratified sample of the rows, and the group of each."""
    candidates = []
    for row, group in zip(rows, groups_of_rows(rows), strict=True):
        stratum = None if is_multi_label else _class_of(row)
        candidates.append({"label": stratum, "row": row, "group": group})
    chosen, _ = split_sample(candidates, _MOST_EXAMPLES, seed)
    return [candidate["row"] for candidate in chosen], np.array([candidate["group"] for candidate in chosen])


def _features(model: SequenceClassification, rows: list[Example]) -> Tensor:
    """Return what the head reads: (rows, size)."""
    input_names = ("input_ids", *model.extra_inputs)
    inputs = [Encoded({name: row[name] for name in input_names}) for row in rows]
    features = []
    for batch in batched(progress(inputs, "Fitting the head", "texts"), _ROWS_AT_ONCE):
        features += run_model(model, batch, model.features)
    return torch.stack(features)


@torch.no_grad()
def fit_classifier_head(model: SequenceClassification, rows: list[Example], seed: int) -> float:
    """Fit the head's statistics and weights, and return the L2 penalty on the mean loss that cross-validation chose."""
    is_multi_label = model.config.is_multi_label
    sample, groups = _sample(rows, is_multi_label, seed)
    features = _features(model, sample)
    model.classifier.norm.fit(features)
    standardized = model.classifier.norm(features.to(model.device)).cpu().numpy()
    output = model.classifier.output

    if is_multi_label:
        truths = np.array([row["labels"] for row in sample]) > 0.5  # (rows, labels)
        heads = fit_each_label(standardized, truths, _STRENGTHS, groups, seed)
        output.load_state_dict({"weight": torch.from_numpy(heads.weight), "bias": torch.from_numpy(heads.bias)})
        return 1 / (heads.strength * truths.shape[1] * len(rows))  # The loss is a mean over the labels too.

    classes = [_class_of(row) for row in sample]
    strength = search_strength(standardized, classes, _STRENGTHS, groups, seed)
    head = fit_logistic(standardized, classes, strength)
    output.weight[head.classes] = torch.from_numpy(head.weight).to(output.weight)
    output.bias[head.classes] = torch.from_numpy(head.bias).to(output.bias)
    return 1 / (head.strength * len(rows))
