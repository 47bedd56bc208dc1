"""ELMo: Peters et al. 2018, https://arxiv.org/abs/1802.05365.

Two language models, one for each direction, share a character CNN and a softmax. A word's L + 1 vectors are
R_0 = [x; x] and R_j = [forward_j; backward_j], and a task learns gamma * sum_j softmax(w)_j * R_j.

Departures: state is carried between calls only when passed, so a sentence's vectors depend on nothing else; training
batches hold whole sentences, each row starting from the state that its last one left;
and `mix_normalize` works within a sentence.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutputWithPast, SequenceClassifierOutput, TokenClassifierOutput
from transformers.utils import ModelOutput

from ...base.arguments import check_own_labels, model_forward
from ...base.characters import CHARACTERS, SENTENCE_END, SENTENCE_START, framed
from ...base.heads import SequenceClassification, TokenClassification
from ...base.language_modeling import WordPrediction, predict_words
from ...base.losses import step_share
from ...base.modeling_base import EncoderPreTrainedModel, real_tokens
from ...base.recurrent_base import RecurrentCache
from ...layers.character_cnn import CharacterCnn, HighwayGate, distinct_rows
from ...layers.dropout import dropout, unknown_dropout
from ...layers.exporting import is_exporting
from ...layers.projected_lstm import ProjectedLstm
from ...layers.recurrent import BiLstm, ReadingOrder
from ...layers.scalar_mix import ScalarMix
from ...layers.softmax import WordSoftmax
from .configuration_elmo import ElmoConfig


@dataclass
class ElmoPreTrainingOutput(ModelOutput):
    """`loss` is the mean of the two directions' losses per prediction."""

    loss: Tensor | None = None
    cache: RecurrentCache | None = None


class BiLmLayer(nn.Module):
    """One layer of each direction, which never see each other, and the fixed state of a warm start."""

    warm_output: Tensor
    warm_cell: Tensor

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        sizes = (config.hidden_size // 2, config.lstm_size)
        self.directions = nn.ModuleList(
            ProjectedLstm(*sizes, config.cell_clip, config.projection_clip) for _ in range(2)
        )
        self.register_buffer("warm_output", torch.zeros(2, sizes[0]))
        self.register_buffer("warm_cell", torch.zeros(2, sizes[1]))


def _spans(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Where each sentence's two markers lie when the sentences are laid end to end."""
    ends = (lengths + 2).cumsum(0) - 1
    return ends - lengths - 1, ends


def _without(size: int, *positions: Tensor) -> Tensor:
    return torch.ones(size, dtype=torch.bool, device=positions[0].device).index_fill(0, torch.cat(positions), False)


class ElmoPreTrainedModel(EncoderPreTrainedModel):
    config: ElmoConfig
    extra_inputs = ("char_ids",)
    _keys_to_ignore_on_load_unexpected = [r"^lm_head\."]

    def build_encoder(self) -> "ElmoModel":
        return ElmoModel(self.config)

    def get_input_embeddings(self) -> nn.Embedding | None:  # type: ignore[override]
        """Only task models have an embedding matrix."""
        return self.task.embeddings if hasattr(self, "task") else None

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.task.embeddings = value

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        if self.get_input_embeddings() is None:
            raise ValueError(
                "ELMo's biLM reads any word by its characters. "
                "Only a classifier or a tagger has an embedding matrix to resize."
            )
        return super().resize_token_embeddings(*args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, HighwayGate):
            init.normal_(module.weight, std=module.in_features**-0.5)
            init.constant_(module.bias, -2.0)
        elif isinstance(module, nn.Linear) and not isinstance(module, WordSoftmax):
            init.xavier_uniform_(module.weight)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding) and module.weight.shape == (CHARACTERS, self.config.character_size):
            init.uniform_(module.weight, -1.0, 1.0)
        elif isinstance(module, BiLmLayer):
            init.zeros_(module.warm_output)
            init.zeros_(module.warm_cell)
        elif isinstance(module, ScalarMix):
            init.zeros_(module.scalars)
            init.ones_(module.gamma)
        else:
            super()._init_weights(module)


class ElmoModel(ElmoPreTrainedModel):
    """The bidirectional language model without its softmax."""

    layers: Any  # A ModuleList of `BiLmLayer`.

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.token_encoder = CharacterCnn(
            CHARACTERS,
            config.character_size,
            config.filters,
            config.activation,
            config.highways,
            config.hidden_size // 2,
        )
        self.layers = nn.ModuleList(BiLmLayer(config) for _ in range(config.num_hidden_layers))
        self.post_init()

    def _encode_tokens(self, char_ids: Tensor, mask: Tensor) -> Tensor:
        """(tokens, size) for the marked sentences laid end to end. Each distinct word is encoded once."""
        width = self.config.max_characters
        if mask.any() and char_ids.shape[-1] != width:
            raise ValueError(f"char_ids has {char_ids.shape[-1]} ids per word, not {width}. Use the model's tokenizer.")
        markers = torch.tensor([framed([marker], width) for marker in (SENTENCE_START, SENTENCE_END)])
        words = torch.cat([markers.to(mask.device), char_ids[mask].reshape(-1, width).long()])
        distinct, kinds = distinct_rows(words)
        starts, ends = _spans(mask.sum(1))
        tokens = kinds.new_empty(len(words) - 2 + 2 * len(mask))
        tokens[starts], tokens[ends], tokens[_without(len(tokens), starts, ends)] = kinds[0], kinds[1], kinds[2:]
        return self.token_encoder(distinct).index_select(0, tokens)

    def read(
        self, char_ids: Tensor, mask: Tensor, cache: RecurrentCache | None = None
    ) -> tuple[list[Tensor], RecurrentCache]:
        """Each layer's (tokens, hidden_size) for the marked sentences laid end to end, and the state after them.

        A state is an output (2, batch, size) and a cell (2, batch, cells) for each layer; index 0 is forward.
        """
        tokens, (starts, ends) = self._encode_tokens(char_ids, mask), _spans(mask.sum(1))
        lengths, order = (ends - starts + 1).sort(descending=True, stable=True)
        is_live = torch.arange(int(lengths[0]), device=mask.device)[:, None] < lengths  # (steps, rows)
        (steps, rows), live = is_live.nonzero().T, is_live.sum(1).tolist()
        # Which token each direction reads at each packed position.
        packings = (starts[order][rows] + steps, ends[order][rows] - steps)
        packed = [tokens.index_select(0, packing) for packing in packings]
        layers, states = [torch.cat([tokens, tokens], 1)], []
        for index, layer in enumerate(self.layers):
            start = self._initial_state(layer, len(mask), cache.states[index] if cache else None)
            results = [
                lstm(
                    dropout(packed[side], self.config.lm_dropout * self.training),
                    live,
                    start[0][side, order],
                    start[1][side, order],
                )
                for side, lstm in enumerate(layer.directions)
            ]
            outputs, last_outputs, last_cells = zip(*results, strict=True)
            skips = index > 0 and self.config.skip_connections
            packed = [output + below if skips else output for output, below in zip(outputs, packed, strict=True)]
            sides = (
                output.index_select(0, packing.argsort()) for output, packing in zip(packed, packings, strict=True)
            )
            layers.append(torch.cat(list(sides), 1))
            states.append((torch.stack(last_outputs)[:, order.argsort()], torch.stack(last_cells)[:, order.argsort()]))
        return layers, RecurrentCache(states)

    def _read_padded(self, char_ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """For export: each layer's (batch, words, hidden_size), by reading the padding too."""
        rows, width = mask.shape[0], self.config.max_characters
        tokens = self.token_encoder(char_ids.flatten(0, 1)).unflatten(0, mask.shape)
        markers = self.token_encoder(
            char_ids.new_tensor([framed([one], width) for one in (SENTENCE_START, SENTENCE_END)])
        )
        sides = []
        for side, order in enumerate([ReadingOrder(mask), ReadingOrder(mask, reverse=True)]):
            states, outputs = torch.cat([markers[side].expand(rows, 1, -1), order.arrange(tokens)], 1), [tokens]
            for index, layer in enumerate(self.layers):
                start = (part[side] for part in self._initial_state(layer, rows, None))
                output = layer.directions[side].read_padded(states, *start)
                states = output + states if index > 0 and self.config.skip_connections else output
                outputs.append(order.restore(states[:, 1:]))
            sides.append(outputs)
        return tuple(torch.cat(pair, -1) * mask[..., None] for pair in zip(*sides, strict=True))

    def _initial_state(self, layer: BiLmLayer, rows: int, carried: tuple[Tensor, Tensor] | None) -> list[Tensor]:
        fresh = [
            (part * self.config.warm_start)[:, None].expand(-1, rows, -1)
            for part in (layer.warm_output, layer.warm_cell)
        ]
        if carried is None:
            return fresh
        # A batch may have fewer or more rows than the last.
        return [torch.cat([old[:, :rows], new[:, old.shape[1] :]], 1) for old, new in zip(carried, fresh, strict=True)]

    @torch.no_grad()
    def set_warm_start(self, cache: RecurrentCache) -> None:
        """Keep the mean of the rows' states, as after some text, and start every sentence from it."""
        for layer, (output, cell) in zip(self.layers, cache.states, strict=True):
            layer.warm_output.copy_(output.mean(1))
            layer.warm_cell.copy_(cell.mean(1))
        self.config.warm_start = True

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        char_ids: Tensor | None = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`char_ids` (batch, words, characters) -> `last_hidden_state` (batch, words, hidden_size), zero on padding.

        `hidden_states` has all L + 1 layers. To carry state as the original tools do, pass `use_cache=True` and hand
        the returned `cache` to the next call. `input_ids` are not read.
        """
        if char_ids is None:
            raise ValueError("ELMo reads `char_ids`. Pass everything that its tokenizer returns.")
        mask = char_ids.any(-1) if attention_mask is None else attention_mask.bool()
        if is_exporting() and cache is None and not use_cache:
            padded = self._read_padded(char_ids, mask)
            return BaseModelOutputWithPast(padded[-1], hidden_states=padded if output_hidden_states else None)
        layers, state = self.read(char_ids, mask, cache)
        is_word = _without(len(layers[0]), *_spans(mask.sum(1)))
        padded = tuple(
            layer.new_zeros(*mask.shape, layer.shape[1]).index_put_((mask,), layer[is_word])
            for layer in (layers if output_hidden_states else layers[-1:])
        )
        return BaseModelOutputWithPast(
            last_hidden_state=padded[-1],
            cache=state if use_cache else None,
            hidden_states=padded if output_hidden_states else None,
        )


class ElmoForPreTraining(ElmoPreTrainedModel, WordPrediction):
    """Each direction predicts a sentence's n words and the marker beyond them."""

    _tied_weights_keys = {}
    accepts_loss_kwargs = True

    def softmax_size(self) -> int:
        return self.config.hidden_size // 2

    def _predictions(
        self, input_ids: Tensor, char_ids: Tensor, mask: Tensor, cache: RecurrentCache | None = None
    ) -> tuple[Tensor, Tensor, RecurrentCache]:
        """States (2, predictions, size) and their targets (2, predictions), sentence after sentence."""
        if not self.config.has_softmax and not self.training:
            raise ValueError(
                "These weights came without a softmax, so they cannot score text. Run `pretrain` on them first."
            )
        layers, state = self.model.read(char_ids, mask, cache)
        (starts, ends), size = _spans(mask.sum(1)), len(layers[-1])
        ids = starts.new_full((size,), self.config.bos_token_id).index_fill(0, ends, self.config.eos_token_id)
        ids[_without(size, starts, ends)] = input_ids[mask].long()
        forward, backward = dropout(layers[-1], self.config.lm_dropout * self.training).chunk(2, 1)
        before_end, after_start = _without(size, ends), _without(size, starts)
        return (
            torch.stack([forward[before_end], backward[after_start]]),
            torch.stack([ids[after_start], ids[before_end]]),
            state,
        )

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        char_ids: Tensor,
        attention_mask: Tensor | None = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        return_loss: bool = True,
        **kwargs: Any,
    ) -> ElmoPreTrainingOutput:
        self.config.has_softmax |= self.training
        mask = real_tokens(input_ids, attention_mask)
        check_own_labels(input_ids, mask, kwargs.get("labels"))
        states, targets, state = self._predictions(input_ids, char_ids, mask, cache)
        loss = step_share(predict_words(self.lm_head, states, targets)[0], mask, kwargs.get("num_items_in_batch"))
        return ElmoPreTrainingOutput(loss=loss, cache=state if use_cache else None)

    @torch.no_grad()
    def score(self, input_ids: Tensor, char_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        """(batch, 2): each sentence's log-probability by the forward and by the backward model."""
        mask = real_tokens(input_ids, attention_mask)
        states, targets, _ = self._predictions(input_ids, char_ids, mask)
        pieces = zip(states.split(128, 1), targets.split(128, 1), strict=True)
        losses = torch.cat(
            [F.cross_entropy(self.lm_head(part).mT, wanted, reduction="none") for part, wanted in pieces], 1
        )
        return -torch.stack([sentence.sum(1) for sentence in losses.split((mask.sum(1) + 1).tolist(), 1)])


class TaskLayers(nn.Module):
    """[embedding matrix; mix] -> BiLSTM -> [states; a second mix]."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        layers = config.num_hidden_layers + 1
        self.embeddings = nn.Embedding(config.vocab_size, config.word_embedding_size)
        self.input_mix = ScalarMix(layers, config.mix_normalize) if config.mix_inputs else None
        self.lstm = BiLstm(config.word_embedding_size + config.mix_inputs * config.hidden_size, config.task_hidden_size)
        self.output_mix = ScalarMix(layers, config.mix_normalize) if config.mix_outputs else None


class ElmoTaskModel(ElmoPreTrainedModel):
    """Gives the shared task heads the states of a BiLSTM over the embedding matrix and the mixed biLM layers."""

    def build_task_layers(self) -> None:
        self.task = TaskLayers(self.config)
        self._cached: dict[bytes, Tensor] = {}
        self._cached_bytes, self._weights_version = 0, -1
        self._weight_sums: list[float] = []

    def encode(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> tuple[Tensor, ...]:
        config, task = self.config, self.task
        layers = self._bilm_layers(inputs["char_ids"], mask) if config.mix_inputs or config.mix_outputs else ()
        input_ids = unknown_dropout(tokens, config.word_dropout * self.training, config.unk_token_id)
        states = task.embeddings(input_ids.long())
        if task.input_mix is not None:
            states = torch.cat([states, task.input_mix(layers, mask)], -1)
        states = task.lstm(dropout(states, config.task_dropout * self.training), mask)
        return (states if task.output_mix is None else torch.cat([states, task.output_mix(layers, mask)], -1),)

    def _mixes(self) -> dict[str, ScalarMix]:
        return {name: layer for name, layer in self.task.named_children() if isinstance(layer, ScalarMix)}

    def task_penalty(self) -> Tensor | float:
        return self.config.mix_penalty * sum(mix.scalars.square().sum() for mix in self._mixes().values())

    def learned_values(self) -> dict[str, list[float]]:
        return {f"layer weights of {name}, bottom first": mix.shares().tolist() for name, mix in self._mixes().items()}

    def _run_bilm(self, char_ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return self.model(None, mask, char_ids, output_hidden_states=True, return_dict=True).hidden_states

    def _bilm_layers(self, char_ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        # An adapter inside the biLM is there to be trained.
        if not self.config.freeze_bilm or any(hasattr(module, "base_layer") for module in self.model.modules()):
            return self._run_bilm(char_ids, mask)
        self.model.eval()
        # A replica of DataParallel lives for one step, and has no parameters of its own to watch.
        caches = self.training and next(self.model.parameters(), None) is not None
        with torch.no_grad():
            return self.cache_features(char_ids, mask).unbind(2) if caches else self._run_bilm(char_ids, mask)

    @property
    def caches_features(self) -> bool:
        return self.config.freeze_bilm and (self.config.mix_inputs or self.config.mix_outputs)

    def cache_features(self, char_ids: Tensor, attention_mask: Tensor, **inputs: Tensor) -> Tensor:
        """The frozen biLM's (batch, words, layers, size), running it only on sentences that it has not read."""
        self._clear_if_changed()
        mask = attention_mask.bool()
        keys = [row[real].to("cpu", torch.int16).numpy().tobytes() for row, real in zip(char_ids, mask, strict=True)]
        sentences = [self._cached.get(key) for key in keys]
        if new := [row for row, sentence in enumerate(sentences) if sentence is None]:
            for row, states in zip(new, torch.stack(self._run_bilm(char_ids[new], mask[new]), 2), strict=True):
                sentences[row] = sentence = states[mask[row]].cpu()
                if self._cached_bytes + sentence.nbytes <= self.config.cache_megabytes << 20:
                    self._cached[keys[row]] = sentence
                    self._cached_bytes += sentence.nbytes
        flat = torch.cat([sentence for sentence in sentences if sentence is not None]).to(mask.device)
        return flat.new_zeros(*mask.shape, *flat.shape[1:]).index_put_((mask,), flat)

    def _clear_if_changed(self) -> None:
        # A write raises a tensor's version, but resuming writes the same weights again.
        weights = list(self.model.state_dict().values())
        if (version := sum(value._version for value in weights)) != self._weights_version:
            self._weights_version, sums = version, [float(value.sum()) for value in weights]
            if sums != self._weight_sums:
                self._cached, self._cached_bytes, self._weight_sums = {}, 0, sums


class ElmoForSequenceClassification(ElmoTaskModel, SequenceClassification):
    """A classifier on the pooled states of the task's BiLSTM."""

    @model_forward("output_hidden_states")
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        char_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        # Trainer keeps only the columns that this signature names.
        return super().forward(input_ids, attention_mask, labels, char_ids=char_ids, return_dict=True, **kwargs)


class ElmoForTokenClassification(ElmoTaskModel, TokenClassification):
    """A tagger on the states of the task's BiLSTM."""

    @model_forward("output_hidden_states")
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        char_ids: Tensor | None = None,
        word_features: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        return super().forward(
            input_ids,
            attention_mask,
            labels,
            char_ids=char_ids,
            word_features=word_features,
            return_dict=True,
            **kwargs,
        )
