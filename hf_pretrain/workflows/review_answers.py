"""What `review` knows of each text: where it lies among the others, and what the model makes of it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from ..auto.saved_classifiers import embeddings_and_logits, embeddings_of, has_sentence_encoder
from ..data.examples import Example
from ..errors import InputError
from ..hub.loading import ModelName
from ..linear.ridge import Array
from ..tasks.base import Result, Task, encoder_for
from ..tasks.classification import Classification, joined_texts
from ..tasks.multi_label import MultiLabel
from ..tasks.routing import Routing, known_share
from ..training.fine_tuning import FineTuning
from ..training.request import Trained
from .earlier_models import training_log_of

_SPELLING_SIZE = 200  # Of the features that are made of character n-grams.
_MOST_NGRAMS = 30_000
_CHARACTERS_READ = 2000


class Answers(NamedTuple):
    """These are the model's answers for some texts.

    Attributes:
        features: (texts, size), each of length 1.
        suggestions: For each text, its label, its labels or its entities.
        doubts: (texts,). The greater, the less sure the model is.
        is_out_of_scope: (texts,).
    """

    features: Array
    suggestions: list[object]
    doubts: Array
    is_out_of_scope: NDArray[np.bool_]


def _spelling_features(examples: list[Example]) -> Array:
    """Return features for a model that has no sentence encoder: the main directions of the texts' TF-IDF."""
    texts = [text[:_CHARACTERS_READ] for text in joined_texts(examples)]
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), max_features=_MOST_NGRAMS, sublinear_tf=True)
    counts = vectorizer.fit_transform(texts)
    if min(counts.shape) <= _SPELLING_SIZE:
        return _centred(counts.toarray())
    return _centred(TruncatedSVD(_SPELLING_SIZE, n_iter=2, random_state=0).fit_transform(counts))


def _centred(vectors: NDArray[np.floating]) -> Array:
    return normalize(vectors - vectors.mean(0)).astype(np.float32)


def _classifiers_answers(name: ModelName, trained: Trained, task: Classification, examples: list[Example]) -> Answers:
    known_shares = np.ones(len(examples))
    if has_sentence_encoder(trained, examples):
        embeddings, logits = embeddings_and_logits(name, trained, task, examples)
        features = _centred(embeddings)
    else:
        features = _spelling_features(examples)
        runs = list(task.run(trained.model, encoder_for(*trained), examples))
        logits = torch.stack([output for _, _, output, _ in runs]).numpy()
        unknown_id = trained.tokenizer.unk_token_id
        known_shares = np.array([known_share(encoded.inputs["input_ids"], unknown_id) for _, encoded, _, _ in runs])

    outputs = torch.from_numpy(logits)
    results = task.results([""] * len(examples), outputs)
    if isinstance(task, MultiLabel):
        doubts = np.array([1 - task.certainty(result, output) for result, output in zip(results, outputs, strict=True)])
    else:
        first, second = outputs.topk(2).values.unbind(1)
        doubts = (second - first).numpy()
    routing = Routing.of(trained.model.config)
    is_out_of_scope = (
        np.zeros(len(examples), bool) if routing is None else routing.is_out_of_scope(logits, known_shares)
    )
    return Answers(features, [result[task.label_key] for result in results], doubts, is_out_of_scope)


def _doubt_of_tags(result: Result) -> float:
    """Return the expected number of wrong tags, tempered so that length alone does not decide."""
    scores = [score for score in result["scores"] if score is not None]
    return (len(scores) - sum(scores)) / max(len(scores), 1) ** 0.5


def answers_of(name: ModelName, trained: Trained, task: Task, examples: list[Example]) -> Answers:
    """Return what a classifier or a tagger of entities says of `examples`."""
    if isinstance(task, Classification):
        return _classifiers_answers(name, trained, task, examples)
    results = list(task.predict(*trained, [{"text": text} for text in joined_texts(examples)]))
    doubts = np.array(list(map(_doubt_of_tags, results)), np.float32)
    entities = [result["entities"] for result in results]
    return Answers(_spelling_features(examples), entities, doubts, np.zeros(len(examples), bool))


def features_without_labels(
    name: ModelName, trained: Trained, task: Task, labelled: list[Example], own_features: Array
) -> Array:
    """Return the features by which labels are doubted. A fine-tuned encoder has learnt the wrong ones too."""
    log = training_log_of(name)
    base_model = log.get("card", {}).get("hub_model")
    if FineTuning.name in log and base_model and has_sentence_encoder(trained, labelled):
        with suppress(InputError):
            return _centred(embeddings_of(base_model, task, labelled, trained.model.device).cpu().numpy())
    return own_features
