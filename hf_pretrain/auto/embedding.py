"""Running a sentence encoder over many texts, within any deadline, and only over those that it has not read before."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

from .._progress import progress
from ..data.encoding import Encoded
from ..data.examples import Example, batched
from ..evaluation.inference import run_model
from ..evaluation.sharing import shared_with_helpers
from ..linear.ridge import Array
from ..runs.budget import Deadline
from ..tasks.base import encoder_for
from ..training.request import Trained
from .embedding_cache import EmbeddingCache
from .int8_encoder import int8_encoder

_TOKENS_BETWEEN_CHECKS = 8192  # Of the deadline. These are a few seconds of one core.
_TOKENS_SORTED_AT_ONCE = 131_072  # With no deadline. Among more texts, a batch finds more of one length.
_TEXTS_TOKENIZED_AT_ONCE = 64


def _chunks(encoded: Iterable[Encoded], size: int) -> Iterator[list[Encoded]]:
    """Yield the texts in their order, about `size` tokens at a time."""
    chunk: list[Encoded] = []
    n_tokens = 0
    for text in encoded:
        chunk.append(text)
        n_tokens += len(text)
        if n_tokens >= size:
            yield chunk
            chunk = []
            n_tokens = 0
    if chunk:
        yield chunk


class Embedder:
    """This embeds texts with a `SentenceEncoderForSequenceClassification`.

    Args:
        precision: Makes the context in which the encoder runs.
        allows_int8: Whether int8 may take the place of float32, where `int8_encoder` finds that it suits.
    """

    def __init__(self, trained: Trained, precision: Callable[[], torch.autocast], allows_int8: bool = False) -> None:
        self._trained = trained
        self._precision = precision
        with precision():
            is_bf16 = torch.is_autocast_enabled(trained.model.device.type)
        self._in_int8 = int8_encoder(trained) if allows_int8 and not is_bf16 else None
        type_name = "bf16" if is_bf16 else "fp32"
        if self.is_in_int8:
            type_name = "int8"
        self._cache: EmbeddingCache | None = EmbeddingCache(trained.model, type_name)

    @property
    def is_in_int8(self) -> bool:
        return self._in_int8 is not None

    def follow_fine_tuning(self) -> None:
        """Forget all that was made from the encoder's earlier weights."""
        self._cache = None
        if self.is_in_int8:
            self._in_int8 = int8_encoder(self._trained)

    def embed(
        self, examples: list[Example], description: str, deadline: Deadline | None = None, afresh: bool = False
    ) -> list[Tensor]:
        """Return each example's embedding, or those of the first examples if the deadline passes.

        With `afresh`, none is taken from the cache, so that the time shows the encoder's pace.
        """
        encoder = encoder_for(*self._trained)
        embeddings: list[Tensor] = []
        encoded = chain.from_iterable(map(encoder.texts, batched(examples, _TEXTS_TOKENIZED_AT_ONCE)))
        is_timed = deadline is not None and deadline.is_finite
        bar = progress(None, description, "texts", total=len(examples))
        with bar, shared_with_helpers(self._trained.model, self._in_int8):
            for chunk in _chunks(encoded, _TOKENS_BETWEEN_CHECKS if is_timed or afresh else _TOKENS_SORTED_AT_ONCE):
                embeddings += self._embed_chunk(chunk, afresh)
                bar.update(len(chunk))
                if deadline is not None and deadline.has_passed:
                    break
        return embeddings

    def features(self, embeddings: list[Tensor]) -> Array:
        """Return what the model's linear layer reads of these: (texts, size)."""
        model = self._trained.model
        return model.features(torch.stack(embeddings).to(model.device)).cpu().numpy()

    def _embed_chunk(self, chunk: list[Encoded], afresh: bool) -> list[Tensor]:
        if self._cache is None:
            return self._run(chunk)
        keys = list(map(self._cache.key, chunk))
        known = {} if afresh else self._cache.read(keys)
        unread = {key: text for key, text in zip(keys, chunk, strict=True) if key not in known}
        new = dict(zip(unread, self._run(list(unread.values())), strict=True))
        self._cache.write(new)
        known |= new
        return [known[key] for key in keys]

    def _run(self, texts: list[Encoded]) -> list[Tensor]:
        model = self._trained.model if self._in_int8 is None else self._in_int8
        with self._precision():
            return run_model(model, texts, model.embed)
