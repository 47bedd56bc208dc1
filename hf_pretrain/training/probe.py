"""Starts a linear classifier at its optimum on the frozen encoder (Kumar et al. 2022).

With few labels this is most of what can be learnt, and fine-tuning then cannot be led astray by a random head.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..evaluation.baselines import fit_logistic
from ..layers.normalization import Standardize

_STRENGTHS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0]


def can_probe(model: Any) -> bool:
    return (
        hasattr(model, "features")
        and not model.config.classifier_hidden_size
        and isinstance(model.classifier.norm, Standardize)
    )


@torch.no_grad()
def fit_linear_head(model: Any, features: Tensor, labels: Sequence[int], seed: int) -> float:
    """Fit the head's statistics and weights, and return C, the inverse of the L2 penalty on the summed loss."""
    head = model.classifier
    head.norm.fit(features)
    fitted = fit_logistic(head.norm(features.to(model.device)).cpu().numpy(), labels, _STRENGTHS, seed)
    weight, bias, strength = fitted.coef_, fitted.intercept_, fitted.C
    if len(fitted.classes_) == 2:
        # One logit becomes two opposite halves, whose squared norm is half as large.
        weight, bias, strength = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2, strength / 2
    head.output.weight[fitted.classes_] = torch.from_numpy(weight).to(head.output.weight)
    head.output.bias[fitted.classes_] = torch.from_numpy(bias).to(head.output.bias)
    return float(strength)
