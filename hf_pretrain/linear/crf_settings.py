"""The settings of a linear CRF. They are kept out of `crf.py`, whose compiler is slow to import."""

from typing import NamedTuple


class CrfSettings(NamedTuple):
    """The penalty, the costs and the length of a linear CRF's fit.

    Attributes:
        l2: The summed loss gains half this times the squared norm of the weights.
        margin: The cost of a wrong tag.
        miss_cost: The further cost of a wrong `O`. Without it, a tagger that has seen few entities finds too few.
        vector_norm: The length of a word's centred vector, beside sparse features of 1 each.
        iterations: The most iterations of L-BFGS.
    """

    l2: float = 0.6
    margin: float = 1.0
    miss_cost: float = 3.0
    vector_norm: float = 3.0
    iterations: int = 60
