"""The stack of LSTMs over an embedding matrix that the recurrent methods share, and its explicit state."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutputWithPast

from ..layers.exporting import is_exporting
from ..layers.recurrent import ReadingOrder, Recomputed, State
from .arguments import embedded, given_tokens, model_forward
from .configuration_base import EncoderConfig
from .modeling_base import EncoderPreTrainedModel, real_tokens


@dataclass
class RecurrentCache:
    """The cache holds each layer's state after the tokens read so far."""

    states: list[State]
    positions: int = 0
    is_compileable = False

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.positions

    def reorder_cache(self, rows: Tensor) -> None:
        self.states = [(output[:, rows], cell[:, rows]) for output, cell in self.states]

    def detach(self) -> "RecurrentCache":
        states = [(output.detach(), cell.detach()) for output, cell in self.states]
        return RecurrentCache(states, self.positions)


class RecurrentEncoder(EncoderPreTrainedModel):
    """A stack of LSTMs. Subclasses build `embeddings` and `layers`, and say what noise comes before each layer."""

    embeddings: nn.Embedding
    layers: Any  # A ModuleList of `Lstm`.

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.recomputed = Recomputed()

    def add_noise(self, inputs: Tensor, tokens: Tensor, layer: int) -> Tensor:
        """Return what `layer` is about to read, with its dropout."""
        raise NotImplementedError

    def read(
        self, tokens: Tensor, cache: RecurrentCache | None = None, lengths: Tensor | None = None
    ) -> tuple[tuple[Tensor, ...], RecurrentCache]:
        """Return every layer's outputs, before dropout, for tokens already in reading order with padding last."""
        outputs = [embedded(tokens, self.embeddings)]
        states = []
        for index, lstm in enumerate(self.layers):
            noisy = self.add_noise(outputs[-1], tokens, index)
            start = cache.states[index] if cache else None
            output, state = self.recomputed(lstm.read, noisy, start, lengths)
            outputs.append(output)
            states.append(state)
        return tuple(outputs), RecurrentCache(states)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """Return `last_hidden_state` (batch, words, hidden_size) for `input_ids` (batch, words).

        Text goes in and states come out in the order of writing, whichever way the model reads. It starts from
        `cache`, or else from zeros, and returns the new state if `use_cache`. Padding never reaches the state.
        """
        tokens = given_tokens(input_ids, inputs_embeds)
        order = ReadingOrder(real_tokens(tokens, attention_mask), reverse=self.config.reads_backward)
        width = tokens.shape[1]
        longest = width
        if not is_exporting():  # The columns that are all padding need not be read.
            longest = int(order.lengths.max())
        lengths = order.lengths if use_cache else None
        outputs, state = self.read(order.arrange(tokens)[:, :longest], cache, lengths)
        state.positions = width
        if cache:
            state.positions += cache.positions
        if not output_hidden_states:
            outputs = outputs[-1:]
        layers = []
        for output in outputs:
            if width > longest:
                output = F.pad(output, (0, 0, 0, width - longest))
            layers.append(order.restore(output))
        return BaseModelOutputWithPast(
            last_hidden_state=layers[-1],
            cache=state if use_cache else None,
            hidden_states=tuple(layers) if output_hidden_states else None,
        )
