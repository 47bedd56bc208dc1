"""Code that a checkpoint carries can never be mended, so each private name that it leans on is listed and watched."""

import ast
import inspect
from pathlib import Path

import pytest
import torch
import transformers
from transformers import GenerationMixin, Pipeline, PreTrainedModel, TokenizersBackend

import hf_pretrain
from hf_pretrain.base.bundling import merged_files

PARTS = ("tokenizer", "processor", "image_processor", "video_processor", "feature_extractor")
# Each with the parameters that our code relies on. None is for an attribute.
HOOKS = {
    (PreTrainedModel, "_init_weights"): ["module"],
    (PreTrainedModel, "_upload_modified_files"): ["working_dir", "repo_id"],
    (PreTrainedModel, "_tied_weights_keys"): None,
    (PreTrainedModel, "_keys_to_ignore_on_load_unexpected"): None,
    (PreTrainedModel, "_no_split_modules"): None,
    (PreTrainedModel, "_supports_sdpa"): None,
    (GenerationMixin, "_supports_default_dynamic_cache"): [],
    (TokenizersBackend, "_encode_plus"): ["text", "text_pair"],
    (TokenizersBackend, "_pad"): ["encoded_inputs"],
    (TokenizersBackend, "_decode"): ["token_ids", "skip_special_tokens"],
    (TokenizersBackend, "_convert_encoding"): [],
    (Pipeline, "_sanitize_parameters"): [],
    (Pipeline, "_forward"): [],
    **{(Pipeline, f"_load_{part}"): None for part in PARTS},
    (torch.Tensor, "_version"): None,
}
# These are looked up by name, on objects that may lack them.
LOOKED_UP = {
    "_auto_map": transformers.PreTrainedTokenizerBase.save_pretrained,
    "_switch_to_target_mode": transformers.PreTrainedTokenizerBase.__call__,
    "_switch_to_input_mode": transformers.PreTrainedTokenizerBase.__call__,
}


@pytest.mark.parametrize(("owner", "name"), HOOKS)
def test_upstream_still_has(owner, name):
    found = getattr(owner, name)
    wanted = HOOKS[owner, name]
    if wanted is not None:
        parameters = [parameter for parameter in inspect.signature(found).parameters if parameter != "self"]
        assert parameters[: len(wanted)] == wanted


def test_torch_still_has_the_loop_that_only_exporting_imports():
    from torch._higher_order_ops import scan

    assert list(inspect.signature(scan).parameters)[:3] == ["combine_fn", "init", "xs"]


@pytest.mark.parametrize("name", LOOKED_UP)
def test_upstream_still_looks_up(name):
    assert name in inspect.getsource(LOOKED_UP[name])


def names_in_carried_code():
    """Return every variable, attribute and definition that the code of any method's checkpoints names."""
    names = set()
    for path in Path(hf_pretrain.__file__).parent.glob("models/*/modeling_*.py"):
        for source in merged_files(f"hf_pretrain.models.{path.parent.name}.{path.stem}").values():
            for node in ast.walk(ast.parse(source)):
                names.update(getattr(node, field) for field in ("attr", "name", "id") if hasattr(node, field))
    return names


def test_carried_code_uses_no_other_and_tunes_for_no_processor():
    owners = [torch, torch.nn.LSTM(1, 1), transformers.PreTrainedConfig()]
    owners += [owner for owner, _ in HOOKS]
    upstream_names = {name for owner in owners for name in dir(owner)}
    private_names = {name for name in upstream_names if name.startswith("_") and not name.endswith("_")}

    names = names_in_carried_code()

    assert names & private_names == {name for _, name in HOOKS}
    assert not names & {"mkldnn", "get_capabilities", "get_cpu_capability"}
