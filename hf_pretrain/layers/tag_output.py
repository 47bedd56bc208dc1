"""From tokens to words and back, and the last layer of every tagger."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .crf import Crf
from .exporting import is_exporting, stable_order
from .feature_table import COLUMNS, FeatureTable


class Words:
    """The words of a batch of tokens, padded on the right.

    `word_features` (batch, tokens, columns) are positive at a word's first token, negative at its others, and zero at
    special tokens. Without them, each token is a word.
    """

    def __init__(self, mask: Tensor, word_features: Tensor | None = None) -> None:
        if word_features is not None:
            word_features = word_features.long().reshape(*mask.shape, COLUMNS)  # An empty text's have no columns.
        roles = mask.long() if word_features is None else word_features[..., 0].sign() * mask
        counts = (roles > 0).cumsum(1)
        self._index, self._is_later = (counts - 1).clamp(min=0), roles < 0
        self._is_inside, lengths = (roles != 0) & (counts > 0), (roles > 0).sum(1, keepdim=True)
        self._firsts = stable_order(roles <= 0)[:, : None if is_exporting() else max(int(lengths.max()), 1)]
        self.mask = torch.arange(self._firsts.shape[1], device=mask.device) < lengths
        self._features = word_features

    @property
    def features(self) -> Tensor:
        """(batch, words, columns), zero at padding."""
        if self._features is None:
            warnings.warn(
                "This tagger reads `word_features`. Pass everything that its tokenizer returns.", stacklevel=1
            )
            return self.mask.new_zeros(*self.mask.shape, COLUMNS, dtype=torch.long)
        return self._features.gather(1, self._firsts[..., None].expand(-1, -1, COLUMNS)) * self.mask[..., None]

    def labels(self, labels: Tensor) -> Tensor:
        """Those of the words' first tokens, and -100 at padding."""
        return labels.long().gather(1, self._firsts).masked_fill(~self.mask, -100)

    def mean(self, states: Tensor) -> Tensor:
        """(batch, tokens, size) -> (batch, words, size), zero at padding."""
        weights = self._is_inside.to(states.dtype)
        weights = weights / torch.zeros_like(weights).scatter_add(1, self._index, weights).clamp(min=1).gather(
            1, self._index
        )
        pooled = states.new_zeros(*self.mask.shape, states.shape[2])
        return pooled.scatter_add(1, self._index[..., None].expand_as(states), states * weights[..., None])

    def spread(self, logits: Tensor, continuations: Sequence[int]) -> Tensor:
        """(batch, words, labels) -> (batch, tokens, labels). A word's later tokens continue its span."""
        logits = logits.gather(1, self._index[..., None].expand(-1, -1, logits.shape[2]))
        best = logits.argmax(-1, keepdim=True)
        wanted = torch.where(self._is_later[..., None], best.new_tensor(continuations)[best], best)
        return logits.scatter(2, best, logits.gather(2, wanted)).scatter(2, wanted, logits.gather(2, best))


class TagOutput(nn.Module):
    """Turns a head's `size` scores for each word into the loss and the logits. Decoding keeps to BIO.

    Args:
        has_crf: False trains each word's tag by itself.
        by_state: The scores are of the CRF's states even so, and not of the labels.
        feature_count: The rows of a table of sparse features, which adds to the scores.
    """

    def __init__(
        self,
        names: Sequence[str],
        has_crf: bool,
        by_state: bool = False,
        feature_count: int = 0,
        miss_cost: float = 0.0,
    ) -> None:
        super().__init__()
        self.crf, self.has_crf, self.miss_cost = Crf(names, learns=has_crf), has_crf, miss_cost
        self.size = self.crf.size if has_crf or by_state else len(names)
        self.table = FeatureTable(feature_count, self.size) if feature_count else None

    def emissions(self, scores: Tensor, words: Words) -> Tensor:
        scores = scores.float() if self.table is None else scores + self.table(words.features).float()
        return scores if self.size == self.crf.size else scores[..., self.crf.states.labels]

    def forward(self, scores: Tensor, words: Words, labels: Tensor | None = None) -> tuple[Tensor | None, Tensor]:
        """`scores` (batch, words, size) and `labels` (batch, tokens) -> the loss, logits (batch, tokens, labels)."""
        emissions, loss = self.emissions(scores, words), None
        each = self.crf.by_label(emissions) if self.size == self.crf.size else emissions[..., : self.size]
        if labels is not None:
            labels = words.labels(labels)
            if self.has_crf:
                total = self.crf.loss(emissions, labels, words.mask, self.miss_cost).sum()
            else:
                total = F.cross_entropy(each.flatten(0, 1), labels.flatten(), reduction="sum")
            loss = total / (labels >= 0).sum().clamp(min=1)
        if not self.training:
            each = self.crf.decode(emissions, words.mask)
        elif self.has_crf and labels is None:
            # Trainer makes its own loss from these, which must then reach the transitions.
            each = self.crf.by_label(self.crf.marginals(emissions, words.mask))
        return loss, words.spread(each, self.crf.states.continuations)
