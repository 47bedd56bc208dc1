"""Reading texts in int8, on the processors and with the encoders for which that is faster and as good."""

import torch
from transformers import PreTrainedModel

from ..evaluation.inference import run_model
from ..models.pretrained.pooling_pretrained import can_pool
from ..serving.int8 import has_large_layers, quantized_copy
from ..tasks.base import encoder_for
from ..training.request import Trained

# They are the same for all data, so that a later run makes the same choice, and finds its embeddings in the cache.
_TRIAL_TEXTS = (
    "The parcel came a week late, and the box was broken.",
    "how do i change my password",
    "Shares rose 3% after the bank cut its rates on Tuesday.",
    "A warm, funny film.",
    "Who built the first bridge over this river?",
    "Stir in two cups of flour and bake for an hour.",
    "She scored twice in the final!",
    "Patients with a fever were given the lower dose.",
)
# This is the rounding error over the distance between texts. Sentence encoders have 0.03 to 0.06, and BERT over 0.2.
_MOST_RELATIVE_ERROR = 0.08


def _has_fast_int8(device: torch.device) -> bool:
    """Return whether this is an x86 processor. On ARM, float32 may be the faster."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def int8_encoder(trained: Trained) -> PreTrainedModel | None:
    """Return a copy in int8 of a classifier on a sentence encoder, unless it would be no faster or too inexact."""
    model = trained.model
    is_like_bert = can_pool(model.base_model.backbone.config)
    if not (_has_fast_int8(model.device) and is_like_bert and has_large_layers(model)):
        return None
    rounded = quantized_copy(model)
    texts = encoder_for(*trained).texts([{"text": text} for text in _TRIAL_TEXTS])
    exact = torch.stack(run_model(model, texts, model.embed))
    errors = torch.stack(run_model(rounded, texts, rounded.embed)) - exact
    if errors.norm() < _MOST_RELATIVE_ERROR * (exact - exact.mean(0)).norm():
        return rounded
    return None
