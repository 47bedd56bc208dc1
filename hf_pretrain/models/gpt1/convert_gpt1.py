"""transformers' `openai-gpt` and `gpt2` checkpoints, by folder or Hub id."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError

from ...data.vocabulary import vocabulary_settings
from ...errors import InputError
from ...hub.loading import opening
from .configuration_gpt1 import Gpt1Config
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
    return len(paths) == 1 and not paths[0].is_file()


def _load(name: str) -> tuple[transformers.PreTrainedModel, transformers.TokenizersBackend]:
    try:
        with opening(name) as options:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
        if config.model_type not in ("openai-gpt", "gpt2"):
            raise ValueError(f"it is a {config.model_type} model, which `train` can take as it is")
        if odd := [key for key, value in _REQUIRED.items() if getattr(config, key, value) != value]:
            raise ValueError(f"{odd[0]}={getattr(config, odd[0])} is not supported")
        with opening(name) as options:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **options
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
        if report["missing_keys"]:
            raise ValueError(f"it lacks the tensor {min(report['missing_keys'])}")
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("it has no tokenizer; save one there with tokenizer.save_pretrained(...)")
        if len(tokenizer) > config.vocab_size:
            raise ValueError(
                f"its tokenizer has {len(tokenizer):,} tokens and its embedding matrix {config.vocab_size:,} rows"
            )
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"{name} cannot be read as an openai-gpt or gpt2 checkpoint: {cause}.") from None
    return model, tokenizer


def _tokenizer(theirs: transformers.TokenizersBackend, rows: int) -> Gpt1Tokenizer:
    backend = theirs.backend_tokenizer
    # The task tokens must come after every row of the embedding matrix.
    backend.add_special_tokens([f"<unused{index}>" for index in range(len(theirs), rows)])
    named = dict(theirs.special_tokens_map)
    # Generation needs padding to be a row of the embedding matrix.
    named.setdefault("pad_token", theirs.eos_token or theirs.unk_token)
    return Gpt1Tokenizer.from_backend(backend, **named)


def convert(paths: Sequence[Path]) -> tuple[Gpt1ForCausalLM, Gpt1Tokenizer]:
    theirs, their_tokenizer = _load(paths[0].as_posix())
    old, is_gpt2 = theirs.config, theirs.config.model_type == "gpt2"
    tokenizer = _tokenizer(their_tokenizer, old.vocab_size)
    settings = vocabulary_settings(tokenizer) | {"vocab_size": old.vocab_size}
    if tokenizer.eos_token is None:
        # The published model was trained with a line break between texts.
        settings["bos_token_id"] = tokenizer.get_vocab().get("\n</w>", tokenizer.unk_token_id)
    activation = old.activation_function if is_gpt2 else old.afn
    tanh_forms = ["gelu_pytorch_tanh", "gelu_fast", *([] if is_gpt2 else ["gelu"])]
    try:
        config = Gpt1Config(
            hidden_size=old.n_embd,
            intermediate_size=getattr(old, "n_inner", None),
            num_hidden_layers=old.n_layer,
            num_attention_heads=old.n_head,
            max_position_embeddings=old.n_positions,
            pre_norm=is_gpt2,
            activation="gelu_new" if activation in tanh_forms else activation.replace("swish", "silu"),
            layer_norm_eps=old.layer_norm_epsilon,
            embedding_dropout=old.embd_pdrop,
            attention_dropout=old.attn_pdrop,
            residual_dropout=old.resid_pdrop,
            **settings,
        )
    except ValueError as error:
        raise InputError(f"{paths[0]}: {error}") from None
    tokenizer.match(config)
    with torch.device("meta"):
        model = Gpt1ForCausalLM(config)
    state = {}
    for name, value in theirs.transformer.named_parameters():
        module, _, kind = name.rpartition(".")
        ours = next(match.expand(new) for pattern, new in _NAMES.items() if (match := re.fullmatch(pattern, module)))
        # Their layers store matrices as (in, out).
        state[f"{ours}.{kind}"] = (
            value.data.T.contiguous() if name.startswith("h.") and value.dim() == 2 else value.data
        )
    noise = torch.randn(3, config.hidden_size, generator=torch.Generator().manual_seed(0)) * config.initializer_range
    # A model that knows a token for the end of a text starts its task tokens near that.
    near = 0 if tokenizer.eos_token is None else state["embeddings.weight"][tokenizer.eos_token_id]
    model.model.load_state_dict(state | {"task_embeddings.weight": near + noise}, assign=True)
    model.tie_weights()
    return model.eval(), tokenizer
