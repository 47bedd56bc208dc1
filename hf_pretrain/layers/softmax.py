"""The output layer that every language model shares: cheap in training, exact in evaluation."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from .linear import Linear, linear


def zipf_shares(size: int, device: torch.device) -> Tensor:
    """Each id's share of a text, if ids are in order of frequency."""
    return torch.log1p(1 / torch.arange(1, size + 1, device=device)) / math.log(size + 1)


def inclusion_probabilities(shares: Tensor, samples: int) -> Tensor:
    """Each word's chance of turning up in `samples` draws."""
    return -torch.expm1(samples * torch.log1p(-shares))


def sampled_losses(
    states: Tensor, targets: Tensor, inclusion: Tensor, look_up: Callable[[Tensor], Tensor], bias: Tensor | None = None
) -> Tensor:
    """The loss of predicting each of `targets` (tokens,) from `states` (tokens, size). `look_up` gives ids' rows.

    Each word joins a batch's shared candidates with its probability q of `inclusion`. Subtracting ln q from every
    logit makes the full softmax the optimum (Jean et al. 2015).
    """
    candidates = (torch.rand_like(inclusion) < inclusion).nonzero().squeeze(1)
    # One look-up for both, since each costs a gradient as large as the embedding matrix.
    rows, split = torch.cat([targets, candidates]), [len(targets), len(candidates)]
    target_weights, candidate_weights = look_up(rows).split(split)
    biases = (0 if bias is None else bias.index_select(0, rows)) - inclusion[rows].log()
    target_biases, candidate_biases = biases.split(split)
    true = ((states * target_weights).sum(1) + target_biases).float()
    others = linear(states, candidate_weights, candidate_biases).float()  # (tokens, candidates)
    return F.softplus(others.masked_fill_(targets[:, None] == candidates, -1e4).logsumexp(1) - true)


class WordSoftmax(Linear):
    """A linear decoder with a sampled training loss, which leaves its matrix free to be tied to the embeddings.

    Draws follow `counts` to the power 0.75, or Zipf's law over the ids while there are no counts.
    """

    counts: Tensor

    def __init__(self, size: int, vocab_size: int, samples: int) -> None:
        super().__init__(size, vocab_size)
        self.samples = samples
        self.register_buffer("counts", torch.zeros(vocab_size, dtype=torch.long))

    @property
    def tensors_starting_at_zero(self) -> list[Tensor]:
        return [self.counts]

    @property
    def is_sampling(self) -> bool:
        return self.training and 0 < self.samples < len(self.weight)

    def inclusion_probabilities(self) -> Tensor:
        if not self.counts.any():
            return inclusion_probabilities(zipf_shares(len(self.weight), self.weight.device), self.samples)
        shares = (self.counts + 1.0) ** 0.75
        return inclusion_probabilities(shares / shares.sum(), self.samples)

    def sampled_loss(self, states: Tensor, targets: Tensor) -> Tensor:
        """The summed loss of predicting `targets` (tokens,) from `states` (tokens, size)."""
        inclusion = self.inclusion_probabilities()
        return sampled_losses(states, targets, inclusion, lambda ids: self.weight.index_select(0, ids), self.bias).sum()
