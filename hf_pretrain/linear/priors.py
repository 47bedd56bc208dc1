"""How common each label is, before any feature is seen."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def label_prior(targets: NDArray[Any]) -> NDArray[Any]:
    """Return the share of the rows of `targets` (rows, labels) that have each label.

    Half a row is counted for and half a row against each label, so that no share is 0 or 1.
    """
    return (targets.sum(0) + 0.5) / (len(targets) + 1)


def log_odds(probabilities: NDArray[Any]) -> NDArray[Any]:
    """Return the logits whose sigmoids are `probabilities`."""
    return np.log(probabilities / (1 - probabilities))
