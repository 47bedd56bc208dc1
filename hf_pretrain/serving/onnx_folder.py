"""The files of `export --format onnx`."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.spelling import SpellingTokenizer
from ..base.tokenization_base import TextTokenizer
from ..data.encoding import Encoder
from ..data.padding import PaddingCollator
from ..errors import InputError
from ..layers.crf import TagStates
from ..layers.ngrams import PAIR_SHIFT
from ..tasks.base import Task
from ..tasks.classification import TextLabels
from ..tasks.multi_label import MultiLabel
from ..tasks.regression import Regression
from ..tasks.similarity import Similarity
from ..tasks.tagging import Tagging
from .bulk import is_word_bag, ngram_scores
from .int8_layers import rounded_rows
from .onnx_graph import write_graph
from .runtime import for_texts, for_words
from .runtime.predictor import EXPORT_VERSION
from .script import standalone_script
from .word_settings import word_settings

FILES = ("predict.py", "predictor.json", "tokenizer.json", "model.onnx", "requirements.txt")
OPTIONAL_FILES = ("word_bag.npz", "model.onnx.data")
REQUIREMENTS = """\
# What predict.py needs, in the versions that it is known to run on. It also needs Python 3.11 or later.
numpy>=2,<3
onnxruntime>=1.22,<2
tokenizers>=0.23,<2
"""


def exported_task(task: Task | None) -> str:
    if task is None:
        return "embedding"
    if isinstance(task, Similarity | Regression) and len(task.labels) == 1:
        return "regression"
    if isinstance(task, TextLabels | Tagging) and not isinstance(task, Regression):
        return "tagging" if task.by_word else "multi-label" if isinstance(task, MultiLabel) else "classification"
    raise InputError(
        f"A model for {task.name} cannot be exported to ONNX; classifiers, regressors, taggers and encoders can. "
        "Use `predict`."
    )


def settings_of(model: PreTrainedModel, encoder: Encoder, task: Task | None) -> dict[str, Any]:
    """`predictor.json`. Fields are only ever added, and their absence means the old."""
    tokenizer, config = encoder.tokenizer, model.config
    spells = isinstance(tokenizer, SpellingTokenizer)
    is_linear = is_word_bag(model, encoder) and config.classifier_norm != "batch" and not config.classifier_hidden_size
    settings = {
        "version": EXPORT_VERSION,
        "task": exported_task(task),
        "by_word": bool(isinstance(task, Tagging) or spells or getattr(tokenizer, "word_rule", None)),
        "labels": task.labels if task else [],
        "max_length": encoder.max_length,
        "truncation_side": tokenizer.truncation_side,
        "pad_token_id": config.pad_token_id or 0,
        "unk_token_id": tokenizer.unk_token_id,
        "special_tokens_as_text": isinstance(tokenizer, TextTokenizer) or tokenizer.split_special_tokens,
        "splits_at_spaces": encoder.chunks is not None
        and encoder.max_length is None
        and tokenizer.splits_at_spaces
        and not tokenizer("")["input_ids"],
        "ascii_pattern": getattr(tokenizer, "ascii_pattern", None),
        "ascii_case": getattr(tokenizer, "ascii_case", None),
        "sorts_pairs": isinstance(task, Similarity),
        "word_rule": getattr(tokenizer, "word_rule", None),
        "tag_from_spans": isinstance(task, Tagging) and task.tag_from_spans,
        "reads_words": getattr(tokenizer, "reads_words", False),
        "boundaries": encoder.splitter.boundaries,
        "max_characters": spells and tokenizer.max_characters,
        "spells_original": spells and tokenizer.spells_original,
        "composes": spells and tokenizer.composes,
        "word_bag": is_linear and config.classifier_norm,
    }
    if isinstance(task, MultiLabel):
        settings |= {"threshold": task.threshold, "min_labels": task.min_labels}
    if isinstance(task, Tagging):
        settings |= {"tag_scheme": task.tag_scheme, "chain": task.is_constrained and vars(TagStates(task.labels))}
    return settings | {
        "not_words": [index for index in range(len(tokenizer) if task else 0) if not encoder.is_word(index)]
    }


@torch.no_grad()
def write_word_bag(model: PreTrainedModel, path: Path, quantize: bool) -> None:
    norm, output, vectors = model.classifier.norm, model.classifier.output, model.get_input_embeddings().weight
    is_cosine = model.config.classifier_norm == "cosine"
    vectors = F.pad(F.normalize(vectors, dim=1) if is_cosine else vectors, (0, 0, 0, 1)) - getattr(norm, "mean", 0.0)
    weight = output.weight / (1.0 if is_cosine else getattr(norm, "scale", 1.0))
    keys, scores = ngram_scores(model)
    is_pair = keys >= 2**PAIR_SHIFT
    words = scores.new_zeros(len(vectors), scores.shape[1]).index_copy(0, keys[~is_pair], scores[~is_pair])
    arrays = {
        "vectors": vectors,
        "weight": weight.T,
        "bias": output.bias,
        "pairs": ((keys[is_pair] >> PAIR_SHIFT) - 2) * len(vectors) + keys[is_pair] % 2**PAIR_SHIFT,
        "scores": torch.cat([words, scores[is_pair]]) if len(keys) else scores,
    }
    if quantize:
        arrays["vectors"], arrays["steps"] = rounded_rows(vectors)
    np.savez(path, allow_pickle=False, **{name: array.detach().contiguous().numpy() for name, array in arrays.items()})


def _example_batch(model: PreTrainedModel, encoder: Encoder, task: Task) -> dict[str, torch.Tensor]:
    """Longer than any window inside the model, so that the graph holds the general case."""
    words = 2 * getattr(model.config, "window_size", 2) + 1
    pair = {"text_pair": "a"} if isinstance(task, Similarity) else {}
    encoded = task.encode(encoder, [{"text": " ".join("a" * count)} | pair for count in (words, 2, 1)])
    if encoder.max_length:
        encoded = [one.in_windows()[0][0] for one in encoded]
    batch = PaddingCollator(model.config.pad_token_id or 0)([one.inputs for one in encoded])
    return {name: value for name, value in batch.items() if name != "word_features" or task.by_word}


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
    script = standalone_script((for_words if settings["by_word"] else for_texts).__name__)
    (folder / "predict.py").write_text(script, "utf-8", newline="\n")
    (folder / "requirements.txt").write_text(REQUIREMENTS, "utf-8", newline="\n")


def write_folder(
    model: PreTrainedModel, encoder: Encoder, task: Task | None, settings: dict[str, Any], folder: Path
) -> None:
    write_runtime(encoder, settings, folder)
    batch = _example_batch(model, encoder, task or Task())
    write_graph(model, batch, "logits" if task else "last_hidden_state", folder / "model.onnx")
