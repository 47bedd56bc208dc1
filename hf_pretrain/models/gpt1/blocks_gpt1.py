"""The Transformer block of GPT-1 and GPT-2."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from ...layers.exporting import is_exporting
from ...layers.linear import Linear
from .configuration_gpt1 import Gpt1Config

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_new": lambda inputs: F.gelu(inputs, approximate="tanh"),
    "gelu": F.gelu,
    "relu": F.relu,
    "silu": F.silu,
}
_FEED_FORWARD_RATIO = 4  # The default `intermediate_size`, over `hidden_size`.


class Gpt1Attention(nn.Module):
    def __init__(self, config: Gpt1Config, index: int) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.dropout = config.attention_dropout
        self.index = index
        self.input = Linear(config.hidden_size, 3 * config.hidden_size)
        self.output = Linear(config.hidden_size, config.hidden_size)

    def forward(
        self, states: Tensor, visible: Tensor | None, gives_weights: bool, cache: Cache | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the new states and, if asked, the weights (batch, heads, tokens, all tokens)."""
        # Each is (batch, heads, tokens, head size).
        queries, keys, values = self.input(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            keys, values = cache.update(keys, values, self.index)
        is_causal = visible is None and states.shape[1] > 1
        dropout = self.dropout if self.training else 0.0
        weights = None
        # On MPS the fused kernel has no dropout for inputs that need no gradient, as under gradual unfreezing.
        if gives_weights or (dropout and states.device.type == "mps"):
            scores = queries @ keys.mT * queries.shape[-1] ** -0.5
            if is_causal:
                visible = torch.ones_like(scores[0, 0], dtype=torch.bool).tril()
            if visible is not None:
                scores = scores.masked_fill(~visible, -torch.inf)
            weights = F.dropout(scores.softmax(-1), dropout).to(values.dtype)
            mixed = weights @ values
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, visible, dropout, is_causal)
        return self.output(mixed.transpose(1, 2).flatten(2)), weights


class Gpt1Block(GradientCheckpointingLayer):
    def __init__(self, config: Gpt1Config, index: int) -> None:
        super().__init__()
        size = config.hidden_size
        inner_size = config.intermediate_size or _FEED_FORWARD_RATIO * size
        self.pre_norm = config.pre_norm
        self.activation = config.activation
        self.attention = Gpt1Attention(config, index)
        self.attention_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.expand = Linear(size, inner_size)
        self.contract = Linear(inner_size, size)
        self.feed_forward_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.residual_dropout)

    def _feed_forward(self, states: Tensor) -> Tensor:
        activate = _ACTIVATIONS[self.activation]
        expanded = activate(self.expand(states))
        return self.dropout(self.contract(expanded))

    def forward(
        self, states: Tensor, visible: Tensor | None, gives_weights: bool = False, cache: Cache | None = None
    ) -> tuple[Tensor, Tensor | None]:
        inputs = states
        if self.pre_norm:
            inputs = self.attention_norm(states)
        attended, weights = self.attention(inputs, visible, gives_weights, cache)
        states = states + self.dropout(attended)
        if self.pre_norm:
            return states + self._feed_forward(self.feed_forward_norm(states)), weights
        states = self.attention_norm(states)
        return self.feed_forward_norm(states + self._feed_forward(states)), weights


def visible_keys(mask: Tensor, new: int) -> Tensor | None:
    """Return (batch, 1, new, all): what the `new` last tokens attend to. None stands for plain causal attention."""
    if not is_exporting() and new == mask.shape[1] and bool((mask[:, :-1] >= mask[:, 1:]).all()):
        return None  # No real token comes after padding.
    if not is_exporting() and new == 1 and bool(mask.all()):
        return None
    keys = torch.arange(mask.shape[1], device=mask.device)
    queries = keys[mask.shape[1] - new :, None]
    # Padding attends to itself, so that no row is empty.
    return (keys <= queries) & (mask[:, None, None] | (keys == queries))
