"""A linear-chain conditional random field: Lafferty, McCallum and Pereira 2001.

A path's score is the sum of its words' emissions and of its transitions. Every function takes emissions
(batch, words, states), transitions (states + 1, states + 1), whose last row and column stand for the sentence's edge,
and a mask (batch, words) of the words that the chain passes through.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .exporting import Tensors, log_add_exp, scan

IMPOSSIBLE = -1e4  # Finite, so that no gradient is NaN.


class TagStates:
    """The states of the chain. In BIO, each span label is two of them, by whether the span goes on: BIOES.

    Attributes:
        labels: The label of each state. The first states are the labels themselves, where no span goes on.
        continuations: For each label, that of a further word of the same span.
        openings: For each label, that of a span's first word.
        allowed: Which state may follow which; the last is the sentence's edge.
        outside: The label `O`, if the labels mark spans.
    """

    def __init__(self, names: Sequence[str]) -> None:
        is_bio = all(name == "O" or name.startswith(("B-", "I-")) for name in names)
        ids, count = {name: index for index, name in enumerate(names) if is_bio}, len(names)
        self.continuations = [ids.get(f"I-{name[2:]}", index) for index, name in enumerate(names)]
        self.openings = [ids.get(f"B-{name[2:]}", index) for index, name in enumerate(names)]
        self.labels = [*range(count), *(index for index, name in enumerate(names) if f"I-{name[2:]}" in ids)]
        self.outside = ids.get("O")
        after_span = [self.openings[label] == label for label in self.labels] + [True]
        self.allowed = [
            [other == self.continuations[label] for other in self.labels] + [False] if state >= count else after_span
            for state, label in enumerate(self.labels)
        ] + [after_span]


def _arrivals(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """(batch, words + 1, states + 1): the log sum of the paths that lead to each state, before its emission."""
    steps, start = transitions.exp(), transitions[-1].expand(mask.shape[0], -1)
    if mask.shape[1] == 0:
        return start[:, None]

    def step(state: Tensors, word: Tensors) -> tuple[Tensors, Tensor]:
        (arrival,), (emission, is_word) = state, word
        scores = arrival + emission
        shift = scores.detach().amax(1, keepdim=True)
        following = ((scores - shift).exp() @ steps).clamp(min=1e-30).log() + shift
        arrival = torch.where(is_word[:, None], following, arrival)
        return (arrival,), arrival

    return torch.cat([start[:, None], scan(step, (start,), F.pad(emissions, (0, 1), value=IMPOSSIBLE), mask)[0]], 1)


def log_partition(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """(batch,): the log sum over all paths."""
    return _arrivals(emissions, transitions, mask)[:, -1, -1]


def log_marginals(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """(batch, words, states), by the forward-backward algorithm."""
    before = _arrivals(emissions, transitions, mask)[:, :-1, :-1]
    after = _arrivals(emissions.flip(1), transitions.T, mask.flip(1))[:, :-1, :-1].flip(1)
    return (before + emissions + after).log_softmax(-1)


def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """(batch, words): the states of the best path."""
    if mask.shape[1] == 0:
        return mask.long()
    emissions, transitions = emissions.detach(), transitions.detach()
    edge, into = len(transitions) - 1, transitions.T.contiguous()
    stay = torch.arange(edge + 1, device=mask.device)

    def forward(state: Tensors, word: Tensors) -> tuple[Tensors, Tensor]:
        (best,), (emission, is_word) = state, word
        scores, source = (best[:, None] + into).max(2)
        best = torch.where(is_word[:, None], scores + emission, best)
        best = best - best.amax(1, keepdim=True)  # A long document's sum would outgrow float32's precision.
        return (best,), torch.where(is_word[:, None], source, stay)

    def backward(state: Tensors, word: Tensors) -> tuple[Tensors, Tensor]:
        return (word[0].gather(1, state[0]),), state[0][:, 0]

    start = (stay != edge).expand(mask.shape[0], -1) * IMPOSSIBLE
    sources, best = scan(forward, (start,), F.pad(emissions, (0, 1), value=IMPOSSIBLE), mask)
    last = (best + transitions[:, edge]).argmax(1, keepdim=True)
    return scan(backward, (last,), sources.flip(1))[0].flip(1).clamp(max=edge - 1)


class Crf(nn.Module):
    """For the tags called `names`. Without `learns`, it has no weights and only forbids what BIO forbids."""

    def __init__(self, names: Sequence[str], learns: bool = True) -> None:
        super().__init__()
        self.states = TagStates(names)
        self.size = len(self.states.labels)
        self.transitions = nn.Parameter(torch.zeros(self.size + 1, self.size + 1)) if learns else None

    @property
    def tensors_starting_at_zero(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def _chain(self, emissions: Tensor) -> tuple[Tensor, Tensor]:
        allowed = torch.tensor(self.states.allowed, device=emissions.device)
        learnt = 0.0 if self.transitions is None else self.transitions.float()
        return emissions.float(), torch.where(allowed, learnt, IMPOSSIBLE)

    def gold_states(self, labels: Tensor) -> Tensor:
        """(batch, words, states): those that agree with `labels`. A negative label agrees with all."""
        known, previous = labels.clamp(min=0), F.pad(labels, (1, 0), value=len(self.states.openings))[:, :-1]
        continuations = labels.new_tensor([*self.states.continuations, -1])
        # As conlleval has it, an I- that continues nothing begins a span.
        continues = (previous < 0) | (continuations[previous.clamp(min=0)] == known)
        known = torch.where(continues, known, labels.new_tensor(self.states.openings)[known])
        return (known[..., None] == labels.new_tensor(self.states.labels)) | (labels[..., None] < 0)

    def costs(self, gold: Tensor, margin: float, miss_cost: float) -> Tensor:
        """What softmax-margin training (Gimpel and Smith 2010) adds to each wrong state's emission."""
        is_outside = torch.tensor([label == self.states.outside for label in self.states.labels], device=gold.device)
        return ~gold * (margin + miss_cost * is_outside)

    def loss(self, emissions: Tensor, labels: Tensor, mask: Tensor, miss_cost: float = 0.0) -> Tensor:
        """(batch,): the negative log-likelihood of `labels` (batch, words), which are padded on the right."""
        (emissions, transitions), gold = self._chain(emissions), self.gold_states(labels)
        both = torch.cat([emissions + self.costs(gold, 0.0, miss_cost), emissions.masked_fill(~gold, IMPOSSIBLE)])
        with torch.autocast(mask.device.type, enabled=False):
            every, agreeing = log_partition(both, transitions, mask.repeat(2, 1)).chunk(2)
        return every - agreeing

    def marginals(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """The log probability of each state at each word."""
        with torch.autocast(mask.device.type, enabled=False):
            return log_marginals(*self._chain(emissions), mask)

    def by_label(self, scores: Tensor) -> Tensor:
        """Log probabilities (..., states) -> (..., labels)."""
        count = len(self.states.openings)
        going_on = torch.tensor(self.states.labels[count:], dtype=torch.long, device=scores.device)
        return scores[..., :count].index_copy(-1, going_on, log_add_exp(scores[..., going_on], scores[..., count:]))

    def best_labels(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """(batch, words)."""
        path = viterbi(*self._chain(emissions), mask)
        return path.new_tensor(self.states.labels)[path]

    def decode(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """Logits (batch, words, labels) whose argmax is the best path, so that a pipeline needs no decoder of its own.

        They are the log marginals, but that a label which is likelier than the path's is lowered to just below it.
        """
        logits, chosen = self.by_label(self.marginals(emissions, mask)), self.best_labels(emissions, mask)[..., None]
        top = logits.gather(2, chosen)
        return logits.minimum(top - 1e-3).scatter(2, chosen, top)
