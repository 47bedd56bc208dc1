"""Heads that predict words."""

import warnings
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationMixin
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from ..layers.softmax import WordSoftmax
from .arguments import given_tokens, model_forward
from .configuration_base import EncoderConfig
from .losses import IGNORED, mean_cross_entropy, step_share
from .modeling_base import EncoderPreTrainedModel, real_tokens
from .recurrent_base import RecurrentCache


def predict_words(
    softmax: WordSoftmax, states: Tensor, targets: Tensor, return_logits: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Return the mean loss for (batch, words) `targets`, and the logits unless the softmax was sampled."""
    if softmax.training and softmax.is_sampling and not return_logits:
        scored = targets != IGNORED
        return softmax.sampled_loss(states[scored], targets[scored]) / scored.sum().clamp(min=1), None
    logits = softmax(states)
    return mean_cross_entropy(logits, targets), logits


def kept_positions(logits_to_keep: int | Tensor) -> slice | Tensor:
    """Return the index of the positions that need logits. A number means the last so many, and 0 means all."""
    if isinstance(logits_to_keep, int):
        return slice(-logits_to_keep, None)
    return logits_to_keep


class CausalLanguageModel(EncoderPreTrainedModel, GenerationMixin):
    """A model that predicts each next token, with what Trainer needs to know of it."""

    accepts_loss_kwargs = True

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.loss_type = "ForCausalLM"
        name = type(self).__name__
        # For label smoothing, Trainer shifts the labels only of the classes that are named here.
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.setdefault(f"hf_pretrain.{name}", name)


class WordPrediction(EncoderPreTrainedModel):
    """An encoder with a softmax over its vocabulary."""

    _tied_weights_keys = {"lm_head.weight": "model.embeddings.weight"}

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.model = self.build_encoder()
        self.lm_head = WordSoftmax(self.softmax_size(), config.vocab_size, config.softmax_samples)
        self.post_init()

    def softmax_size(self) -> int:
        """Return the width of the states that the softmax reads."""
        return self.config.hidden_size

    def set_output_embeddings(self, layer: nn.Linear) -> None:
        """Make a softmax of the plain linear layer that `resize_token_embeddings` gives, marked as initialised."""
        counts = F.pad(self.lm_head.counts, (0, len(layer.weight) - len(self.lm_head.counts)))
        softmax = cast(WordSoftmax, layer)
        softmax.__class__ = WordSoftmax
        softmax.samples = self.lm_head.samples
        softmax.register_buffer("counts", counts.to(layer.weight.device))
        self.lm_head = softmax

    def observe_counts(self, counts: Tensor) -> None:
        """Draw the sampled softmax's candidates by `counts`, and start an untrained bias at the unigram model."""
        self.lm_head.counts.copy_(counts)
        if not self.lm_head.bias.any():
            log_counts = torch.log(counts + 1.0)
            self.lm_head.bias.data.copy_(log_counts - log_counts.mean())


class RecurrentLanguageModel(WordPrediction, CausalLanguageModel):
    """A language model that predicts each next word, or each previous one if the encoder reads backward."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        # The unknown token is among the likeliest, and decodes to nothing.
        unwanted = {config.unk_token_id, config.pad_token_id} - {None, config.eos_token_id, config.bos_token_id}
        self.generation_config.suppress_tokens = list(unwanted) or None

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def regularize(self, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the top states as the softmax should see them in training, and a penalty to add to the loss."""
        return states, 0.0

    def _shifted(self, labels: Tensor, mask: Tensor) -> Tensor:
        """Return each position's target: the next label, or the previous one if the encoder reads backward."""
        shift = (1, -1) if self.config.reads_backward else (-1, 1)
        return F.pad(labels.masked_fill(~mask, IGNORED), shift, value=IGNORED)

    @model_forward("shift_labels")
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        targets: Tensor | None = None,
        cache: RecurrentCache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        inputs_embeds: Tensor | None = None,
        return_logits: bool = True,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """Return `logits` (batch, words, vocab_size) for `input_ids` (batch, words).

        `labels` are shifted here, as usual. `shift_labels`, or `targets`, are not, so a window of a stream can score
        its last position. `return_logits=False` lets training use the sampled softmax, which makes no logits. In
        evaluation the loss is the exact cross-entropy alone.
        """
        mask = real_tokens(given_tokens(input_ids, inputs_embeds), attention_mask)
        encoded = self.model(
            input_ids, mask, cache, use_cache, output_hidden_states, inputs_embeds=inputs_embeds, return_dict=True
        )
        states = encoded.last_hidden_state
        penalty: Tensor | float = 0.0
        if self.training:
            states, penalty = self.regularize(states, mask)
        num_items_in_batch = kwargs.get("num_items_in_batch")
        if kwargs.get("shift_labels") is not None:
            targets = kwargs["shift_labels"]
        elif labels is not None:
            targets = self._shifted(labels, mask)
        logits: Tensor | None
        if targets is None:
            if num_items_in_batch is not None and self.config.reads_backward:
                warnings.warn(
                    "This model predicts each previous token, but label smoothing compares with the next token. "
                    "Leave out label_smoothing_factor. "
                    "A compute_loss_func must shift the labels to the right.",
                    stacklevel=1,
                )
            kept_states = states[:, kept_positions(logits_to_keep)]
            loss, logits = self.add_loss(None, self.lm_head(kept_states), penalty)
        else:
            targets = targets.masked_fill(~mask, IGNORED)
            loss, logits = predict_words(self.lm_head, states, targets, return_logits)
            loss = step_share(loss + penalty, targets != IGNORED, num_items_in_batch)
        return CausalLMOutputWithPast(
            loss=loss, logits=logits, cache=encoded.cache, hidden_states=encoded.hidden_states
        )

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        if self.config.reads_backward:
            raise ValueError("This model reads backward, so it cannot continue a text. Generate with a forward model.")
        return super().generate(*args, **kwargs)
