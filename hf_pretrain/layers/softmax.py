"""The output layer that every language model shares: cheap in training, exact in evaluation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class WordSoftmax(nn.Linear):
    """A linear decoder with a sampled training loss, which leaves its matrix free to be tied to the embeddings.

    Each word joins a batch's shared candidates with probability q, its chance of turning up in `samples` draws.
    Subtracting ln q from every logit makes the full softmax the optimum (Jean et al. 2015). Draws follow `counts`
    to the power 0.75, or Zipf's law over the ids while there are no counts.
    """

    counts: Tensor

    def __init__(self, size: int, vocab_size: int, samples: int) -> None:
        super().__init__(size, vocab_size)
        self.samples = samples
        self.register_buffer("counts", torch.zeros(vocab_size, dtype=torch.long))

    @property
    def is_sampling(self) -> bool:
        return self.training and 0 < self.samples < len(self.weight)

    def inclusion_probabilities(self) -> Tensor:
        if bool(self.counts.any()):
            shares = (self.counts + 1.0) ** 0.75
            shares = shares / shares.sum()
        else:
            ranks = torch.arange(1, len(self.weight) + 1, device=self.weight.device)
            shares = torch.log1p(1 / ranks) / math.log(len(ranks) + 1)
        return -torch.expm1(self.samples * torch.log1p(-shares))

    def sampled_loss(self, states: Tensor, targets: Tensor) -> Tensor:
        """The summed loss of predicting `targets` (tokens,) from `states` (tokens, size)."""
        inclusion = self.inclusion_probabilities()
        candidates = (torch.rand_like(inclusion) < inclusion).nonzero().squeeze(1)
        # One look-up for both, since each costs a gradient as large as the table.
        rows, split = torch.cat([targets, candidates]), [len(targets), len(candidates)]
        target_weights, candidate_weights = self.weight.index_select(0, rows).split(split)
        target_biases, candidate_biases = (self.bias.index_select(0, rows) - inclusion[rows].log()).split(split)
        true = ((states * target_weights).sum(1) + target_biases).float()
        others = F.linear(states, candidate_weights, candidate_biases).float()  # (tokens, candidates)
        others = others.masked_fill_(targets[:, None] == candidates, -1e4)
        return F.softplus(others.logsumexp(1) - true).sum()
