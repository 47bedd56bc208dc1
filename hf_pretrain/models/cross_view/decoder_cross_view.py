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

_SOURCE_SCALE = 0.5
_MASKED_ATTENTION_SCORE = -1e4
_NO_TRANSLATION_SCORE = -1e9
# A translation that runs on past this many tokens for each word, and this many more, has lost its way.
_MAX_TOKENS_PER_WORD = 4
_MAX_EXTRA_TOKENS = 10


def standardized(states: Tensor) -> Tensor:
    """Return the states at a fixed scale. A new LSTM's are so small that the decoder would long ignore them."""
    return _SOURCE_SCALE * F.layer_norm(states, states.shape[-1:])


class Attention(nn.Module):
    """This is one attention layer, with its own softmax over the target tokens.

    alpha_j ~ exp(e_j' W d_t);  a_t = tanh(W_a [sum_j alpha_j e_j; d_t]);  logits = W_s a_t.
    """

    def __init__(self, source_size: int, config: CrossViewConfig) -> None:
        super().__init__()
        # The second half is W_a's part for the context, applied before the weighted sum.
        self.source = Linear(source_size, 2 * config.decoder_size, bias=False)
        self.state = Linear(config.decoder_size, config.decoder_size)
        self.softmax = Linear(config.decoder_size, config.target_vocab_size)

    def forward(self, states: Tensor, memory: Tensor, mask: Tensor, attention_dropout: float = 0.0) -> Tensor:
        """Return a_t for the `states` d_t, both (batch, steps, size). `memory` is `source` of the encoder's states."""
        keys, values = memory.chunk(2, -1)
        scores = (states @ keys.mT).masked_fill(~mask[:, None], _MASKED_ATTENTION_SCORE)  # (batch, steps, words)
        weights = scores.softmax(-1) * mask[:, None]
        context = dropout(weights, attention_dropout).to(values.dtype) @ values
        return (context + self.state(states)).tanh()


class Translator(Head):
    """This head translates. Its labels are target ids that close with the end token."""

    layers: Any  # A ModuleList of `Lstm`.

    def __init__(self, config: CrossViewConfig, labels: Sequence[str]) -> None:
        super().__init__()
        self.config = config
        source_size = sum(config.layer_sizes[1:])
        size = config.decoder_size
        self.embeddings = nn.Embedding(config.target_vocab_size, size)
        self.start = Linear(source_size, size * config.decoder_layers)
        self.layers = nn.ModuleList(Lstm(size, size) for _ in range(config.decoder_layers))
        self.primary = Attention(source_size, config)
        self.students = nn.ModuleDict({name: Attention(source_size, config) for name in ("dropped", "future")})

    def first_state(self, source: Tensor, mask: Tensor) -> RecurrentCache:
        """Return the state that the LSTM starts from, which is made from the mean of the source's states."""
        cells = self.start(pool(source, mask, "mean"))[None].chunk(len(self.layers), -1)
        return RecurrentCache([(cell.tanh().contiguous(), cell.contiguous()) for cell in cells])

    def read(self, previous: Tensor, cache: RecurrentCache, noise: float = 0.0) -> tuple[Tensor, RecurrentCache]:
        """Return d_t (batch, steps, size) after each of the `previous` tokens, and the state after the last."""
        states = self.embeddings(previous)
        carried = []
        for lstm, state in zip(self.layers, cache.states, strict=True):
            states, state = lstm.read(dropout(states, noise), state)
            carried.append(state)
        return states, RecurrentCache(carried, cache.positions + previous.shape[1])

    def _forced_states(self, source: Tensor, views: Views, labels: Tensor) -> Tensor:
        """Return d_t under teacher forcing, where the LSTM reads the labels one step late."""
        previous = F.pad(labels.clamp(min=PAD), (1, -1), value=END)
        states, _ = self.read(previous, self.first_state(source, views.mask), views.noise)
        return states

    @staticmethod
    def _loss(attention: Attention, outputs: Tensor, labels: Tensor, noise: float, smoothing: float = 0.0) -> Tensor:
        scored = labels > PAD
        logits = attention.softmax(dropout(outputs[scored], noise)).float()
        total = F.cross_entropy(logits, labels[scored], reduction="sum", label_smoothing=smoothing)
        return total / max(len(logits), 1)

    def supervised(self, views: Views, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        source = standardized(views.full)
        states = self._forced_states(source, views, labels)
        outputs = self.primary(states, self.primary.source(source), views.mask)
        if self.training:
            return self._loss(self.primary, outputs, labels, views.noise, self.config.label_smoothing), None
        return self._loss(self.primary, outputs, labels, views.noise), self.primary.softmax(outputs)

    def teach(self, views: Views) -> Tensor:
        return self.search(views, self.config.teacher_beams)

    def student_outputs(self, views: Views, targets: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Return, for each student, the a_t that it predicts from and the tokens that it predicts."""
        source = standardized(views.full)
        dropped = self.students["dropped"]
        future = self.students["future"]
        states = self._forced_states(source, views, targets)
        return {
            "dropped": (dropped(states, dropped.source(source), views.mask, self.config.attention_dropout), targets),
            "future": (future(states[:, :-1], future.source(source), views.mask), targets[:, 1:]),
        }

    def student_loss(self, views: Views, targets: Tensor) -> Tensor:
        losses = []
        for name, (outputs, labels) in self.student_outputs(views, targets).items():
            losses.append(self._loss(self.students[name], outputs, labels, views.noise))
        return torch.stack(losses).sum()

    def predict(self, views: Views) -> Tensor:
        return self.search(views, self.config.beams)

    @torch.no_grad()
    def search(self, views: Views, beams: int) -> Tensor:
        """Return (batch, steps) labels from a beam search by mean log-probability. Finished rows leave the batch."""
        source = standardized(views.full)
        mask = views.mask
        device = mask.device
        n_sentences = len(mask)
        memory = self.primary.source(source)
        cache = self.first_state(source, mask)
        alive = torch.arange(n_sentences, device=device)  # The sentences that are still searched.
        cache.reorder_cache(alive.repeat_interleave(beams))
        limits = torch.where(mask.any(1), _MAX_TOKENS_PER_WORD * mask.sum(1) + _MAX_EXTRA_TOKENS, 0)
        tokens = torch.full((n_sentences, beams, 1), END, device=device)  # (alive, beams, length)
        # The beams start out alike, so only the first counts.
        scores = F.pad(torch.zeros(n_sentences, 1, device=device), (0, beams - 1), value=-torch.inf)
        best = torch.full((n_sentences, int(limits.max()) + 1), IGNORED, device=device)
        best_scores = scores[:, 0] + _NO_TRANSLATION_SCORE
        while len(alive):
            length = tokens.shape[2]
            states, cache = self.read(tokens[..., -1].reshape(-1, 1), cache)
            logits = self.primary.softmax(self.primary(states.view(len(alive), beams, -1), memory, mask))
            totals = scores[..., None] + logits.float().log_softmax(-1)  # (alive, beams, vocabulary)
            vocab_size = totals.shape[2]
            ending_scores, ending_beams = totals[..., END].clone().max(1)
            totals[..., [PAD, END]] = -torch.inf
            scores, chosen = totals.flatten(1).topk(beams)

            # An ending counts if it would have made the beam.
            is_last = length > limits[alive]
            can_end = (ending_scores >= scores[:, -1]) | is_last
            improves = can_end & (ending_scores / length > best_scores[alive])
            best_scores[alive[improves]] = ending_scores[improves] / length
            best[alive[improves], :length] = F.pad(tokens[improves, ending_beams[improves], 1:], (0, 1), value=END)

            # A sentence goes on while its top beam is ahead of its best ending.
            is_ahead = scores[:, 0] / length > best_scores[alive]
            going = (is_ahead & ~is_last).nonzero().squeeze(1)
            parents = (beams * going[:, None] + chosen[going] // vocab_size).flatten()
            next_tokens = (chosen[going] % vocab_size).view(-1, 1)
            cache.reorder_cache(parents)
            tokens = torch.cat([tokens.flatten(0, 1)[parents], next_tokens], 1).view(len(going), beams, length + 1)
            scores = scores[going]
            alive = alive[going]
            if len(going) < len(mask):
                memory = memory[going]
                mask = mask[going]
        longest = int((best != IGNORED).sum(1).max())
        return best[:, :longest]
