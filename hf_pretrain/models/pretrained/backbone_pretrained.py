"""What a head of ours has to know of the stock encoder under it."""

from typing import Any

from transformers import PreTrainedConfig, TokenizersBackend

_NOT_ENCODER_FIELDS = {"architectures", "id2label", "label2id", "_name_or_path", "auto_map", "transformers_version"}
_TASK_FIELDS = {"problem_type", "input_columns", "classifier_threshold", "classifier_min_labels"}


def encoder_fields(config: PreTrainedConfig) -> dict[str, Any]:
    """Return the fields of a stock model's config that describe its encoder."""
    left_out = _NOT_ENCODER_FIELDS | _TASK_FIELDS
    return {
        name: value for name, value in config.to_dict().items() if not (name.startswith("tag_") or name in left_out)
    }


def count_framing_tokens(tokenizer: TokenizersBackend) -> list[int]:
    """Return how many special tokens the tokenizer puts before a text, and how many after it."""
    is_special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    return [is_special.index(0), is_special[::-1].index(0)]
