"""A tagger's teacher: a linear CRF on the encoder's states and on the words themselves."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers.crf import Crf
from ...linear.crf import Sentence, fit_crf
from ...linear.crf_settings import CrfSettings
from .lessons import trust
from .passages import NO_WORD, Passage

# A cost for missed entities, which suits a tagger, made a teacher worse.
_SETTINGS = CrfSettings(miss_cost=0.0, vector_norm=9.0)
_LEAST_LOGIT = -12.0
_HELD_OUT_EVERY = 4  # Every so-manieth sentence is held out, to find how far the teacher can be trusted.
_BITS_OF_A_HASH = 32


def _keys(passage: Passage) -> Tensor:
    """Return sparse features (words, 5): the word, its neighbours, and its first and last token."""
    tokens_by_word: dict[int, list[int]] = {}
    for token, word in zip(passage.inputs["input_ids"], passage.words, strict=True):
        if word != NO_WORD:
            tokens_by_word.setdefault(word, []).append(token)
    spellings = list(tokens_by_word.values())
    words = torch.tensor([crc32(np.array(tokens, np.int64).tobytes()) for tokens in spellings])
    firsts = torch.tensor([tokens[0] for tokens in spellings])
    lasts = torch.tensor([tokens[-1] for tokens in spellings])
    columns = [words, F.pad(words, (1, -1)), F.pad(words, (-1, 1)), firsts, lasts]
    return torch.stack([column + (number << _BITS_OF_A_HASH) for number, column in enumerate(columns)], 1)


def _names_that_hold(names: Sequence[str], labels: list[Tensor]) -> list[str]:
    """Return the tags' names if the labels keep to BIO. Otherwise return numbers, of which the CRF assumes nothing."""
    crf = Crf(names, learns=False)
    label_of_state = torch.tensor(crf.states.labels)
    for sentence in labels:
        as_bio = label_of_state[crf.gold_states(sentence[None])[0].int().argmax(1)]
        if not as_bio.equal(sentence):
            return [str(number) for number in range(len(names))]
    return list(names)


class TagTeacher:
    """This teacher knows which tags may follow which, as the tagger that it teaches does not.

    Args:
        names: Those of the tags.
        passages: The labelled sentences.
        states: For each, (words, size).
        labels: For each, (words,).
    """

    def __init__(
        self, names: Sequence[str], passages: list[Passage], states: list[Tensor], labels: list[Tensor]
    ) -> None:
        self._names = _names_that_hold(names, labels)
        self._sentences = list(map(Sentence, map(_keys, passages), states, labels))
        self._crf = Crf(self._names).requires_grad_(False)
        self.weight = self._held_out_weight()
        self._fit(self._sentences)

    def logits(self, passage: Passage, states: Tensor) -> Tensor:
        """Return the log of each tag's marginal probability (words, labels)."""
        return self._logits(Sentence(_keys(passage), states, torch.zeros(0)))

    def _fit(self, sentences: list[Sentence]) -> None:
        self._fitted = fit_crf(sentences, self._names, _SETTINGS)
        self._crf.load_state_dict({"transitions": self._fitted.transitions})

    def _logits(self, sentence: Sentence) -> Tensor:
        emissions = self._fitted.emissions(sentence)[None]  # (1, words, states)
        marginals = self._crf.marginals(emissions, torch.ones(emissions.shape[:2], dtype=torch.bool))
        return self._crf.by_label(marginals)[0].clamp(min=_LEAST_LOGIT)

    def _held_out_weight(self) -> float:
        if len(self._sentences) < _HELD_OUT_EVERY:
            return 0.0
        held_out = self._sentences[::_HELD_OUT_EVERY]
        self._fit([sentence for row, sentence in enumerate(self._sentences) if row % _HELD_OUT_EVERY])
        expected = torch.cat([sentence.labels for sentence in held_out])
        answers = torch.cat([self._logits(sentence).argmax(1) for sentence in held_out])
        return trust(int((answers != expected).sum()), len(expected) - int(expected.bincount().max()))
