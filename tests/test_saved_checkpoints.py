"""What users saved must open for good. Each folder holds a tiny model, as it was saved, and what it gave then.

A folder is never regenerated. To add one: python tests/test_saved_checkpoints.py MODEL_FOLDER NAME
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from toy import ROOT

from hf_pretrain.hub.loading import load_model

FOLDER = ROOT / "tests" / "fixtures" / "checkpoints"
TEXTS = ["The FILM was so so so great!!!", "we hated it, 真的"]


def outputs(folder):
    model, tokenizer = load_model(folder)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    result = model.cpu()(**batch)
    values = result["logits"] if "logits" in result else model.base_model(**batch).last_hidden_state
    mask = batch["attention_mask"].bool()
    values = values[:, : mask.shape[1]][mask] if values.dim() == 3 else values
    heads = {name: one.flatten()[:40].float().tolist() for name, one in result.get("predictions", {}).items()}
    return {"input_ids": batch["input_ids"].tolist(), "values": values[:, :4].tolist()} | heads


@pytest.mark.parametrize("folder", sorted(FOLDER.iterdir()), ids=lambda folder: folder.name)
def test_old_checkpoint_gives_its_old_outputs(folder):
    now, then = outputs(folder), json.loads((folder / "outputs.json").read_text())
    assert now["input_ids"] == then["input_ids"]
    for name in then.keys() - {"input_ids"}:
        torch.testing.assert_close(torch.tensor(now[name]), torch.tensor(then[name]), atol=1e-4, rtol=1e-4)


def test_every_model_type_has_one(method):
    kept = {json.loads(path.read_text())["model_type"] for path in FOLDER.glob("*/config.json")}
    assert method.config_class.model_type in kept


if __name__ == "__main__":
    # Without the bundled code, so that the test is of today's.
    unwanted = shutil.ignore_patterns("*.py", "*.md", "training_log.json")
    copy = Path(shutil.copytree(sys.argv[1], FOLDER / sys.argv[2], ignore=unwanted))
    (copy / "outputs.json").write_text(json.dumps(outputs(copy)) + "\n")
