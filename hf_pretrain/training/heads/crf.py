"""Puts a linear CRF into a tagger: as its whole head, or beside the head that it has learnt."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...base.losses import IGNORED
from ...data.examples import Example
from ...evaluation.inference import inputs_to, outputs_of
from ...layers.feature_table import FeatureTable, feature_keys
from ...layers.tag_output import Words
from ...linear.crf import LinearCrf, Sentence, fit_crf
from ...linear.crf_settings import CrfSettings

logger = logging.getLogger(__name__)


def _word_starts(row: Example) -> list[int]:
    """Return the positions of the tokens that begin a word."""
    return [position for position, features in enumerate(row["word_features"]) if features[0] > 0]


def _keys_and_vectors(
    model: PreTrainedModel,
    reads_states: bool,
    attention_mask: Tensor,
    word_features: Tensor,
    input_ids: Tensor,
    **inputs: Tensor,
) -> dict[str, Tensor]:
    mask = attention_mask.bool()
    words = Words(mask, word_features)
    keys = feature_keys(words.features)  # (batch, words, templates)
    if reads_states:
        vectors = model.word_states(model.encode(input_ids, mask, **inputs), mask, words)
    else:
        vectors = keys[..., :0].float()  # (batch, words, 0)
    return {"keys": keys, "vectors": vectors}


def sentences_of(model: PreTrainedModel, rows: Sequence[Example], reads_states: bool) -> list[Sentence]:
    """Return the rows as a linear CRF reads them. With `reads_states`, the vectors are the output layer's input."""
    compute = partial(_keys_and_vectors, model, reads_states=reads_states)
    sentences = []
    for row, output in zip(rows, outputs_of(model, rows, compute), strict=True):
        token_labels = row.get("labels") or [IGNORED] * len(row["input_ids"])
        labels = [token_labels[position] for position in _word_starts(row)]
        # A copy lets go of the padding.
        keys = output["keys"][: len(labels)].clone()
        vectors = output["vectors"][: len(labels)].clone()
        sentences.append(Sentence(keys, vectors, torch.tensor(labels, dtype=torch.long)))
    return sentences


def emissions_of(model: PreTrainedModel, rows: Sequence[Example]) -> tuple[list[Tensor], Tensor]:
    """Return what a tagger's CRF is given for each row, (words, states), and its transitions."""
    tag_output = model.tag_output

    def compute(**batch: Tensor) -> Tensor:
        scores, words, *_ = inputs_to(tag_output, model, batch)
        return tag_output.emissions(scores, words)

    outputs = outputs_of(model, rows, compute)
    emissions = [padded[: len(_word_starts(row))] for row, padded in zip(rows, outputs, strict=True)]
    return emissions, tag_output.crf.transitions.detach().cpu()


@torch.no_grad()
def mix_in(model: PreTrainedModel, fitted: LinearCrf, share: float = 1.0) -> None:
    """Make each path's score `share` of that of `fitted` and the rest of the model's own, which has no table yet."""
    layer = model.output_layer
    transitions = model.tag_output.crf.transitions
    transitions.lerp_(fitted.transitions.to(transitions), share)
    layer.bias.lerp_(fitted.bias.to(layer.bias), share)
    layer.weight.mul_(1 - share)
    if len(fitted.vector_weights):
        layer.weight.add_(fitted.vector_weights.T.to(layer.weight), alpha=share)

    table = FeatureTable(*fitted.key_weights.shape)
    table.load_state_dict({"keys": fitted.keys, "weight": share * fitted.key_weights})
    model.tag_output.table = table.to(model.device)
    model.config.tag_feature_count = len(fitted.keys)


def add_linear_crf(model: PreTrainedModel, rows: Sequence[Example], settings: CrfSettings, share: float = 1.0) -> None:
    """Fit a linear CRF and mix it into the head. As the whole head, it also reads the encoder's states."""
    logger.info("Fitting a linear CRF.")
    sentences = sentences_of(model, rows, reads_states=share == 1)
    fitted = fit_crf(sentences, model.config.label_names, settings)
    mix_in(model, fitted, share)
