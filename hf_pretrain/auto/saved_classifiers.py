"""The answers of a saved classifier on a sentence encoder, from any embeddings that its training left in the cache."""

from functools import partial

import torch
from torch import Tensor

from ..data.examples import Example
from ..hub.loading import ModelName
from ..linear.ridge import Array
from ..models.pretrained.building_sentence import sentence_classifier
from ..models.pretrained.modeling_sentence import SentenceEncoderForSequenceClassification
from ..models.pretrained.pooling_pretrained import has_pooling_layer, logits_of_means
from ..tasks.base import Task
from ..training.request import Trained
from .embedding import Embedder
from .encoder import cpu_has_bf16


def has_sentence_encoder(trained: Trained, examples: list[Example]) -> bool:
    """Return whether a classifier's logits follow from one embedding of each of these examples."""
    if isinstance(trained.model, SentenceEncoderForSequenceClassification):
        return True
    return has_pooling_layer(trained.model.config) and "text_pair" not in examples[0]


def _embed(trained: Trained, examples: list[Example]) -> Tensor:
    device = trained.model.device
    precision = partial(torch.autocast, device.type, torch.bfloat16, enabled=device.type == "cpu" and cpu_has_bf16())
    embedder = Embedder(trained, precision, allows_int8=True)
    return torch.stack(embedder.embed(examples, "Embedding texts")).to(device)


def embeddings_of(name: ModelName, task: Task, examples: list[Example], device: torch.device) -> Tensor:
    """Return (texts, size) from an encoder, or from the one inside a stock classifier."""
    encoder = sentence_classifier(str(name), task, reads_pairs=False)
    encoder.model.to(device)
    return _embed(encoder, examples)


@torch.no_grad()
def embeddings_and_logits(
    name: ModelName, trained: Trained, task: Task, examples: list[Example]
) -> tuple[Array, Array]:
    """Return (texts, size) and (texts, labels) for the classifier `trained`, which was loaded from `name`."""
    model = trained.model
    if isinstance(model, SentenceEncoderForSequenceClassification):
        embeddings = model.features(_embed(trained, examples))
        logits = model.classifier(embeddings)
    else:
        embeddings = embeddings_of(name, task, examples, model.device)
        logits = logits_of_means(model, embeddings)
    return embeddings.cpu().numpy(), logits.cpu().numpy()
