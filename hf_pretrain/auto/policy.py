"""Every constant that `auto` goes by, each beside its reason."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Encoders(NamedTuple):
    """These are the default encoders. docs/results.md has the comparisons that chose them."""

    english: str
    other_languages: str


_SENTENCE_ENCODERS = Encoders("intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
_WORD_ENCODERS = Encoders("FacebookAI/roberta-base", "google-bert/bert-base-multilingual-cased")


@dataclass(frozen=True)
class Margins:
    """A simpler candidate is kept only if it beats the richer one by more than so many standard errors.

    The richer one nearly always does better on new text, so it has to lose by more than the luck of a few labels.
    """

    between_routes: float = 1
    frozen_over_tuned_tagger: float = 1
    spelling_over_word_vectors: float = 1
    labels_over_raw_text: float = 1


@dataclass(frozen=True)
class TextPolicy:
    """These constants are for classes, sets of labels and scores."""

    encoders: Encoders = _SENTENCE_ENCODERS

    # The route that needs no download.
    most_raw_texts: int = 10_000
    most_pseudo_scores: int = 600_000  # A fit takes as long as its raw texts times its labels.
    tokens_for_word_vectors: int = 20_000  # Word vectors from fewer are noise.

    # The encoder's linear head.
    ridge_penalty: float = 3.0
    fewest_embedded_raw_texts: int = 50  # Fewer are not worth a pass.
    most_embedded_raw_texts: int = 5000

    # Fine-tuning the encoder. Its head is cross-validated beforehand, on a part of the raw texts.
    epochs: int = 3
    fewest_steps: int = 30
    usual_steps: int = 60  # Even a few labels get these.
    most_steps: int = 1000
    tuning_work_share: float = 0.5  # The rest is for raw text.
    validation_raw_share: float = 0.25
    most_validation_raw_texts: int = 1500
    # Fine-tuning parts the classes further than it makes them surer. On five sets the log loss was least near this.
    confidence_after_tuning: float = 0.7
    texts_to_check_stock_class: int = 16

    # Cross-View Training in that fine-tuning. Together with the further steps, it paid a little on short questions and
    # commands, and nothing on reviews. So it gets only work that nothing else wants.
    cross_view_steps: int = 120
    most_labels_for_cross_view: int = 500
    fewest_raw_texts_for_cross_view: int = 1000
    cross_view_passes: float = 3  # On a raw batch, for each step. A view is short.

    # Shares of what is left of `--minutes`.
    word_route_time_share: float = 0.25  # If an encoder follows.
    labelled_time_share: float = 0.6  # For embedding the labelled texts.
    encoder_time_share: float = 0.8  # For all its later passes. The rest is for its linear heads.
    fitting_time_share: float = 0.6  # Of a route's time for linear heads. The rest is for calibrating them.

    labels_for_estimate: int = 40  # With fewer, the user is warned.
    fewest_random_labels: int = 8  # Beside names or chosen labels, fewer give no estimate.
    labels_per_class_to_tune: int = 5  # With fewer on average, named classes keep the encoder frozen.

    # Texts like no class.
    flagged_share: float = 0.06  # Of the texts that do have a class.
    labels_for_scope: int = 40  # With fewer, the raw texts set that threshold.
    known_share_power: float = 2  # For the n-grams.


@dataclass(frozen=True)
class TagPolicy:
    """These constants are for taggers."""

    encoders: Encoders = _WORD_ENCODERS

    items_to_validate: int = 800  # No further fold is held out once this many spans, or words, have been.
    items_for_estimate: int = 50  # With fewer, the user is warned.
    outside_offsets: tuple[float, ...] = (0.0, -1.0, -2.0, -3.0, 1.0)  # To the score of `O`: precision against recall.
    offset_cost: float = 0.005  # A small lead is likely to be luck, so each step from zero must earn half a point.
    most_state_values: int = 500_000_000  # Of the frozen encoder. The fit holds two copies, which take 4 GB.

    # Fine-tuning the encoder, once for a fold and once on all the labels.
    epochs: int = 3
    fewest_steps: int = 60  # Fewer are not worth taking.
    usual_steps: int = 150
    most_steps: int = 1000
    passes_per_step: float = 5  # Training every layer on a batch costs as much as this many forward passes.

    # Cross-View Training, which also runs twice. With less text or fewer steps, it does not catch up with the CRF.
    cross_view_passages: int = 50
    cross_view_steps_per_passage: int = 2
    fewest_cross_view_steps: int = 400
    most_cross_view_steps: int = 6000
    cross_view_words: int = 20_000  # The most that the steps times a passage's mean length may come to.

    # Shares of what is left of `--minutes`.
    word_crf_time_share: float = 1 / 8
    first_fold_time_share: float = 1 / 4  # A CRF's one fold may overrun the route's share up to this.
    reading_time_share: float = 1 / 2
    encoder_crf_time_share: float = 1 / 2
    cross_view_time_share: float = 0.45
    cross_view_seconds: float = 120  # With less time left, it is not tried.


@dataclass(frozen=True)
class Policy:
    """These constants are for every task."""

    fewest_labelled_texts: int = 4  # Cross-validation needs these.
    ascii_share_for_english: float = 0.95  # Of the letters. The English encoders cannot read other scripts.

    # Work is counted in the tokens that an encoder of the reference size reads. This is 1.5 to 4 minutes of one core.
    work: float = 360_000
    reference_layers: int = 12
    reference_width: int = 384
    passes_per_step: float = 3  # Training the upper half on a batch costs as much as this many forward passes.
    word_vector_tokens: int = 40_000_000  # What Word2vec may read, in all its epochs.

    # With `--minutes`.
    word_vector_time_share: float = 0.25
    baseline_time_share: float = 0.15
    seconds_to_try_encoder: float = 10
    seconds_for_saving: float = 3
    spare_time_share: float = 0.05  # This much of the budget is kept for a machine that slows down.

    margins: Margins = field(default_factory=Margins)
    texts: TextPolicy = field(default_factory=TextPolicy)
    tags: TagPolicy = field(default_factory=TagPolicy)


POLICY = Policy()
