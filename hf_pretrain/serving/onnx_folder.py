"""The files of `export --format onnx`."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel, TokenizersBackend

from ..base.spelling import SpellingTokenizer
from ..base.tokenization_base import TextTokenizer
from ..data.encoding import Encoder
from ..data.padding import PaddingCollator
from ..errors import InputError
from ..layers.crf import TagStates
from ..layers.ngrams import FIRST_WORD_OFFSET, PAIR_SHIFT
from ..tasks.base import Task
from ..tasks.classification import Classification, TextLabels
from ..tasks.multi_label import MultiLabel
from ..tasks.regression import Regression
from ..tasks.routing import Routing
from ..tasks.similarity import Similarity
from ..tasks.tagging import Tagging
from .bulk import is_word_bag, ngram_scores
from .int8_layers import rounded_rows
from .onnx_graph import write_graph
from .runtime import for_texts, for_words
from .runtime.predictor import EXPORT_VERSION
from .script import standalone_script
from .word_settings import spells_words, word_settings

FILES = ("predict.py", "predictor.json", "tokenizer.json", "model.onnx", "requirements.txt")
OPTIONAL_FILES = ("word_bag.npz", "model.onnx.data")
REQUIREMENTS = """\
# What predict.py needs, in the versions that it is known to run on. It also needs Python 3.11 or later.
numpy>=2,<3
onnxruntime>=1.22,<2
tokenizers>=0.23,<2
"""
# The example batch of a model that has no window is made as if it had this one.
_ASSUMED_WINDOW = 2


def exported_task(task: Task | None) -> str:
    """Return the name by which `predict.py` knows a task, or refuse a task that cannot be exported."""
    if task is None:
        return "embedding"
    if isinstance(task, Similarity | Regression) and len(task.labels) == 1:
        return "regression"
    if not isinstance(task, TextLabels | Tagging) or isinstance(task, Regression):
        raise InputError(
            f"A model for {task.name} cannot be exported to ONNX; classifiers, regressors, taggers and encoders can. "
            "Use `predict`."
        )
    if task.by_word:
        return "tagging"
    if isinstance(task, MultiLabel):
        return "multi-label"
    return "classification"


def settings_of(model: PreTrainedModel, encoder: Encoder, task: Task | None) -> dict[str, Any]:
    """Return the content of `predictor.json`. Fields are only ever added, and their absence means the old behaviour."""
    tokenizer = encoder.tokenizer
    word_rule = getattr(tokenizer, "word_rule", None)
    labels = []
    non_word_ids = []
    if task is not None:
        labels = task.labels
        non_word_ids = [token_id for token_id in range(len(tokenizer)) if not encoder.is_word(token_id)]
    return {
        "version": EXPORT_VERSION,
        "task": exported_task(task),
        "by_word": isinstance(task, Tagging) or spells_words(tokenizer) or bool(word_rule),
        "labels": labels,
        "max_length": encoder.max_length,
        "truncation_side": tokenizer.truncation_side,
        "pad_token_id": model.config.pad_token_id or 0,
        "unk_token_id": tokenizer.unk_token_id,
        "special_tokens_as_text": isinstance(tokenizer, TextTokenizer) or tokenizer.split_special_tokens,
        "splits_at_spaces": _splits_at_spaces(encoder),
        "ascii_pattern": getattr(tokenizer, "ascii_pattern", None),
        "ascii_case": getattr(tokenizer, "ascii_case", None),
        "lone_marks": getattr(tokenizer, "lone_marks", ""),
        "sorts_pairs": isinstance(task, Similarity),
        "word_rule": word_rule,
        "tag_from_spans": isinstance(task, Tagging) and task.tag_from_spans,
        "reads_words": getattr(tokenizer, "reads_words", False),
        "boundaries": encoder.splitter.boundaries,
        **_spelling_settings(tokenizer),
        "word_bag": _word_bag_norm(model, encoder),
        **_task_settings(task),
        **_routing_settings(model, task),
        "not_words": non_word_ids,
    }


def _splits_at_spaces(encoder: Encoder) -> bool:
    """Return whether a text's ids are those of its parts between spaces, with none added or cut."""
    if encoder.chunks is None or encoder.max_length is not None or not encoder.tokenizer.splits_at_spaces:
        return False
    special_ids = encoder.tokenizer("")["input_ids"]
    return not special_ids


def _spelling_settings(tokenizer: TokenizersBackend) -> dict[str, int | bool]:
    """Return the settings that say how the model reads characters. All are false if it does not."""
    if not isinstance(tokenizer, SpellingTokenizer):
        return {"max_characters": False, "spells_original": False, "composes": False}
    return {
        "max_characters": tokenizer.max_characters,
        "spells_original": tokenizer.spells_original,
        "composes": tokenizer.composes,
    }


def _word_bag_norm(model: PreTrainedModel, encoder: Encoder) -> str | Literal[False] | None:
    """Return the norm of a linear classifier on word vectors, which `word_bag.npz` can hold, and otherwise False."""
    config = model.config
    if not is_word_bag(model, encoder) or config.classifier_norm == "batch" or config.classifier_hidden_size:
        return False
    return config.classifier_norm


def _routing_settings(model: PreTrainedModel, task: Task | None) -> dict[str, Any]:
    routing = Routing.of(model.config) if type(task) is Classification else None
    return {} if routing is None else {"routing": asdict(routing)}


def _task_settings(task: Task | None) -> dict[str, Any]:
    """Return the settings that only a multi-label classifier or a tagger has."""
    if isinstance(task, MultiLabel):
        return {"threshold": task.threshold, "min_labels": task.min_labels}
    if not isinstance(task, Tagging):
        return {}
    if not task.is_constrained:
        return {"tag_scheme": task.tag_scheme, "chain": False}
    return {"tag_scheme": task.tag_scheme, "chain": vars(TagStates(task.labels))}


@torch.no_grad()
def write_word_bag(model: PreTrainedModel, path: Path, quantize: bool) -> None:
    """Write the arrays that `WordBag` describes. The classifier's centring and scaling are folded into them."""
    norm = model.classifier.norm
    output = model.classifier.output
    vectors = model.get_input_embeddings().weight
    weight = output.weight
    if model.config.classifier_norm == "cosine":
        vectors = F.normalize(vectors, dim=1)
    elif hasattr(norm, "scale"):
        weight = weight / norm.scale
    vectors = F.pad(vectors, (0, 0, 0, 1))  # The added row is for a text that has no known word.
    if hasattr(norm, "mean"):
        vectors = vectors - norm.mean
    pair_keys, scores = _ngram_rows(model, len(vectors))
    tensors = {"vectors": vectors, "weight": weight.T, "bias": output.bias, "pairs": pair_keys, "scores": scores}
    if quantize:
        tensors["vectors"], tensors["steps"] = rounded_rows(vectors)
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in tensors.items()}
    np.savez(path, allow_pickle=False, **arrays)


def _ngram_rows(model: PreTrainedModel, n_vectors: int) -> tuple[Tensor, Tensor]:
    """Return the `pairs` and the `scores` of `word_bag.npz`."""
    keys, scores = ngram_scores(model)
    if len(keys) == 0:
        return keys, scores
    is_pair = keys >= 2**PAIR_SHIFT
    word_scores = scores.new_zeros(n_vectors, scores.shape[1]).index_copy(0, keys[~is_pair], scores[~is_pair])
    first_ids = (keys[is_pair] >> PAIR_SHIFT) - FIRST_WORD_OFFSET
    second_ids = keys[is_pair] % 2**PAIR_SHIFT
    return first_ids * n_vectors + second_ids, torch.cat([word_scores, scores[is_pair]])


def _example_batch(model: PreTrainedModel, encoder: Encoder, task: Task) -> dict[str, Tensor]:
    """Return a batch that is longer than any window inside the model, so that the graph holds the general case."""
    longest = 2 * getattr(model.config, "window_size", _ASSUMED_WINDOW) + 1
    examples = [{"text": " ".join(["a"] * n_words)} for n_words in (longest, 2, 1)]
    if isinstance(task, Similarity):
        examples = [example | {"text_pair": "a"} for example in examples]
    rows = []
    for encoded in task.encode(encoder, examples):
        if encoder.max_length:
            parts, _ = encoded.in_windows()
            rows.append(parts[0].inputs)
        else:
            rows.append(encoded.inputs)
    batch = dict(PaddingCollator(model.config.pad_token_id or 0)(rows))
    if not task.by_word:
        batch.pop("word_features", None)
    return batch


def write_runtime(encoder: Encoder, settings: dict[str, Any], folder: Path) -> None:
    """Write the script, and all that it reads but the weights."""
    backend = Tokenizer.from_str(encoder.tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    description = backend.to_str().encode()
    (folder / "tokenizer.json").write_bytes(description)
    settings = settings | {"tokenizer_checksum": zlib.crc32(description)}
    if settings["by_word"]:
        splits_as_spans = settings["word_rule"] == "spans" or settings["tag_from_spans"]
        settings |= word_settings(encoder.tokenizer, backend, splits_as_spans)
    (folder / "predictor.json").write_text(json.dumps(settings), "utf-8")
    entry = for_words if settings["by_word"] else for_texts
    (folder / "predict.py").write_text(standalone_script(entry.__name__), "utf-8", newline="\n")
    (folder / "requirements.txt").write_text(REQUIREMENTS, "utf-8", newline="\n")


def write_folder(
    model: PreTrainedModel, encoder: Encoder, task: Task | None, settings: dict[str, Any], folder: Path
) -> None:
    """Write every file of an export but `word_bag.npz`."""
    write_runtime(encoder, settings, folder)
    batch = _example_batch(model, encoder, task or Task())
    output_name = "logits" if task else "last_hidden_state"
    write_graph(model, batch, output_name, folder / "model.onnx")
