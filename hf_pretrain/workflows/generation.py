"""`generate`: a language model and a prompt in, text out."""

import logging
import math
import re

import torch
from torch import Tensor
from transformers import PreTrainedConfig, TokenizersBackend

from .._arguments import checked
from ..base.scripts import UNSPACED
from ..base.tokenization_base import WordTokenizer, encodable
from ..errors import InputError
from ..hub.loading import ModelName, head_of, load_config
from ..tasks.base import encoder_for
from .inputs import load_for_inference

logger = logging.getLogger(__name__)

_CJK_PUNCTUATION = "[\u3001-\u303f\uff01-\uff20]"
_UNSPACED_CHARACTER = f"{UNSPACED}|{_CJK_PUNCTUATION}"
_SPACE_IN_UNSPACED_TEXT = f"(?<={_UNSPACED_CHARACTER}) (?={_UNSPACED_CHARACTER})"


@checked
def generate(
    model: ModelName,
    prompt: str,
    *,
    max_new_tokens: int = 50,
    temperature: float = 0.8,
    top_k: int = 50,
    seed: int = 0,
    device: str | None = None,
    quantize: str | None = None,
) -> str:
    """Return the prompt, and what a causal language model writes after it.

    Args:
        model: A folder or a Hub id, such as what `pretrain` makes for `lm-lstm`, `ulmfit` or `gpt`.
        prompt: The start of the text. It may be empty.
        max_new_tokens: The text ends after this many, or at the model's end token.
        temperature: Lower is more predictable; 0 always takes the likeliest token.
        top_k: Sample only among this many likeliest tokens.
        seed: Another gives another text.
        device: `cpu`, `cuda` or `mps`.
        quantize: `int8` is faster for a large model on the CPU.

    Examples:
        ```python
        print(hf_pretrain.generate("distilbert/distilgpt2", "The film was", max_new_tokens=20))
        ```
    """
    if min(max_new_tokens, top_k) < 1 or not 0 <= temperature < math.inf:
        raise InputError("--max-new-tokens and --top-k must be at least 1, and --temperature at least 0.")
    config = load_config(model)
    if head_of(config) != "ForCausalLM" or getattr(config, "reads_backward", False):
        raise InputError(
            f"{model} is not a left-to-right language model. Give one that `pretrain` made with lm-lstm, ulmfit or gpt."
        )
    loaded, tokenizer = load_for_inference(model, device, quantize)
    prompt_ids = _prompt_ids(prompt, tokenizer, config)
    max_length = encoder_for(loaded, tokenizer).max_length
    if max_length and len(prompt_ids) + max_new_tokens > max_length:
        raise InputError(
            f"The prompt has {len(prompt_ids):,} tokens, and the model's maximum length is {max_length:,}. "
            "Shorten it, or lower --max-new-tokens."
        )
    end_ids = {config.bos_token_id, config.eos_token_id} - {None}
    suppressed_ids = set(tokenizer.all_special_ids) - end_ids
    sampling: dict[str, float] = {"do_sample": False}
    if temperature > 0:
        sampling = {"do_sample": True, "temperature": float(temperature), "top_k": top_k}
    input_ids = torch.tensor([prompt_ids], device=loaded.device)
    torch.manual_seed(seed)
    sequences = loaded.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=max_new_tokens,
        min_new_tokens=1,
        eos_token_id=sorted(end_ids) or None,
        pad_token_id=tokenizer.pad_token_id or 0,
        suppress_tokens=sorted(suppressed_ids) or None,
        **sampling,
    )
    return prompt + _continuation(prompt, prompt_ids, sequences[0], tokenizer)


def _prompt_ids(prompt: str, tokenizer: TokenizersBackend, config: PreTrainedConfig) -> list[int]:
    """Return the ids from which the model starts, of which there is at least one. Warn of unknown words."""
    ids = tokenizer(encodable(prompt), verbose=False)["input_ids"]
    n_unknown = ids.count(tokenizer.unk_token_id)
    if isinstance(tokenizer, WordTokenizer) and n_unknown > 0:
        logger.warning(f"{n_unknown} word(s) of the prompt are not in the model's vocabulary.")
    if ids:
        return ids
    # Where there is no start token, a text follows the end of another.
    for start_id in (config.bos_token_id, config.eos_token_id):
        if start_id is not None:
            return [start_id]
    return [0]


def _continuation(prompt: str, prompt_ids: list[int], all_ids: Tensor, tokenizer: TokenizersBackend) -> str:
    """Return the text that the model added, spaced so that it can follow the prompt as the user wrote it."""
    # The new tokens are decoded with the prompt's, since a token's spelling can depend on the one before.
    decoded_prompt = tokenizer.decode(prompt_ids, skip_special_tokens=True)
    decoded = tokenizer.decode(all_ids, skip_special_tokens=True)
    continuation = decoded[len(decoded_prompt) :]
    last_character = prompt[-1:]
    if isinstance(tokenizer, WordTokenizer):
        # Decoding has put a space before every token, also in scripts that have none.
        respaced = re.sub(_SPACE_IN_UNSPACED_TEXT, "", last_character + continuation)
        continuation = respaced[len(last_character) :]
    if not last_character.strip():
        return continuation.lstrip(" ")
    return continuation
