"""Every constant that `auto` goes by, each beside its reason."""

from dataclasses import dataclass, field
from typing import NamedTuple


class FoldPlan(NamedTuple):
    """This is a number of folds, and the fewest steps that it is worth cutting each fine-tuning to for them."""

    folds: int
    fewest_steps: int


@dataclass(frozen=True)
class Margins:
    """A simpler candidate is kept only if it beats the richer one by more than so many standard errors.

    The richer one nearly always does better on new text, so it has to lose by more than the luck of a few labels.
    """

    # A fine-tuned encoder's folds are also short of time for raw text, which its final model is not.
    between_routes: float = 1
    frozen_over_tuned_classifier: float = 2
    frozen_over_tuned_tagger: float = 1
    spelling_over_word_vectors: float = 1


@dataclass(frozen=True)
class TextPolicy:
    """These constants are for classes, sets of labels and scores."""

    # The sample of raw texts that may get pseudo-labels.
    raw_texts_per_minute: int = 2000
    fewest_raw_texts: int = 500
    most_raw_texts: int = 10_000
    tokens_for_word_vectors: int = 20_000  # Word vectors from fewer are noise.

    # The encoder's linear head.
    max_length: int = 256
    ridge_penalty: float = 3.0
    texts_for_centre: int = 64  # Embedding them also gives the first measure of the encoder's pace.
    labelled_time_share: float = 0.2  # Embedding the labelled texts may take this much of the time that is left.
    frozen_raw_time_share: float = 0.7  # Without fine-tuning, embedding raw texts takes this much of the rest.
    fewest_embedded_raw_texts: int = 100
    most_embedded_raw_texts: int = 6000
    most_embedded_raw_texts_per_fold: int = 3000
    final_raw_text_factor: int = 3  # The final model gets this many times a fold's raw text.

    # Fine-tuning the encoder.
    epochs: int = 3
    batch_size: int = 16
    usual_steps: int = 60  # Even a few labels get these.
    passes_per_step: int = 4  # Training on a text costs as much as this many forward passes.
    seconds_to_start: float = 3
    texts_to_start: int = 128  # Each fine-tuning first reads these to centre its pooling.
    tuning_time_share_with_raw_text: float = 0.75
    fold_plans: tuple[FoldPlan, ...] = (FoldPlan(5, 100), FoldPlan(4, 80), FoldPlan(3, 40))

    labels_for_estimate: int = 40  # With fewer, the user is warned.


@dataclass(frozen=True)
class TagPolicy:
    """These constants are for taggers."""

    items_to_validate: int = 800  # No further fold is held out once this many spans, or words, have been.
    items_for_estimate: int = 50  # With fewer, the user is warned.
    outside_offsets: tuple[float, ...] = (0.0, -1.0, -2.0, -3.0, 1.0)  # To the score of `O`: precision against recall.
    offset_cost: float = 0.005  # A small lead is likely to be luck, so each step from zero must earn half a point.

    # Shares of the time that is left.
    word_crf_time_share: float = 1 / 8
    reading_time_share: float = 1 / 3
    encoder_crf_time_share: float = 1 / 5
    cross_view_time_share: float = 0.45  # It is trained twice: for one fold, and on all the labels.

    # The frozen encoder always reads this many times the held-out passages, and then what time and memory allow.
    fewest_read_per_held_out: float = 1.5
    most_state_values: int = 120_000_000  # The fit holds two copies.

    # Fine-tuning the encoder.
    epochs: int = 3
    batch_size: int = 8
    fewest_steps: int = 60  # Fewer are not worth taking.
    usual_steps: int = 150
    most_steps: int = 1000
    passes_per_step: int = 5  # Training on a batch costs as much as this many forward passes.
    seconds_per_step_overhead: float = 0.03  # A GPU or a small encoder spends more on this than on its passes.
    trainings_to_plan_for: float = 2.2  # They are one fold and the final model, with a tenth to spare.

    # Cross-View Training. With less time or text, it does not catch up with the linear CRF.
    cross_view_seconds: float = 120
    cross_view_passages: int = 50
    cross_view_steps_per_passage: int = 2
    fewest_cross_view_steps: int = 400
    most_cross_view_steps: int = 6000


@dataclass(frozen=True)
class Policy:
    """These constants are for every task."""

    default_minutes: float = 5
    fewest_labelled_texts: int = 4  # Cross-validation needs these.
    word_vector_time_share: float = 0.25
    seconds_for_saving: float = 3
    spare_time_share: float = 0.1  # This much of the budget is kept for a machine that slows down.

    english_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    multilingual_encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    ascii_share_for_english: float = 0.95  # Of the letters. The English encoder cannot read other scripts.
    seconds_to_try_encoder: float = 10

    margins: Margins = field(default_factory=Margins)
    texts: TextPolicy = field(default_factory=TextPolicy)
    tags: TagPolicy = field(default_factory=TagPolicy)


POLICY = Policy()
