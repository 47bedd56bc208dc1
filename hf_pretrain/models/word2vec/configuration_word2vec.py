"""Word2vec's settings."""

from ...base.configuration_base import VectorConfig
from ...base.subwords import LONGEST_SPELT_WORD


class Word2VecConfig(VectorConfig):
    """These are word2vec's settings. The defaults are those of the authors' program.

    Attributes:
        architecture: `skip-gram` or `cbow`.
        objective: `negative-sampling`, `hierarchical-softmax` or `softmax`.
        hidden_size: The length of a word's vector.
        window: The most neighbours on each side.
        shrink_window: Draw each centre's radius uniformly from 1 to `window`.
        negatives: Noise words per prediction.
        share_negatives: Use one set of noise words for a centre's whole window, and let the kernel use each noise
            word in several windows. Training is faster; the authors draw anew for every prediction.
        noise_exponent: Noise words are drawn in proportion to their count to this power.
        subsample: The threshold t above which frequent words are thinned out; 0 keeps every word.
        subsample_formula: `reference` keeps a word of frequency f with chance sqrt(t/f) + t/f; `paper`, sqrt(t/f).
        subwords: Train the vectors of character n-grams too, as fastText does, so that any word has a vector.
        min_subword_length: The fewest characters in such an n-gram. A word's start and its end each count as one.
        max_subword_length: The most.
        subword_buckets: The number of vectors that the n-grams are hashed into. With 0, a new model gets ten for each
            word of its vocabulary, and at most fastText's two million.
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
    subwords: bool = False
    min_subword_length: int = 3
    max_subword_length: int = 6
    subword_buckets: int = 0

    def check(self) -> None:
        super().check()
        self._check_choice("architecture", "skip-gram", "cbow")
        self._check_choice("objective", "negative-sampling", "hierarchical-softmax", "softmax")
        self._check_choice("subsample_formula", "reference", "paper")
        self._check_at_least(1, "window", "negatives")
        self._check_at_least(0, "subsample", "subword_buckets")
        self._check_at_least(1, "min_subword_length")
        if not self.min_subword_length <= self.max_subword_length <= LONGEST_SPELT_WORD:
            raise ValueError(
                f"max_subword_length is {self.max_subword_length}; it must be from min_subword_length, which is "
                f"{self.min_subword_length}, to {LONGEST_SPELT_WORD}."
            )
