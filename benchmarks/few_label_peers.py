"""What a person would use in place of `train auto`, for `few_labels.py`. Each peer gets `auto`'s own encoder."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from few_label_sets import Sample

from hf_pretrain.data.copies import group_numbers
from hf_pretrain.data.examples import Example
from hf_pretrain.linear.logistic import fit_logistic, search_strength

STRENGTHS = [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0]  # Among which the head on the frozen encoder chooses.
SETFIT_ITERATIONS = 20  # As in its paper. Each gives every text a positive and a negative pair.
SETFIT_PAIRS_PER_STEP = 16
# On the larger sets all the pairs would take half an hour. This many padded tokens take longer than `auto` does.
SETFIT_MOST_TOKENS = 170_000
SETFIT_STRENGTHS = [1.0, 100.0]  # Its default, and one that suits an encoder whose cosines are all high.

Measures = dict[str, Any]


def texts(rows: list[Example]) -> list[str]:
    return [row["text"] for row in rows]


def baseline(sample: Sample, folder: Path) -> Measures:
    """Score the task's own baseline: TF-IDF, or CRFsuite for tags."""
    label, _ = sample.task.baseline(sample.labelled)
    return sample.measures(label(sample.test))


def frozen(sample: Sample, encoder_name: str) -> Measures:
    """Score logistic regression on the encoder's unit-length sentence vectors, with C by cross-validation."""
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(encoder_name, device="cpu")
    vectors = encoder.encode(texts([*sample.labelled, *sample.test]), normalize_embeddings=True)
    train_vectors, test_vectors = np.split(vectors, [len(sample.labelled)])
    labels = [row["label"] for row in sample.labelled]
    strength = search_strength(train_vectors, labels, STRENGTHS, group_numbers(sample.labelled), seed=0)
    head = fit_logistic(train_vectors, labels, strength)
    return {"score": sample.score(list(head.predict(test_vectors)))}


def _setfit_steps(lengths: list[int]) -> int:
    """Return the steps of all the iterations, or as many as `SETFIT_MOST_TOKENS` allow."""
    batches = np.random.default_rng(0).choice(lengths, (1000, SETFIT_PAIRS_PER_STEP))
    tokens_per_step = 2 * SETFIT_PAIRS_PER_STEP * batches.max(1).mean()
    all_steps = 2 * SETFIT_ITERATIONS * len(lengths) / SETFIT_PAIRS_PER_STEP
    return int(min(all_steps, SETFIT_MOST_TOKENS / tokens_per_step))


def setfit(sample: Sample, folder: Path, encoder_name: str, bf16: bool) -> Measures:
    """Train and score SetFit. Its head's strength is chosen on the scored texts, which can only flatter it.

    The learning rate is its default. At `auto`'s, it scored lower on both datasets that were tried.
    """
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    began = time.process_time()
    model = SetFitModel.from_pretrained(encoder_name, device="cpu")
    ids = model.model_body.tokenizer(texts(sample.labelled))["input_ids"]
    steps = _setfit_steps([len(one) for one in ids])
    arguments = TrainingArguments(
        str(folder / "setfit"),
        batch_size=SETFIT_PAIRS_PER_STEP,
        num_iterations=SETFIT_ITERATIONS,
        max_steps=steps,
        seed=sample.seed,
        save_strategy="no",
        report_to="none",
    )
    # The cache would go on holding the weights from before a step of training.
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16, cache_enabled=False):
        Trainer(model, arguments, datasets.Dataset.from_list(sample.labelled)).train()
    seconds = time.process_time() - began

    train_vectors = model.encode(texts(sample.labelled))
    test_vectors = model.encode(texts(sample.test))
    scores = []
    for strength in SETFIT_STRENGTHS:
        head = model.model_head.set_params(C=strength, max_iter=1000)
        head.fit(train_vectors, [row["label"] for row in sample.labelled])
        scores.append(sample.score(list(head.predict(test_vectors))))
    return {"seconds": seconds, "steps": steps, "score": max(scores), "score_by_strength": scores}
