"""Cross-View Training: Clark et al. 2018, https://arxiv.org/abs/1809.08370.

L = L_sup + L_CVT. On unlabelled text the primary heads, without dropout or gradient, teach auxiliary heads that see
only part of the sentence: L_CVT = sum over views of KL(primary || view). What they learn reaches the shared encoder.

Departures: the two losses are summed in one step instead of alternating; the parser returns the best tree instead of
each word's best head; and sentence classification is our own extension.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import GenerationMixin
from transformers.utils import ModelOutput

from ...base.arguments import model_forward
from ...base.heads import VectorBag, mean_word_vector
from ...base.modeling_base import real_tokens
from ...base.recurrent_base import RecurrentCache
from ...layers.tag_output import TagOutput
from .configuration_cross_view import CrossViewConfig
from .decoder_cross_view import END, PAD, Translator, standardized
from .encoder_cross_view import CrossViewEncoder, CrossViewPreTrainedModel, Views
from .heads_cross_view import SentenceClassifier, Tagger
from .parser_cross_view import Parser

_HEADS = {"classification": SentenceClassifier, "tagging": Tagger, "parsing": Parser, "translation": Translator}
Batch = dict[str, Tensor]


@dataclass
class CrossViewOutput(ModelOutput):
    """
    Args:
        logits: A tagger's (batch, words, labels), a classifier's (batch, labels), a translator's (batch, steps, ids).
        heads, relations: A parser's (batch, words). Heads count real words from 1, and 0 is the root.
        predictions: With several tasks, each one's logits, (batch, words, 2) heads and relations, or target ids.
        supervised_loss, cross_view_loss: The two terms of `loss`, if there was an unlabelled batch.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    heads: Tensor | None = None
    relations: Tensor | None = None
    predictions: dict[str, Tensor] | None = None
    cache: RecurrentCache | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    supervised_loss: Tensor | None = None
    cross_view_loss: Tensor | None = None


class CrossViewModel(CrossViewEncoder):
    """The encoder without a head."""


class CrossViewTaskModel(CrossViewPreTrainedModel):
    """The encoder and a head for each task. A single-task class also opens a checkpoint of several tasks."""

    kind: ClassVar[str | None] = None
    heads: Any  # A ModuleDict of `Head`.

    def __init__(self, config: CrossViewConfig) -> None:
        super().__init__(config)
        tasks: dict[str, dict[str, Any]]
        if self.kind is not None:
            name = config.narrow_to(self.kind)
            self.head_labels = config.head_label_names if self.kind == "tagging" else None
            tasks = {name: {"kind": self.kind, "labels": self.head_labels or config.label_names}}
        elif not (tasks := config.tasks or {}):
            raise ValueError('Name the tasks: CrossViewConfig(tasks={"pos": {"kind": "tagging", "labels": [...]}}).')
        self.task_names = list(tasks)
        self.model = CrossViewModel(config)
        # The suffix keeps a name such as "type" from clashing with a module's own attributes.
        self.heads = nn.ModuleDict(
            {f"{name}_task": _HEADS[task["kind"]](config, task.get("labels", [])) for name, task in tasks.items()}
        )
        self.post_init()

    def head(self, name: str | None = None) -> Any:
        return self.heads[f"{name or self.task_names[0]}_task"]

    def cross_view_loss(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, char_ids: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """L_CVT of an unlabelled batch, summed over the tasks. No gradient reaches a primary head."""
        mask = real_tokens(input_ids, attention_mask)
        # The CNN has no dropout inside it, so the teacher and the students can share one run.
        spelt = self.model.spell(char_ids, mask)
        with torch.no_grad():
            clean = self.model.read(input_ids, spelt, mask, 0.0)
            targets = [head.teach(clean) for head in self.heads.values()]
        # Autocast would otherwise reuse the weights that it has just cast without a gradient.
        torch.clear_autocast_cache()
        noisy = self.model.read(input_ids, spelt, mask, self.config.unlabelled_dropout * self.training)
        return torch.stack(
            [head.student_loss(noisy, taught) for head, taught in zip(self.heads.values(), targets, strict=True)]
        ).sum()

    def _output(
        self, loss: Tensor | None, raw_batch: Batch | None, logits: Any = None, **fields: Any
    ) -> CrossViewOutput:
        if raw_batch is None:
            return CrossViewOutput(loss=loss, logits=logits, **fields)
        extra = self.cross_view_loss(**raw_batch)
        total, logits = self.add_loss(loss, logits, self.config.cross_view_weight * extra)
        return CrossViewOutput(loss=total, logits=logits, supervised_loss=loss, cross_view_loss=extra, **fields)

    def _results(self, views: Views, logits: Tensor | None) -> dict[str, Tensor]:
        return {"logits": self.head().predict(views) if logits is None else logits}

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        raw_batch: Batch | None = None,
        output_hidden_states: bool | None = None,
        word_features: Tensor | None = None,
        **kwargs: Any,
    ) -> CrossViewOutput:
        """`raw_batch` is a second batch of the tokenizer's outputs, which `CrossViewCallback` supplies."""
        views = self.model.views(input_ids, attention_mask, char_ids)._replace(word_features=word_features)
        loss, logits = (None, None) if labels is None else self.head().supervised(views, labels)
        hidden_states = views[:3] if output_hidden_states else None
        return self._output(loss, raw_batch, hidden_states=hidden_states, **self._results(views, logits))


class CrossViewForSequenceClassification(CrossViewTaskModel):
    """`labels` are (batch,)."""

    kind = "classification"

    @property
    def output_layer(self) -> nn.Linear:
        return self.head().primary[-1]

    @property
    def bag(self) -> VectorBag:
        return self.head().bag

    def bag_features(self, input_ids: Tensor, attention_mask: Tensor | None = None, **inputs: Tensor) -> Tensor:
        mask = real_tokens(input_ids, attention_mask)
        return mean_word_vector(self.model.embeddings, input_ids, mask, self.config.unk_token_id)


class CrossViewForTokenClassification(CrossViewTaskModel):
    """`labels` are (batch, words), in BIO or plain tags."""

    kind = "tagging"

    @property
    def output_layer(self) -> nn.Linear:
        return self.head().primary[-1]

    @property
    def tag_output(self) -> TagOutput | None:
        return self.head().output


class CrossViewForDependencyParsing(CrossViewTaskModel):
    """`labels` are (batch, words): `head * num_labels + relation`. Relation 0 is the root's.

    Trees are decoded only outside training.
    """

    kind = "parsing"
    pipeline_class = "DependencyParsingPipeline"

    def _results(self, views: Views, logits: Tensor | None) -> dict[str, Tensor]:
        if self.training:
            return {}
        return dict(zip(("heads", "relations"), self.head().predict(views).unbind(2), strict=True))


class CrossViewForConditionalGeneration(CrossViewTaskModel, GenerationMixin):
    """`labels` are the tokenizer's ids for `text_target`. Training returns no logits."""

    kind = "translation"
    pipeline_class = "TranslationPipeline"

    def __init__(self, config: CrossViewConfig) -> None:
        config.is_encoder_decoder = True
        super().__init__(config)
        self._set_generation_defaults()

    def _set_generation_defaults(self) -> None:
        self.generation_config.update(
            decoder_start_token_id=END,
            eos_token_id=END,
            pad_token_id=PAD,
            suppress_tokens=[PAD],
            num_beams=self.config.beams,
            max_length=512,
        )

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.generation_config.decoder_start_token_id is None:  # A checkpoint of several tasks saves none.
            model._set_generation_defaults()
        return loaded

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def get_encoder(self, *args: Any, **kwargs: Any) -> CrossViewModel:
        return self.model

    def _results(self, views: Views, logits: Tensor | None) -> dict[str, Tensor]:
        return {} if logits is None else {"logits": logits}

    def translate(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, char_ids: Tensor | None = None
    ) -> Tensor:
        """Target ids by the teacher's own beam search, which is several times faster than `generate`."""
        return self.head().predict(self.model.views(input_ids, attention_mask, char_ids)).clamp(min=PAD)

    @model_forward()
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        raw_batch: Batch | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CrossViewOutput:
        if labels is not None and input_ids is not None:
            return super().forward(
                input_ids, attention_mask, char_ids, labels, raw_batch, output_hidden_states, return_dict=True
            )
        encoded = encoder_outputs or self.model(
            input_ids, attention_mask, char_ids, output_hidden_states, return_dict=True
        )
        source, head = encoded.both_layers, self.head()
        source, mask = standardized(source), real_tokens(source[..., 0], attention_mask)
        if decoder_input_ids is None:
            decoder_input_ids = torch.full((len(mask), 1), END, device=mask.device)
        states, cache = head.read(decoder_input_ids, cache or head.first_state(source, mask))
        logits = head.primary.softmax(head.primary(states, head.primary.source(source), mask))
        return CrossViewOutput(logits=logits, cache=cache if use_cache else None, hidden_states=encoded.hidden_states)


class CrossViewForMultiTask(CrossViewTaskModel):
    """Every task of `config.tasks` on one encoder."""

    pipeline_class = "MultiTaskPipeline"

    @model_forward()
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        task: str | Tensor | None = None,
        raw_batch: Batch | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> CrossViewOutput:
        """Without `labels`, the `predictions` of every task, or of the one named, from one pass of the encoder.

        A labelled batch belongs to one `task`: its name, or for each row its index among the sorted names.
        """
        views = self.model.views(input_ids, attention_mask, char_ids)
        hidden_states = views[:3] if output_hidden_states else None
        if labels is None:
            names = [task] if isinstance(task, str) else self.task_names
            predictions = {name: self.head(name).predict(views) for name in names}
            return CrossViewOutput(predictions=predictions, hidden_states=hidden_states)
        if isinstance(task, Tensor) and len(indices := task.unique()) == 1:
            task = sorted(self.task_names)[int(indices)]
        if not isinstance(task, str) or task not in self.task_names:
            raise ValueError(f"A labelled batch needs one `task` of {self.task_names} for all its rows.")
        loss, logits = self.head(task).supervised(views, labels)
        return self._output(loss, raw_batch, logits=logits, hidden_states=hidden_states)
