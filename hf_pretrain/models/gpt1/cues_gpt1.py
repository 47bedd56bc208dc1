"""Starts the task tokens as words that the language model knows, so that its last state already speaks of the text.

In the paper's zero-shot test, "very" follows a review, and the model's next word tells the sentiment. After "the" it
tells the topic. A random `<extract>` tells little, and a hundred labels are too few to teach it.
"""

import torch
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale
from transformers import TokenizersBackend

from ...data.examples import Example
from ...evaluation.inference import features_of
from ...training.heads.ridge import targets_of
from .modeling_gpt1 import Gpt1ForSequenceClassification

CUES = ("very", "the")
_START = 0  # The rows of the task tokens' embeddings.
_EXTRACT = 2
_PENALTY_PER_FEATURE = 0.5


@torch.no_grad()
def start_from_cue(model: Gpt1ForSequenceClassification, tokenizer: TokenizersBackend, rows: list[Example]) -> str:
    """Make `<extract>` the cue after which the labels of the tokenized `rows` are easiest to tell, and return it."""
    words = model.model.embeddings.weight
    task_tokens = model.model.task_embeddings.weight
    if model.config.bos_token_id is not None:
        task_tokens[_START] = words[model.config.bos_token_id]

    vectors = {cue: words[tokenizer(f" {cue}", add_special_tokens=False).input_ids[-1]] for cue in CUES}
    errors = {}
    for cue, vector in vectors.items():
        task_tokens[_EXTRACT] = vector
        errors[cue] = _leave_one_out_error(model, rows)
    best = min(CUES, key=errors.__getitem__)
    task_tokens[_EXTRACT] = vectors[best]
    return best


def _leave_one_out_error(model: Gpt1ForSequenceClassification, rows: list[Example]) -> float:
    """Return the mean squared error of a ridge regression on what the head reads."""
    features = scale(features_of(model, rows, model.features).double().numpy())  # (rows, size)
    regression = RidgeCV(alphas=[_PENALTY_PER_FEATURE * features.shape[1]])
    regression.fit(features, targets_of(rows, model.config.num_labels))
    return -regression.best_score_
