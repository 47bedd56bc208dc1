"""GloVe's settings."""

from ...base.configuration_base import VectorConfig


class GloveConfig(VectorConfig):
    """These are GloVe's settings. The defaults are those of the authors' program.

    Attributes:
        hidden_size: The length of a word's vector.
        window: The neighbours on each side that count as co-occurring, each with the weight 1 / distance.
        min_count: Rarer words are left out of the vocabulary.
        x_max: The count from which a pair of words has the full weight in the loss.
        alpha: Below that, the weight is (count / x_max) to this power.
    """

    model_type = "glove"

    hidden_size: int = 50
    window: int = 15
    x_max: float = 100.0
    alpha: float = 0.75

    def check(self) -> None:
        super().check()
        self._check_at_least(1, "window")
        self._check_at_least(0, "alpha")
        if not self.x_max > 0:
            raise ValueError(f"x_max is {self.x_max!r}; it must be above 0.")
