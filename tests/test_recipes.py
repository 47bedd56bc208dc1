import json

import pytest
import yaml
from toy import ROOT, reviews

import hf_pretrain
from hf_pretrain import InputError

RECIPES = sorted((ROOT / "recipes").glob("*.yaml"))
STEPS = """
data: {rows: nobody/nothing}
steps:
  base: {command: pretrain, model: word2vec, text: rows, size: tiny}
  tuned: {command: train, model: base, train: rows, test: rows, size: tiny, seeds: [1, 2]}
"""


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, reviews(40))))
    return tmp_path / "rows.jsonl"


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_runs_for_a_few_steps(path, rows, tiny_bert, tmp_path):
    recipe = yaml.safe_load(path.read_text())
    for step in recipe["steps"].values():
        step.pop("seeds", None)
        step |= {"labels": 20} if "labels" in step else {}
        step |= {"model": str(tiny_bert)} if "/" in step["model"] else {}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    data, settings = dict.fromkeys(recipe["data"], rows), {"max_steps": 2, "per_device_train_batch_size": 4}
    results = hf_pretrain.run(tmp_path / "recipe.yaml", tmp_path / "out", data=data, set=settings)
    assert list(results) == list(recipe["steps"])
    assert all(
        result["examples"] == 40 for name, result in results.items() if recipe["steps"][name]["command"] == "train"
    )


def test_seeds_step_settings_and_resuming(rows, tmp_path):
    (tmp_path / "recipe.yaml").write_text(STEPS)
    options = {"recipe": tmp_path / "recipe.yaml", "out": tmp_path / "out", "data": {"rows": rows}}
    results = hf_pretrain.run(**options, set={"base/hidden_size": 7})
    assert results["tuned"]["accuracy"] == sum(run["accuracy"] for run in results["tuned"]["seeds"].values()) / 2
    assert json.loads((tmp_path / "out" / "tuned" / "seed-2" / "config.json").read_text())["hidden_size"] == 7
    with pytest.raises(InputError, match="already holds results"):
        hf_pretrain.run(**options)
    assert hf_pretrain.run(**options, resume=True) == results


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        ("sedes", "seeds", "Did you mean 'seeds'"),
        ("ulmfit:", "base:", "Rename the step"),
        ("", "train: rows,", "'train' is missing"),
        ("[", "{rows", "not valid YAML"),
    ],
)
def test_a_mistake_anywhere_is_found_before_training(wrong, right, message, rows, tmp_path):
    (tmp_path / "recipe.yaml").write_text(STEPS.replace(right, wrong))
    with pytest.raises(InputError, match=message):
        hf_pretrain.run(tmp_path / "recipe.yaml", tmp_path / "out", data={"rows": rows})
    assert not (tmp_path / "out").exists()
