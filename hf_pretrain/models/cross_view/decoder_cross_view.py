"""The translator: an LSTM, and three attention layers with a softmax each that all read one pass of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...base.losses import IGNORED
from ...base.recurrent_base import RecurrentCache
from ...layers.dropout import dropout
from ...layers.linear import Linear
from ...layers.pooling import pool
from ...layers.recurrent import Lstm
from .configuration_cross_view import CrossViewConfig
from .encoder_cross_view import Views
from .heads_cross_view import Head

# In the order of their ids. The end token also starts a translation.
TARGET_TOKENS = ("<pad>", "</s>")
PAD, END = range(2)


def standardized(states: Tensor) -> Tensor:
    """A new LSTM's states are so small that the decoder would long ignore them."""
    return 0.5 * F.layer_norm(states, states.shape[-1:])


class Attention(nn.Module):
    """alpha_j ~ exp(e_j' W d_t);  a_t = tanh(W_a [sum_j alpha_j e_j; d_t]);  logits = W_s a_t."""

    def __init__(self, source_size: int, config: CrossViewConfig) -> None:
        super().__init__()
        # The second half is W_a's part for the context, applied before the weighted sum.
        self.source = Linear(source_size, 2 * config.decoder_size, bias=False)
        self.state = Linear(config.decoder_size, config.decoder_size)
        self.softmax = Linear(config.decoder_size, config.target_vocab_size)

    def forward(self, states: Tensor, memory: Tensor, mask: Tensor, attention_dropout: float = 0.0) -> Tensor:
        """`states` (batch, steps, size) and `memory`, which is `source` of the encoder's -> a_t, of the same shape."""
        keys, values = memory.chunk(2, -1)
        weights = (states @ keys.mT).masked_fill(~mask[:, None], -1e4).softmax(-1) * mask[:, None]
        return (dropout(weights, attention_dropout).to(values.dtype) @ values + self.state(states)).tanh()


class Translator(Head):
    """Labels are target ids that close with the end token."""

    layers: Any  # A ModuleList of `Lstm`.

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.config, source, size = config, sum(config.layer_sizes[1:]), config.decoder_size
        self.embeddings = nn.Embedding(config.target_vocab_size, size)
        self.start = Linear(source, size * config.decoder_layers)
        self.layers = nn.ModuleList(Lstm(size, size) for _ in range(config.decoder_layers))
        self.primary = Attention(source, config)
        self.students = nn.ModuleDict({name: Attention(source, config) for name in ("dropped", "future")})

    def first_state(self, source: Tensor, mask: Tensor) -> RecurrentCache:
        cells = self.start(pool(source, mask, "mean"))[None].chunk(len(self.layers), -1)
        return RecurrentCache([(cell.tanh().contiguous(), cell.contiguous()) for cell in cells])

    def read(self, previous: Tensor, cache: RecurrentCache, noise: float = 0.0) -> tuple[Tensor, RecurrentCache]:
        """d_t (batch, steps, size) after each of the `previous` tokens, and the state after the last."""
        states, carried = self.embeddings(previous), []
        for lstm, state in zip(self.layers, cache.states, strict=True):
            states, state = lstm.read(dropout(states, noise), state)
            carried.append(state)
        return states, RecurrentCache(carried, cache.positions + previous.shape[1])

    def _forced(self, source: Tensor, views: Views, labels: Tensor) -> Tensor:
        previous = F.pad(labels.clamp(min=PAD), (1, -1), value=END)
        return self.read(previous, self.first_state(source, views.mask), views.noise)[0]

    @staticmethod
    def _loss(attention: Attention, outputs: Tensor, labels: Tensor, noise: float, smoothing: float = 0.0) -> Tensor:
        scored = labels > PAD
        logits = attention.softmax(dropout(outputs[scored], noise)).float()
        return F.cross_entropy(logits, labels[scored], reduction="sum", label_smoothing=smoothing) / max(len(logits), 1)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        source = standardized(views.full)
        outputs = self.primary(self._forced(source, views, labels), self.primary.source(source), views.mask)
        loss = self._loss(self.primary, outputs, labels, views.noise, self.config.label_smoothing * self.training)
        return loss, None if self.training else self.primary.softmax(outputs)

    def teach(self, views: Views) -> Tensor:
        return self.search(views, self.config.teacher_beams)

    def student_outputs(self, views: Views, targets: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """For each student, the a_t that it predicts from and the tokens that it predicts."""
        source, dropped, future = standardized(views.full), self.students["dropped"], self.students["future"]
        states = self._forced(source, views, targets)
        return {
            "dropped": (dropped(states, dropped.source(source), views.mask, self.config.attention_dropout), targets),
            "future": (future(states[:, :-1], future.source(source), views.mask), targets[:, 1:]),
        }

    def student_loss(self, views: Views, targets: Tensor) -> Tensor:
        outputs = self.student_outputs(views, targets).items()
        return torch.stack([self._loss(self.students[name], *both, views.noise) for name, both in outputs]).sum()

    def predict(self, views: Views) -> Tensor:
        return self.search(views, self.config.beams)

    @torch.no_grad()
    def search(self, views: Views, beams: int) -> Tensor:
        """Beam search for (batch, steps) labels, by mean log-probability. Finished sentences leave the batch."""
        source, mask, device = standardized(views.full), views.mask, views.mask.device
        memory, cache = self.primary.source(source), self.first_state(source, mask)
        alive = torch.arange(len(mask), device=device)
        cache.reorder_cache(alive.repeat_interleave(beams))
        # A translation that runs on past this many tokens has lost its way.
        limits = (4 * mask.sum(1) + 10) * mask.any(1)
        tokens = torch.full((len(mask), beams, 1), END, device=device)
        scores = F.pad(torch.zeros(len(mask), 1, device=device), (0, beams - 1), value=-torch.inf)
        best, best_scores = torch.full((len(mask), int(limits.max()) + 1), IGNORED, device=device), scores[:, 0] - 1e9
        while len(alive):
            states, cache = self.read(tokens[..., -1].reshape(-1, 1), cache)
            logits = self.primary.softmax(self.primary(states.view(len(alive), beams, -1), memory, mask))
            totals, length = scores[..., None] + logits.float().log_softmax(-1), tokens.shape[2]
            endings, ending_beams = totals[..., END].clone().max(1)
            totals[..., [PAD, END]] = -torch.inf
            scores, chosen = totals.flatten(1).topk(beams)
            is_last = length > limits[alive]
            # An ending counts if it would have made the beam.
            better = ((endings >= scores[:, -1]) | is_last) & (endings / length > best_scores[alive])
            best_scores[alive[better]] = endings[better] / length
            best[alive[better], :length] = F.pad(tokens[better, ending_beams[better], 1:], (0, 1), value=END)
            going = ((scores[:, 0] / length > best_scores[alive]) & ~is_last).nonzero().squeeze(1)
            parents = (beams * going[:, None] + chosen[going] // totals.shape[2]).flatten()
            cache.reorder_cache(parents)
            tokens = torch.cat([tokens.flatten(0, 1)[parents], (chosen[going] % totals.shape[2]).view(-1, 1)], 1)
            tokens, scores, alive = tokens.view(len(going), beams, length + 1), scores[going], alive[going]
            if len(going) < len(mask):
                memory, mask = memory[going], mask[going]
        return best[:, : int((best != IGNORED).sum(1).max())]
