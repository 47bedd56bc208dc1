"""Mixed precision on processors that oneDNN has no half-precision LSTM for."""

from toy import python

UNDER_AUTOCAST = """
import torch, hf_pretrain
from hf_pretrain.layers.recurrent import Lstm

lstm, inputs = Lstm(3, 4), torch.randn(2, 5, 3)
expected = lstm.read(inputs)[0]
for dtype in (torch.bfloat16, torch.float16):
    with torch.inference_mode(), torch.autocast("cpu", dtype):
        torch.testing.assert_close(lstm.read(inputs)[0].float(), expected, atol=0.02, rtol=0)
rows = [{"text": "a fine film", "label": "pos"}, {"text": "dull", "label": "neg"}] * 8
for name in ("lm-lstm", "cvt"):
    hf_pretrain.train(name, rows, name, unlabeled=rows, size="tiny", set={"bf16": True, "max_steps": 40})
    print(hf_pretrain.evaluate(name, rows)["accuracy"])
"""


def test_lstms_train_under_bf16_with_avx2_alone(tmp_path):
    assert python("-c", UNDER_AUTOCAST, cwd=tmp_path, ONEDNN_MAX_CPU_ISA="AVX2").split() == ["1.0", "1.0"]
