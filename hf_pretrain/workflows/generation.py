"""`generate`: a language model and a prompt in, text out."""

import logging
import math
import re

import torch

from .._arguments import checked
from ..base.scripts import UNSPACED
from ..base.tokenization_base import WordTokenizer, encodable
from ..errors import InputError
from ..hub.loading import ModelName, head_of, load_config
from ..tasks.base import encoder_for
from .inputs import load_for_inference

logger = logging.getLogger(__name__)

_CJK_PUNCTUATION = "[\u3001-\u303f\uff01-\uff20]"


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
    """The prompt, and what a causal language model writes after it.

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
    ids, unknown = tokenizer(encodable(prompt), verbose=False)["input_ids"], tokenizer.unk_token_id
    is_by_word = isinstance(tokenizer, WordTokenizer)
    if is_by_word and unknown in ids:
        logger.warning(f"{ids.count(unknown)} word(s) of the prompt are not in the model's vocabulary.")
    # A text follows the end of another.
    ids = ids or [next((one for one in (config.bos_token_id, config.eos_token_id) if one is not None), 0)]
    if (limit := encoder_for(loaded, tokenizer).max_length) and len(ids) + max_new_tokens > limit:
        raise InputError(
            f"The prompt has {len(ids):,} tokens, and the model's maximum length is {limit:,}. "
            "Shorten it, or lower --max-new-tokens."
        )
    ends = {config.bos_token_id, config.eos_token_id} - {None}
    options = (
        {"do_sample": True, "temperature": float(temperature), "top_k": top_k} if temperature else {"do_sample": False}
    )
    inputs = torch.tensor([ids], device=loaded.device)
    torch.manual_seed(seed)
    written = loaded.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=max_new_tokens,
        min_new_tokens=1,
        eos_token_id=sorted(ends) or None,
        pad_token_id=tokenizer.pad_token_id or 0,
        suppress_tokens=sorted(set(tokenizer.all_special_ids) - ends) or None,
        **options,
    )[0]
    before, whole = (tokenizer.decode(part, skip_special_tokens=True) for part in (ids, written))
    added = whole[len(before) :]  # Decoded together, since a token's spelling can depend on the one before.
    if is_by_word:  # Decoding has put a space before every token.
        added = re.sub(f"(?<={UNSPACED}|{_CJK_PUNCTUATION}) (?={UNSPACED}|{_CJK_PUNCTUATION})", "", prompt[-1:] + added)
        added = added[len(prompt[-1:]) :]
    return prompt + (added if prompt[-1:].strip() else added.lstrip(" "))
