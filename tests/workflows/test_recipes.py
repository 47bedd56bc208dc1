import json
import shutil

import pytest
import yaml
from toy import ROOT, TOY_TASKS, parsed_sentences, reviews, translations

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.models.registry import METHODS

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


def toy_rows(recipe):
    """Rows with the columns of every task in the recipe."""
    tasks = {step.get("task") for step in recipe["steps"].values()}
    if special := tasks & {"similarity", "multiple-choice"}:
        return TOY_TASKS[special.pop()][1](24)
    columns = zip(reviews(24), parsed_sentences(24), translations(24), strict=True)
    return [review | tree | {"upos": tree["tags"], "target": other["target"]} for review, tree, other in columns]


@pytest.mark.slow
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_runs_for_a_few_steps(path, tiny_bert, tiny_gpt2, tmp_path):
    """With its own settings, on toy data, and with each new model as narrow as a `tiny` one."""
    recipe, rows = yaml.safe_load(path.read_text()), tmp_path / "rows.jsonl"
    rows.write_text("\n".join(map(json.dumps, toy_rows(recipe))))
    for step in recipe["steps"].values():
        step.pop("seeds", None)
        stand_ins = {"labels": 12, "paths": str(tiny_gpt2), "label_column": "upos"}
        step |= {key: value for key, value in stand_ins.items() if key in step}
        step |= {"model": str(tiny_bert)} if "/" in step.get("model", "") else {}
        if step.get("model") in METHODS:
            step["set"] = step.get("set", {}) | METHODS[step["model"]].presets["tiny"].model
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    data, settings = dict.fromkeys(recipe["data"], rows), {"max_steps": 2, "per_device_train_batch_size": 4}
    results = hf_pretrain.run(tmp_path / "recipe.yaml", tmp_path / "out", data=data, set=settings)
    assert list(results) == list(recipe["steps"])
    assert all(results[name]["examples"] == 24 for name, step in recipe["steps"].items() if step["command"] == "train")


def test_every_method_has_a_small_recipe_and_a_paper_one(method):
    steps = [step for path in RECIPES for step in yaml.safe_load(path.read_text())["steps"].values()]
    assert {step.get("size", "small") for step in steps if step.get("model") == method.name} == {"small", "paper"}


@pytest.mark.slow
def test_seeds_step_settings_and_resuming(rows, tmp_path):
    (tmp_path / "recipe.yaml").write_text(STEPS)
    options = {"recipe": tmp_path / "recipe.yaml", "out": tmp_path / "out", "data": {"rows": rows}}
    results = hf_pretrain.run(**options, set={"base/hidden_size": 7})
    assert results["tuned"]["accuracy"] == sum(run["accuracy"] for run in results["tuned"]["seeds"].values()) / 2
    assert json.loads((tmp_path / "out" / "tuned" / "seed-2" / "config.json").read_text())["hidden_size"] == 7
    with pytest.raises(InputError, match="already holds results"):
        hf_pretrain.run(**options)
    assert hf_pretrain.run(**options, set={"base/hidden_size": 7}, resume=True) == results


def test_a_convert_step_takes_its_one_setting_and_warns_of_another(file, tmp_path, caplog):
    vectors = file("vectors.txt", "good 1 0\nbad 0 1\nfilm 1 1\n")
    recipe = file("recipe.yaml", yaml.safe_dump({"steps": {"old": {"command": "convert", "paths": str(vectors)}}}))
    hf_pretrain.run(recipe, tmp_path / "out", set={"old/max_vocab_size": 2, "old/window": 3, "max_steps": 1})
    assert hf_pretrain.WordVectors.from_pretrained(tmp_path / "out" / "old").words == ["good", "bad"]
    assert "--set old/window has no effect" in caplog.text
    assert "max_steps" not in caplog.text


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        ("sedes", "seeds", "Did you mean 'seeds'"),
        ("ulmfit:", "base:", "Rename the step"),
        ("", "train: rows,", "'train' is missing"),
        ("[", "{rows", "not valid YAML"),
        ("seeds: 3", "seeds: [1, 2]", "step tuned: seeds has the value 3"),
        ("minutes: 5m", "seeds: [1, 2]", "step tuned: minutes has the value '5m'"),
        ("command: tarin", "command: train", "command has the value 'tarin'"),
        ("set: {learning_rat: 1}", "seeds: [1, 2]", "Did you mean 'learning_rate'"),
        ("task: parsing", "seeds: [1, 2]", "word2vec has no task 'parsing'"),
        ("model: bass", "model: base", "'bass' is not an earlier step. Did you mean 'base'"),
        ("model: tuned", "model: word2vec", "'tuned' is not an earlier step"),
        ("test: missing.csv", "test: rows", "step tuned: missing.csv: no such file"),
        ("  base: {command: train", "  tuned: {command: train", "line 5: 'base' occurs twice"),
        ("set: {lr_scheduler_type: cosin}", "seeds: [1, 2]", "step tuned: .*cosin"),
        ("labels: -3", "seeds: [1, 2]", "step tuned: --labels is -3"),
        ("validation: 1.5", "seeds: [1, 2]", "step tuned: A validation fraction of 1.5"),
        ("label_column: mood", "seeds: [1, 2]", "step tuned: .*no 'mood' column"),
        ("[1, 1]", "[1, 2]", "seeds contains a duplicate"),
        ("test: rosw", "test: rows", "step tuned: rosw: no such file"),
    ],
)
def test_a_mistake_anywhere_is_found_before_training(wrong, right, message, rows, tmp_path):
    (tmp_path / "recipe.yaml").write_text(STEPS.replace(right, wrong))
    with pytest.raises(InputError, match=message):
        hf_pretrain.run(tmp_path / "recipe.yaml", tmp_path / "out", data={"rows": rows})
    assert not (tmp_path / "out").exists()


def test_a_step_cannot_write_over_a_model_that_the_recipe_reads(rows, saved, tmp_path):
    model = shutil.copytree(saved("word2vec"), tmp_path / "out" / "tuned")
    (tmp_path / "recipe.yaml").write_text(STEPS.replace("model: word2vec", f"model: {model}"))
    with pytest.raises(InputError, match=r"step base: .* is also the input"):
        hf_pretrain.run(tmp_path / "recipe.yaml", tmp_path / "out", data={"rows": rows}, overwrite=True)
