"""A word-level tokenizer that can describe the words which it lacks."""

from typing import Any, Self

from tokenizers import Encoding, Tokenizer

from .spelling import composed_slice, segments_of
from .subwords import Subwords, subword_row
from .tagging_tokenizer import as_requested, encodable, is_batch_of_texts
from .tokenization_base import WordTokenizer


class SubwordTokenizer(WordTokenizer):
    """With `subwords`, this tokenizer also gives `subword_ids` (words, width), which are zeros for a known word."""

    @property
    def subwords(self) -> Subwords | None:
        """Return how an unknown word is cut into character n-grams, if it is."""
        settings = self.init_kwargs.get("subwords")
        return Subwords(*settings) if settings else None

    def set_subwords(self, subwords: Subwords) -> None:
        """Give `subword_ids` from now on."""
        self.model_input_names = list(dict.fromkeys([*self.model_input_names, "subword_ids"]))
        self.init_kwargs |= {"subwords": list(subwords), "model_input_names": self.model_input_names}

    def _rebuilt(self, backend: Tokenizer, **changes: Any) -> Self:
        rebuilt = super()._rebuilt(backend, **changes)
        if self.subwords is not None:
            rebuilt.set_subwords(self.subwords)
        return rebuilt

    def spelling_of(self, word: str) -> str:
        """Return a word as the vocabulary would hold it, without the spaces that normalizing adds."""
        return self.backend_tokenizer.normalizer.normalize_str(word).replace(" ", "")

    def _unknown_words(self, encoding: Encoding, segments: Any, is_split: bool) -> dict[int, str]:
        """Return the spelling of each unknown word, by the position of its token."""
        unknown_id = self.unk_token_id
        spellings = {}
        tokens = zip(encoding.ids, encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True)
        for position, (token_id, sequence_id, word_id, (start, end)) in enumerate(tokens):
            if token_id != unknown_id or word_id is None:
                continue
            text = segments[sequence_id or 0]
            if is_split:
                text = text[word_id]
            spellings[position] = self.spelling_of(composed_slice(text, start, end))
        return {position: spelling for position, spelling in spellings.items() if spelling != self.unk_token}

    def _encode_plus(self, text: Any, text_pair: Any = None, **kwargs: Any) -> Any:
        subwords = self.subwords
        if subwords is None:
            return super()._encode_plus(text, text_pair, **kwargs)
        tensor_type = kwargs.pop("return_tensors", None)
        is_split = kwargs.get("is_split_into_words", False)
        texts = encodable(text)
        pairs = encodable(text_pair)
        is_batch = is_batch_of_texts(texts, is_split)
        if not is_batch:
            texts = [texts]
            pairs = [pairs] if pairs else None
        batch = super()._encode_plus(texts, pairs, **kwargs)

        segments = segments_of(texts, pairs, is_split)
        # A text that overflows has several rows.
        example_of_row = batch.get("overflow_to_sample_mapping", range(len(batch.encodings)))
        no_subwords = [0] * subwords.width
        batch["subword_ids"] = []
        for example, encoding in zip(example_of_row, batch.encodings, strict=True):
            rows = [no_subwords] * len(encoding)
            for position, spelling in self._unknown_words(encoding, segments[example], is_split).items():
                rows[position] = list(subword_row(spelling, subwords))
            batch["subword_ids"].append(rows)
        return as_requested(batch, is_batch, tensor_type, kwargs.get("return_overflowing_tokens", False))

    def _row_width(self, name: str) -> int | None:
        if name == "subword_ids" and self.subwords is not None:
            return self.subwords.width
        return super()._row_width(name)
