"""Runs that an earlier release left unfinished. Opening one gives explicit rules, so no other code knows its age."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# Every new run's record has this entry, by which it is told from the runs of releases 8864285 and cd7c437.
CURRENT_MARK = {"keeps copies together": True}
# Release cd7c437 recorded no such entry.
_FINGERPRINTS = "fingerprints"


@dataclass(frozen=True)
class Rules:
    """These are the choices that a run must keep when it is resumed. The defaults are a new run's.

    Attributes:
        settings: Settings that take the place of the presets'. The user's `--set` still wins.
        skipped_layers: The layers of `TaskPreset` that do not apply, since they would change the model's shape.
        learns_words: Whether word vectors learn the words of a script without spaces.
        vectors_suit_task: Whether the word vectors that start an embedding matrix get their task's settings.
        repeats_small_text: Whether those vectors get more epochs on a small text, even if no task is known.
        matches_case_of_vectors: Whether a model that reads characters looks its words up as its vectors spell them.
        reuses_negatives: Whether word2vec's kernel may use a noise word in several windows.
        keeps_copies_together: Whether the copies of a text stay on one side of every split.
        keeps_saved_labels: Whether a saved head stays when the new rows have only some of its labels.
        separates_unlabelled_rows: Whether only the unlabelled rows of a partly labelled sheet are raw text.
        balances_pseudo_labels: Whether self-training keeps the classes in proportion.
        self_trains_on_held_out_texts: Whether held-out texts may get pseudo-labels.
        records_hub_token: Whether the run's record holds `--set hub_token`.
        not_compared: The names that `compare` leaves out of its default list.
        has_vector_controls: Whether `compare` also trains each method on its word vectors alone.
        classifiers_take_vectors: Whether `compare` gives its word vectors to a pre-trained model's new classifier.
    """

    settings: Mapping[str, object] = field(default_factory=dict)
    skipped_layers: frozenset[str] = frozenset()
    learns_words: bool = True
    vectors_suit_task: bool = True
    repeats_small_text: bool = True
    matches_case_of_vectors: bool = True
    reuses_negatives: bool = True
    keeps_copies_together: bool = True
    keeps_saved_labels: bool = True
    separates_unlabelled_rows: bool = True
    balances_pseudo_labels: bool = True
    self_trains_on_held_out_texts: bool = False
    records_hub_token: bool = False
    not_compared: frozenset[str] = frozenset()
    has_vector_controls: bool = True
    classifiers_take_vectors: bool = True


_RULES_OF_8864285 = Rules(
    skipped_layers=frozenset({"large_linear_start"}),
    repeats_small_text=False,
    matches_case_of_vectors=False,
    reuses_negatives=False,
    keeps_copies_together=False,
    keeps_saved_labels=False,
)
_RULES_OF_CD7C437 = Rules(
    settings={"self_training_share": 0.1, "self_training_rounds": None, "supervised_control": False},
    skipped_layers=frozenset({"tagger", "linear_start", "large_linear_start", "before_linear_start"}),
    learns_words=False,
    vectors_suit_task=False,
    repeats_small_text=False,
    matches_case_of_vectors=False,
    reuses_negatives=False,
    keeps_copies_together=False,
    keeps_saved_labels=False,
    separates_unlabelled_rows=False,
    balances_pseudo_labels=False,
    self_trains_on_held_out_texts=True,
    records_hub_token=True,
    not_compared=frozenset({"glove", "auto"}),
    has_vector_controls=False,
    classifiers_take_vectors=False,
)


def rules_of(record: str | os.PathLike[str]) -> Rules:
    """Return the rules of the unfinished run that the file `record` describes, or a new run's if there is none."""
    path = Path(record).expanduser()
    if not path.is_file():
        return Rules()
    entries = json.loads(path.read_text())
    if _FINGERPRINTS not in entries:
        return _RULES_OF_CD7C437
    if not CURRENT_MARK.keys() <= entries.keys():
        return _RULES_OF_8864285
    return Rules()


def can_reuse_job(record: Mapping[str, object]) -> bool:
    """Return whether a finished job of `compare` still counts.

    The baseline for tags in release cd7c437 was not CRFsuite. It is known by its size, which is null.
    """
    return record.get("bytes", 0) is not None
