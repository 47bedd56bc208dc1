"""Starts a linear classifier at its optimum on the frozen encoder (Kumar et al. 2022).

With few labels this is most of what can be learnt, and fine-tuning then cannot be led astray by a random head.
"""

import numpy as np
import torch
from transformers import PreTrainedConfig

from .._progress import progress
from ..base.heads import SequenceClassification
from ..data.copies import groups_of_rows
from ..data.encoding import Encoded
from ..data.examples import Example, batched
from ..data.labelled import split_sample
from ..evaluation.inference import run_model
from ..hub.registration import model_classes

_STRENGTHS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
_MOST_EXAMPLES = 5000


def can_probe(config: PreTrainedConfig, head: str) -> bool:
    is_shared_head = issubclass(model_classes(config)[head], SequenceClassification)
    is_linear = (
        is_shared_head and config.classifier_norm in ("standardize", "cosine") and not config.classifier_hidden_size
    )
    return is_linear or (not is_shared_head and getattr(config, "pool_embeddings", False))


def _class_of(row: Example) -> int:
    return int(np.argmax(row["labels"])) if isinstance(row["labels"], tuple) else row["labels"]


@torch.no_grad()
def fit_linear_head(model: SequenceClassification, rows: list[Example], seed: int) -> float:
    """Fit the head's statistics and weights, and return the L2 penalty on the mean loss that cross-validation chose."""
    from ..evaluation.baselines import fit_each_label, fit_logistic  # scikit-learn is slow to import.

    is_multi_label = model.config.is_multi_label
    candidates = [
        {"label": None if is_multi_label else _class_of(row), "row": row, "group": group}
        for row, group in zip(rows, groups_of_rows(rows), strict=True)
    ]
    sample = split_sample(candidates, _MOST_EXAMPLES, seed)[0]
    groups = np.array([one["group"] for one in sample])
    inputs = [Encoded({name: one["row"][name] for name in ("input_ids", *model.extra_inputs)}) for one in sample]
    batches = batched(progress(inputs, "Fitting the head", "texts"), 1024)
    features, head = (
        torch.stack([row for batch in batches for row in run_model(model, batch, model.features)]),
        model.classifier,
    )
    head.norm.fit(features)
    standardized = head.norm(features.to(model.device)).cpu().numpy()
    if is_multi_label:
        truths = np.array([one["row"]["labels"] for one in sample]) > 0.5
        weight, bias, strength = fit_each_label(standardized, truths, _STRENGTHS, groups, seed)
        head.output.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
        return 1 / (strength * truths.shape[1] * len(rows))  # The loss is a mean over the labels too.
    fitted = fit_logistic(standardized, [one["label"] for one in sample], _STRENGTHS, groups, seed)
    weight, bias, strength = fitted.coef_, fitted.intercept_, fitted.C
    if len(fitted.classes_) == 2:
        # One logit becomes two opposite halves, whose squared norm is half as large.
        weight, bias, strength = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2, strength / 2
    head.output.weight[fitted.classes_] = torch.from_numpy(weight).to(head.output.weight)
    head.output.bias[fitted.classes_] = torch.from_numpy(bias).to(head.output.bias)
    return 1 / (float(strength) * len(rows))
