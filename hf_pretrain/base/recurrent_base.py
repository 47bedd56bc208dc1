"""The stack of LSTMs over an embedding matrix that the recurrent methods share, and its explicit state."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import can_return_tuple

from ..layers.recurrent import ReadingOrder, State
from .modeling_base import EncoderPreTrainedModel, real_tokens


@dataclass
class RecurrentCache:
    """Each layer's state after the tokens read so far."""

    states: list[State]
    positions: int = 0
    is_compileable = False

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.positions

    def reorder_cache(self, rows: Tensor) -> None:
        self.states = [(output[:, rows], cell[:, rows]) for output, cell in self.states]

    def detach(self) -> "RecurrentCache":
        return RecurrentCache([(output.detach(), cell.detach()) for output, cell in self.states], self.positions)


class RecurrentEncoder(EncoderPreTrainedModel):
    """Subclasses build `embeddings` and `layers`, and say what noise comes before each layer."""

    embeddings: nn.Embedding
    layers: Any  # A ModuleList of `Lstm`.

    def add_noise(self, inputs: Tensor, input_ids: Tensor, layer: int) -> Tensor:
        """The dropout on what `layer` is about to read."""
        raise NotImplementedError

    def read(
        self, input_ids: Tensor, cache: RecurrentCache | None = None, lengths: Tensor | None = None
    ) -> tuple[tuple[Tensor, ...], RecurrentCache]:
        """Every layer's outputs, before dropout, for ids already in reading order with padding last."""
        outputs, states = [self.embeddings(input_ids)], []
        for index, lstm in enumerate(self.layers):
            noisy = self.add_noise(outputs[-1], input_ids, index)
            output, state = lstm.read(noisy, cache.states[index] if cache else None, lengths)
            outputs.append(output)
            states.append(state)
        return tuple(outputs), RecurrentCache(states)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`input_ids` (batch, words) -> `last_hidden_state` (batch, words, hidden_size).

        Text goes in and states come out in the order of writing, whichever way the model reads. It starts from
        `cache`, or else from zeros, and returns the new state if `use_cache`. Padding never reaches the state.
        """
        order = ReadingOrder(real_tokens(input_ids, attention_mask), reverse=self.config.reads_backward)
        width, longest = input_ids.shape[1], int(order.lengths.max())
        layers, state = self.read(
            order.arrange(input_ids.long())[:, :longest], cache, order.lengths if use_cache else None
        )
        state.positions = width + (cache.positions if cache else 0)
        wanted = layers if output_hidden_states else layers[-1:]
        layers = tuple(order.restore(F.pad(layer, (0, 0, 0, width - longest))) for layer in wanted)
        return BaseModelOutputWithPast(
            last_hidden_state=layers[-1],
            cache=state if use_cache else None,
            hidden_states=layers if output_hidden_states else None,
        )
