"""Word2vec's settings."""

from ...base.configuration_base import VectorConfig


class Word2VecConfig(VectorConfig):
    """These are word2vec's settings. The defaults are those of the authors' program.

    Attributes:
        architecture: `skip-gram` or `cbow`.
        objective: `negative-sampling`, `hierarchical-softmax` or `softmax`.
        hidden_size: The length of a word's vector.
        window: The most neighbours on each side.
        shrink_window: Draw each centre's radius uniformly from 1 to `window`.
        negatives: Noise words per prediction.
        share_negatives: Skip-gram draws one set of noise words for a centre's whole window instead of one per
            pair. The expected gradient is the same and training is faster; the authors draw per pair.
        noise_exponent: Noise words are drawn in proportion to their count to this power.
        subsample: The threshold t above which frequent words are thinned out; 0 keeps every word.
        subsample_formula: `reference` keeps a word of frequency f with chance sqrt(t/f) + t/f; `paper`, sqrt(t/f).
        min_count: Rarer words are left out of the vocabulary.
        ngram_count: The words and word pairs for which a classifier has weights of its own. Training sets it.
    """

    model_type = "word2vec"

    architecture: str = "cbow"
    objective: str = "negative-sampling"
    hidden_size: int = 100
    window: int = 5
    shrink_window: bool = True
    negatives: int = 5
    share_negatives: bool = True
    noise_exponent: float = 0.75
    subsample: float = 1e-3
    subsample_formula: str = "reference"

    def check(self) -> None:
        super().check()
        self._check_choice("architecture", "skip-gram", "cbow")
        self._check_choice("objective", "negative-sampling", "hierarchical-softmax", "softmax")
        self._check_choice("subsample_formula", "reference", "paper")
        self._check_at_least(1, "window", "negatives")
        self._check_at_least(0, "subsample")
