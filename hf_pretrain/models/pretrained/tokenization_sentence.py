"""A sentence encoder's tokenizer, with the encoder's prompt built in."""

from typing import Self

from tokenizers import Tokenizer, normalizers, processors
from transformers import TokenizersBackend

from ...base.tokenization_base import TextTokenizer


def _framing_each_text(backend: Tokenizer) -> processors.TemplateProcessing:
    """Return a template that frames each text of a pair as if it stood alone. The second has the type id 1."""
    encoding = backend.encode("a")
    is_special = encoding.special_tokens_mask
    opening = encoding.tokens[: is_special.index(0)]
    closing = encoding.tokens[len(is_special) - is_special[::-1].index(0) :]
    first = [*opening, "$A", *closing]
    second = [f"{piece}:1" for piece in (*opening, "$B", *closing)]
    special_tokens = [(token, backend.token_to_id(token)) for token in {*opening, *closing}]
    return processors.TemplateProcessing(single=first, pair=first + second, special_tokens=special_tokens)


class SentenceEncoderTokenizer(TextTokenizer):
    """This tokenizer gives the encoder's own ids, after those of its prompt and without a limit on length."""

    @classmethod
    def from_tokenizer(
        cls, tokenizer: TokenizersBackend, prompt: str = "", lowercase: bool = False, reads_pairs: bool = False
    ) -> Self:
        """Return a copy of an encoder's tokenizer that neither truncates nor pads."""
        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_truncation()
        backend.no_padding()
        rules: list[normalizers.Normalizer] = []
        if prompt:
            rules.append(normalizers.Prepend(prompt))
        if lowercase:
            rules.append(normalizers.Lowercase())
        if backend.normalizer is not None:
            rules.append(backend.normalizer)
        backend.normalizer = normalizers.Sequence(rules)

        input_names = ["input_ids", "attention_mask"]
        if reads_pairs:
            backend.post_processor = _framing_each_text(backend)
            input_names.append("token_type_ids")
        settings = tokenizer.special_tokens_map | {"add_prefix_space": getattr(tokenizer, "add_prefix_space", False)}
        return cls(tokenizer_object=backend, split_special_tokens=True, model_input_names=input_names, **settings)
