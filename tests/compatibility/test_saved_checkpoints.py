"""What users saved must open for good. Each folder holds a tiny model, as it was saved, and what it gave then.

A folder is never regenerated. To add one: python tests/compatibility/test_saved_checkpoints.py MODEL_FOLDER NAME
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from toy import ROOT, python

from hf_pretrain.hub.loading import load_model

FOLDER = ROOT / "tests" / "fixtures" / "checkpoints"
TEXTS = ["The FILM was so so so great!!!", "we hated it, 真的"]


def outputs(folder):
    """Return the token ids of `TEXTS`, and the first of the model's outputs for them."""
    model, tokenizer = load_model(folder)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    result = model.cpu()(**batch)
    if "logits" in result:
        values = result["logits"]
    else:
        values = model.base_model(**batch).last_hidden_state
    if values.dim() == 3:
        mask = batch["attention_mask"].bool()
        values = values[:, : mask.shape[1]][mask]
    found = {"input_ids": batch["input_ids"].tolist(), "values": values[:, :4].tolist()}
    for task, predictions in result.get("predictions", {}).items():
        found[task] = predictions.flatten()[:40].float().tolist()
    return found


@pytest.mark.parametrize("folder", sorted(FOLDER.iterdir()), ids=lambda folder: folder.name)
def test_old_checkpoint_gives_its_old_outputs(folder):
    now = outputs(folder)
    then = json.loads((folder / "outputs.json").read_text())
    assert now["input_ids"] == then["input_ids"]
    for name in then.keys() - {"input_ids"}:
        torch.testing.assert_close(torch.tensor(now[name]), torch.tensor(then[name]), atol=1e-4, rtol=1e-4)


WITH_THEIR_OWN_CODE = """
import json, sys
sys.modules["hf_pretrain"] = None
import transformers as hf

def outputs(folder):
    head = hf.AutoConfig.from_pretrained(folder, trust_remote_code=True).architectures[0].partition("For")[2]
    model = getattr(hf, f"AutoModelFor{head}").from_pretrained(folder, trust_remote_code=True)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    batch = tokenizer(json.loads(sys.argv[1]), padding=True, return_tensors="pt")
    logits = model(**batch).logits
    return (logits[batch["attention_mask"].bool()] if logits.dim() == 3 else logits)[:, :4].tolist()

print(json.dumps(list(map(outputs, sys.argv[2:]))))
"""


def test_old_bundled_code_runs_on_todays_libraries(tmp_path):
    folders = sorted(FOLDER.glob("*-with-code"))
    printed = python("-c", WITH_THEIR_OWN_CODE, json.dumps(TEXTS), *folders, HF_HOME=str(tmp_path))
    for folder, values in zip(folders, json.loads(printed), strict=True):
        then = json.loads((folder / "outputs.json").read_text())["values"]
        torch.testing.assert_close(torch.tensor(values), torch.tensor(then), atol=1e-4, rtol=1e-4)


def test_every_model_type_has_one_with_its_code(method):
    kept = {json.loads(path.read_text())["model_type"] for path in FOLDER.glob("*-with-code/config.json")}
    assert method.config_class.model_type in kept


if __name__ == "__main__":
    unwanted = shutil.ignore_patterns("*.md", "training_log.json")
    copy = Path(shutil.copytree(sys.argv[1], FOLDER / f"{sys.argv[2]}-with-code", ignore=unwanted))
    (copy / "outputs.json").write_text(json.dumps(outputs(copy)) + "\n")
