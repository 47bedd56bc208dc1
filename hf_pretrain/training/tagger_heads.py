"""Puts a linear CRF into a tagger: as its whole head, or beside the head that it has learnt."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..base.losses import IGNORED
from ..data.examples import Example
from ..evaluation.inference import outputs_of
from ..layers.feature_table import FeatureTable, feature_keys
from ..layers.tag_output import Words
from ..linear.crf import LinearCrf, Sentence, fit_crf
from ..linear.crf_settings import CrfSettings

logger = logging.getLogger(__name__)


def sentences_of(model: PreTrainedModel, rows: Sequence[Example], reads_states: bool) -> list[Sentence]:
    """With `reads_states`, the vectors are what the model's output layer reads."""

    def compute(
        attention_mask: Tensor, word_features: Tensor, input_ids: Tensor, **inputs: Tensor
    ) -> dict[str, Tensor]:
        mask = attention_mask.bool()
        words = Words(mask, word_features)
        keys = feature_keys(words.features)
        vectors = keys[..., :0].float()
        if reads_states:
            vectors = model.word_states(model.encode(input_ids, mask, **inputs), mask, words)
        return {"keys": keys, "vectors": vectors}

    sentences = []
    for row, output in zip(rows, outputs_of(model, rows, compute), strict=True):
        labels = row.get("labels") or [IGNORED] * len(row["input_ids"])
        own = [label for label, features in zip(labels, row["word_features"], strict=True) if features[0] > 0]
        keys, vectors = (output[name][: len(own)].clone() for name in ("keys", "vectors"))
        sentences.append(Sentence(keys, vectors, torch.tensor(own, dtype=torch.long)))
    return sentences


def emissions_of(model: PreTrainedModel, rows: Sequence[Example]) -> tuple[list[Tensor], Tensor]:
    """What a tagger's CRF is given for each row, (words, states), and its transitions."""
    output = model.tag_output

    def compute(**batch: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with output.register_forward_pre_hook(lambda _, inputs: seen.append(output.emissions(*inputs[:2]))):
            model(**batch)
        return seen[0]

    counts = (sum(features[0] > 0 for features in row["word_features"]) for row in rows)
    emissions = [scores[:count] for scores, count in zip(outputs_of(model, rows, compute), counts, strict=True)]
    return emissions, output.crf.transitions.detach().cpu()


@torch.no_grad()
def mix_in(model: PreTrainedModel, fitted: LinearCrf, share: float = 1.0) -> None:
    """Each path's score becomes `share` of that of `fitted` and the rest of the model's own, which has no table yet."""
    output, layer = model.tag_output, model.output_layer
    for parameter, value in ((layer.bias, fitted.bias), (output.crf.transitions, fitted.transitions)):
        parameter.lerp_(value.to(parameter), share)
    layer.weight.mul_(1 - share)
    if len(fitted.vector_weights):
        layer.weight.add_(fitted.vector_weights.T.to(layer.weight), alpha=share)
    output.table, model.config.tag_feature_count = FeatureTable(*fitted.key_weights.shape), len(fitted.keys)
    output.table.load_state_dict({"keys": fitted.keys, "weight": share * fitted.key_weights})
    output.table.to(model.device)


def add_linear_crf(model: PreTrainedModel, rows: Sequence[Example], settings: CrfSettings, share: float = 1.0) -> None:
    """As the whole head, it reads the encoder's states beside the sparse features."""
    logger.info("Fitting a linear CRF.")
    sentences = sentences_of(model, rows, reads_states=share == 1)
    mix_in(model, fit_crf(sentences, model.config.label_names, settings), share)
