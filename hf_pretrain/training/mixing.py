"""The weighted mean of two models of one shape, such as a classifier before and after further training."""

import torch
from transformers import PreTrainedModel

from ..layers.ngrams import NgramScores


def _on_keys(table: NgramScores, other: NgramScores) -> NgramScores:
    """Return the table with the n-grams of `other` added, each with no weight."""
    keys = torch.cat([table.keys, other.keys]).unique()
    joined = NgramScores(len(keys), table.weight.shape[1])
    own_rows = torch.searchsorted(keys, table.keys)
    joined.keys = keys
    joined.idf[torch.searchsorted(keys, other.keys)] = other.idf
    joined.idf[own_rows] = table.idf
    joined.weight[own_rows] = table.weight
    return joined


@torch.no_grad()
def mix_in_place(new: PreTrainedModel, old: PreTrainedModel, new_share: float) -> bool:
    """Move the weights of `new` toward those of `old`, and return True; or return False if their shapes differ."""

    def shapes(model: PreTrainedModel) -> dict[str, torch.Size | None]:
        return {name: None if name.startswith("ngrams.") else one.shape for name, one in model.state_dict().items()}

    if shapes(new) != shapes(old):
        return False
    old.to(new.device)
    if hasattr(new, "ngrams"):
        with torch.device(new.device):
            new_table = _on_keys(new.ngrams, old.ngrams)
            old.ngrams = _on_keys(old.ngrams, new.ngrams)
        new.ngrams = new_table
        new.config.ngram_count = len(new_table.keys)
    old_tensors = old.state_dict()
    for name, tensor in new.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(old_tensors[name].to(tensor), 1 - new_share)
    return True
