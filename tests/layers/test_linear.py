import time

import pytest
import torch
from torch.nn import functional as F

from hf_pretrain.layers import onednn
from hf_pretrain.layers.linear import Linear, for_many_calls, linear


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("layout", ["plain", "transposed", "sliced"])
def test_a_large_product_and_its_gradients_equal_torchs(has_bias, layout, monkeypatch):
    monkeypatch.setattr("hf_pretrain.layers.onednn._mkl_is_slow", lambda: True)
    torch.manual_seed(0)
    tensors = [torch.randn(7, 41, 256), torch.randn(300, 256), torch.randn(300)][: 2 + has_bias]
    change = {"transposed": lambda one: one.mT.contiguous().mT, "sliced": lambda one: one.repeat(1, 2)[:, :256]}
    results = []
    for function in (linear, F.linear):
        inputs, weight, *bias = leaves = [tensor.clone().requires_grad_() for tensor in tensors]
        output = function(inputs.transpose(0, 1), change.get(layout, torch.clone)(weight), *bias)
        results.append([output, *torch.autograd.grad(output.div(16).sin().sum(), leaves)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_layer_laid_out_for_many_calls_gives_the_same_for_any_number_of_rows():
    layer = Linear(256, 600)
    repeated = for_many_calls(layer)
    for inputs in (torch.randn(rows, 256) for rows in (1, 5, 300)):
        torch.testing.assert_close(repeated(inputs), F.linear(inputs, layer.weight, layer.bias))


@pytest.mark.parametrize(("onednn_seconds", "is_chosen"), [(0.4, True), (0.9, False), (2.0, False)])
def test_onednn_is_chosen_only_where_it_is_clearly_the_faster(onednn_seconds, is_chosen, monkeypatch):
    spent = []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(spent))
    monkeypatch.setattr(F, "linear", lambda *_: spent.append(1.0))
    # Its first turn compiles a kernel.
    monkeypatch.setattr(onednn, "_product", lambda *_: spent.append(onednn_seconds if 50.0 in spent else 50.0))
    assert onednn._mkl_is_slow.__wrapped__() == is_chosen
