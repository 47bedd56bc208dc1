"""Embeddings that are kept between runs, so that a round of labelling reads no text twice."""

import hashlib
import json
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor
from transformers import PreTrainedModel

from ..data.encoding import Encoded

logger = logging.getLogger(__name__)

FOLDER_VARIABLE = "HF_PRETRAIN_CACHE"
NO_CACHE = "none"
_FILE = "embeddings.sqlite"
_OWNER_ONLY = 0o600
_MOST_ROWS = 250_000  # Of the default encoders, these take 500 MB. The oldest go first.
_SECONDS_TO_WAIT = 30  # For another process that is writing.
_ENCODER_FIELDS = ("frame", "sentence_pooling", "unpooled_tokens", "dense_layers", "reads_pairs")
# Saving a classifier changes these fields of its Transformer's config, and not the states.
_HEAD_FIELDS = (
    "architectures", "id2label", "label2id", "problem_type", "classifier_dropout", "seq_classif_dropout", "dtype",
    "classifier_threshold", "classifier_min_labels", "input_columns", "routing", "transformers_version",
    "_name_or_path",
)  # fmt: skip


def _fingerprint(model: PreTrainedModel, precision: str) -> bytes:
    """Return a hash of all that decides an embedding but the text. It goes by the weights, and not by their name."""
    config = model.config
    fields = {name: value for name, value in config.encoder_config.items() if name not in _HEAD_FIELDS}
    fields |= {name: getattr(config, name) for name in _ENCODER_FIELDS}
    digest = hashlib.sha256(json.dumps([fields, precision], sort_keys=True, default=str).encode())
    for tensor in model.base_model.state_dict().values():
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _database() -> sqlite3.Connection:
    folder = Path(os.environ.get(FOLDER_VARIABLE) or cached_assets_path("hf_pretrain")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / _FILE
    path.touch(_OWNER_ONLY)  # An embedding says much about its text.
    database = sqlite3.connect(path, _SECONDS_TO_WAIT)
    database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
    return database


class EmbeddingCache:
    """This holds one sentence encoder's embeddings, by a hash of each text's tokens. It holds no text.

    Args:
        model: A classifier on the encoder, whose weights must not change while the cache is in use.
        precision: The name of the type in which the encoder runs.
    """

    def __init__(self, model: PreTrainedModel, precision: str) -> None:
        self._is_on = os.environ.get(FOLDER_VARIABLE) != NO_CACHE
        self._window_size = model.config.window_size
        self._fingerprint = _fingerprint(model, precision) if self._is_on else b""

    def key(self, text: Encoded) -> bytes:
        window = min(len(text), self._window_size)
        inputs = [text.inputs["input_ids"], text.inputs.get("token_type_ids"), window]
        return hashlib.sha256(self._fingerprint + repr(inputs).encode()).digest()

    def read(self, keys: Sequence[bytes]) -> dict[bytes, Tensor]:
        """Return the embeddings that it has."""
        found = {}
        if self._is_on:
            with self._unless_it_fails(), closing(_database()) as database:
                for key in keys:
                    for (vector,) in database.execute("SELECT vector FROM embeddings WHERE key = ?", [key]):
                        found[key] = torch.tensor(np.frombuffer(vector, np.float32))
        return found

    def write(self, embeddings: Mapping[bytes, Tensor]) -> None:
        if not (self._is_on and embeddings):
            return
        rows = [(key, vector.numpy().tobytes()) for key, vector in embeddings.items()]
        with self._unless_it_fails(), closing(_database()) as database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)
            database.execute(
                "DELETE FROM embeddings WHERE rowid + ? <= (SELECT MAX(rowid) FROM embeddings)", [_MOST_ROWS]
            )
            database.commit()

    @contextmanager
    def _unless_it_fails(self) -> Iterator[None]:
        """Let the run go on without the cache, as on a full or read-only disk."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._is_on = False
            logger.warning(
                f"The cache of embeddings cannot be used ({error}), so every text is read again. "
                f"Set {FOLDER_VARIABLE} to another folder, or to `{NO_CACHE}`."
            )
