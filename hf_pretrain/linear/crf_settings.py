"""The settings of a linear CRF, apart from its fit, whose compiler is slow to import."""

from typing import NamedTuple


class CrfSettings(NamedTuple):
    """For a linear CRF.

    Attributes:
        l2: The summed loss gains half this times the squared norm of the weights.
        margin, miss_cost: The cost of a wrong tag, and the further cost of a wrong `O`. Without the second, a tagger
            that has seen few entities finds too few.
        vector_norm: The length of a word's centred vector, beside sparse features of 1 each.
    """

    l2: float = 0.6
    margin: float = 1.0
    miss_cost: float = 3.0
    vector_norm: float = 3.0
    iterations: int = 60
