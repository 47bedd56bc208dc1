"""transformers' `openai-gpt` and `gpt2` checkpoints, by folder or Hub id."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...data.vocabulary import vocabulary_settings
from ...errors import InputError
from ...hub.loading import opening
from .configuration_gpt1 import TASK_TOKENS, Gpt1Config
from .modeling_gpt1 import Gpt1ForCausalLM
from .tokenization_gpt1 import Gpt1Tokenizer

_NAMES = {
    r"(tokens_embed|wte)": "embeddings",
    r"(positions_embed|wpe)": "positions",
    r"ln_f": "final_norm",
    r"h\.(\d+)\.attn\.c_attn": r"layers.\1.attention.input",
    r"h\.(\d+)\.attn\.c_proj": r"layers.\1.attention.output",
    r"h\.(\d+)\.ln_1": r"layers.\1.attention_norm",
    r"h\.(\d+)\.mlp\.c_fc": r"layers.\1.expand",
    r"h\.(\d+)\.mlp\.c_proj": r"layers.\1.contract",
    r"h\.(\d+)\.ln_2": r"layers.\1.feed_forward_norm",
}
# GPT-2's switches, at the only values that this decoder has.
_REQUIRED = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}


def recognizes(paths: Sequence[Path]) -> bool:
    """Return whether the paths could be one folder or Hub id."""
    return len(paths) == 1 and not paths[0].is_file()


def convert(paths: Sequence[Path]) -> tuple[Gpt1ForCausalLM, Gpt1Tokenizer]:
    """Return the checkpoint's language model and tokenizer, with the task tokens added."""
    original, original_tokenizer = _load(paths[0].as_posix())
    tokenizer = _converted_tokenizer(original_tokenizer, original.config.vocab_size)
    try:
        config = _converted_config(original.config, tokenizer)
    except ValueError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    tokenizer.match(config)
    with torch.device("meta"):
        model = Gpt1ForCausalLM(config)
    state = _converted_state(original)
    state["task_embeddings.weight"] = _new_task_embeddings(config, tokenizer, state["embeddings.weight"])
    model.model.load_state_dict(state, assign=True)
    model.tie_weights()
    return model.eval(), tokenizer


def _load(name: str) -> tuple[PreTrainedModel, TokenizersBackend]:
    """Return the checkpoint as transformers' own model and tokenizer."""
    try:
        with opening(name) as options:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
        _check_config(config)
        with opening(name) as options:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **options
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
        if report["missing_keys"]:
            raise ValueError(f"it lacks the tensor {min(report['missing_keys'])}")
        _check_tokenizer(tokenizer, config)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"{name} cannot be read as an openai-gpt or gpt2 checkpoint: {cause}.") from None
    return model, tokenizer


def _check_config(config: PreTrainedConfig) -> None:
    if config.model_type not in ("openai-gpt", "gpt2"):
        raise ValueError(f"it is a {config.model_type} model, which `train` can take as it is")
    for key, required in _REQUIRED.items():
        value = getattr(config, key, required)
        if value != required:
            raise ValueError(f"{key}={value} is not supported")


def _check_tokenizer(tokenizer: TokenizersBackend, config: PreTrainedConfig) -> None:
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("it has no tokenizer; save one there with tokenizer.save_pretrained(...)")
    if len(tokenizer) > config.vocab_size:
        raise ValueError(
            f"its tokenizer has {len(tokenizer):,} tokens and its embedding matrix {config.vocab_size:,} rows"
        )


def _converted_tokenizer(original: TokenizersBackend, n_rows: int) -> Gpt1Tokenizer:
    backend = original.backend_tokenizer
    # The task tokens must come after every row of the embedding matrix.
    backend.add_special_tokens([f"<unused{index}>" for index in range(len(original), n_rows)])
    named_tokens = dict(original.special_tokens_map)
    # Generation needs padding to be a row of the embedding matrix.
    named_tokens.setdefault("pad_token", original.eos_token or original.unk_token)
    return Gpt1Tokenizer.from_backend(backend, **named_tokens)


def _converted_config(original: PreTrainedConfig, tokenizer: Gpt1Tokenizer) -> Gpt1Config:
    settings = vocabulary_settings(tokenizer) | {"vocab_size": original.vocab_size}
    if tokenizer.eos_token is None:
        # The published model was trained with a line break between texts.
        settings["bos_token_id"] = tokenizer.get_vocab().get("\n</w>", tokenizer.unk_token_id)
    return Gpt1Config(
        hidden_size=original.n_embd,
        intermediate_size=getattr(original, "n_inner", None),
        num_hidden_layers=original.n_layer,
        num_attention_heads=original.n_head,
        max_position_embeddings=original.n_positions,
        pre_norm=original.model_type == "gpt2",
        activation=_converted_activation(original),
        layer_norm_eps=original.layer_norm_epsilon,
        embedding_dropout=original.embd_pdrop,
        attention_dropout=original.attn_pdrop,
        residual_dropout=original.resid_pdrop,
        **settings,
    )


def _converted_activation(original: PreTrainedConfig) -> str:
    """Return our name for the original's activation function."""
    tanh_forms = ["gelu_pytorch_tanh", "gelu_fast"]
    if original.model_type == "gpt2":
        activation = original.activation_function
    else:
        activation = original.afn
        tanh_forms.append("gelu")
    if activation in tanh_forms:
        return "gelu_new"
    return activation.replace("swish", "silu")


def _converted_state(original: PreTrainedModel) -> dict[str, Tensor]:
    state = {}
    for name, parameter in original.transformer.named_parameters():
        module, _, attribute = name.rpartition(".")
        pattern = next(pattern for pattern in _NAMES if re.fullmatch(pattern, module))
        our_module = re.sub(pattern, _NAMES[pattern], module)
        tensor = parameter.data
        if name.startswith("h.") and tensor.dim() == 2:
            tensor = tensor.T.contiguous()  # Their layers store matrices as (in, out).
        state[f"{our_module}.{attribute}"] = tensor
    return state


def _new_task_embeddings(config: Gpt1Config, tokenizer: Gpt1Tokenizer, embeddings: Tensor) -> Tensor:
    """Return random vectors for the task tokens, near the token for the end of a text if the model knows one."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(len(TASK_TOKENS), config.hidden_size, generator=generator) * config.initializer_range
    if tokenizer.eos_token is None:
        return noise
    return embeddings[tokenizer.eos_token_id] + noise
