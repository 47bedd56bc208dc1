"""An exported script gives the model the inputs that our tokenizers do, here and on a fresh install."""

import json
import random
import runpy
import subprocess
import sys
import venv

import pytest
from toy import AWKWARD_TEXTS, ROOT, nearly, python, shaken, tagged_sentences

import hf_pretrain
from hf_pretrain.hub.loading import load_model
from hf_pretrain.serving.onnx_folder import settings_of, write_runtime
from hf_pretrain.tasks.base import Task, encoder_for
from hf_pretrain.tasks.lookup import trained_task

pytestmark = pytest.mark.xdist_group("exported tokens")

PARTS = [*"aAEİıßΣς'’ \t.,!<_1５\u0301\u200b\u200d\x1c\x85\xa0\u3000中文カひดีมาก😀\u1112\u1161"]
PARTS += ["<unk>", "<pad>", "[SEP]", "n't", "'s", "!!!!", " so so so ", " The film ", "U.S.", "3.14", "[E1]"]
READ_INPUTS = """
import json, runpy, sys
from pathlib import Path

def inputs_of(folder, examples):
    script = runpy.run_path(f"{folder}/predict.py")
    settings = json.loads(Path(folder, "predictor.json").read_text())
    inputs = script["Predictor"]._inputs_class(script["read_tokenizer"](Path(folder), settings), settings)
    return [[row.other_inputs | {"input_ids": row.ids}, row.words] for row in map(inputs, examples)]

print(json.dumps([inputs_of(*case) for case in json.loads(Path(sys.argv[1]).read_text())]))
"""


def awkward_examples(task):
    rng = random.Random(0)
    texts = AWKWARD_TEXTS[:-2]
    texts += ["".join(rng.choices(PARTS, k=rng.randint(1, 14))) for _ in range(300)]
    examples = [{"text": text} for text in texts]
    if task.by_word:
        return examples + [{"tokens": text.split(" ")} for text in texts]
    return examples + [{"text": text, "text_pair": rng.choice(texts)} for text in texts]


@pytest.fixture(scope="module")
def hub_tagger(tiny_bert, tmp_path_factory):
    out = tmp_path_factory.mktemp("hub-tagger")
    hf_pretrain.train(tiny_bert, tagged_sentences(20), out, task="tagging", set={"max_steps": 1, "tagger_crf": True})
    return shaken(out, out)


@pytest.fixture(scope="module")
def cases(saved, hub_tagger, tiny_bert, tmp_path_factory):
    """Return a file that lists folders with examples, and what the package makes of each example."""
    names = ("word2vec", "ulmfit", "elmo", "gpt", "cvt")
    folders = [saved(name, task) for name in names for task in ("classification", "tagging")]
    folders += [hub_tagger, tiny_bert, ROOT / "tests" / "fixtures" / "checkpoints" / "format1-elmo-classifier"]
    models = [load_model(folder, "cpu") for folder in folders]
    for max_length, side in [(6, "left"), (7, "right")]:
        model, tokenizer = load_model(saved("cvt", "classification"), "cpu")
        tokenizer.model_max_length = max_length
        tokenizer.truncation_side = side
        tokenizer.add_tokens(["[E1]"])
        models.append((model, tokenizer))
    listed = []
    expected = []
    for model, tokenizer in models:
        encoder = encoder_for(model, tokenizer)
        task = trained_task(model.config)
        out = tmp_path_factory.mktemp("runtime")
        write_runtime(encoder, settings_of(model, encoder, task), out)
        task = task or Task()
        examples = awkward_examples(task)
        listed.append([str(out), examples])
        expected.append([task.encode(encoder, [example])[0] for example in examples])
    path = tmp_path_factory.mktemp("cases") / "cases.json"
    path.write_text(json.dumps(listed))
    return path, expected


def assert_same_inputs(printed, cases):
    path, expected_by_model = cases
    listed = json.loads(path.read_text())
    for results, expected, (_, examples) in zip(json.loads(printed), expected_by_model, listed, strict=True):
        for (inputs, words), encoded, example in zip(results, expected, examples, strict=True):
            assert {name: inputs[name] for name in encoded.inputs} == encoded.inputs, example
            assert words == encoded.words, example


def test_the_inputs_are_the_packages(cases):
    assert_same_inputs(python("-c", READ_INPUTS, cases[0]), cases)


@pytest.fixture(scope="module")
def exported(hub_tagger, tmp_path_factory):
    return hf_pretrain.export(hub_tagger, "onnx", tmp_path_factory.mktemp("exported"))


@pytest.fixture(scope="module")
def fresh_python(exported, tmp_path_factory):
    """Return a function that runs Python in a new environment that has only the export's requirements."""
    builder = venv.EnvBuilder()
    folder = tmp_path_factory.mktemp("environment")
    builder.create(folder)
    program = builder.ensure_directories(folder).env_exec_cmd
    pip = [sys.executable, "-m", "pip", "--python", program, "install", "--no-compile", "--retries", "1"]
    done = subprocess.run([*pip, "-r", exported / "requirements.txt"], capture_output=True, text=True)
    if "from versions: none" in done.stderr:
        pytest.skip("needs a package index")
    assert done.returncode == 0, done.stderr

    def run(*arguments, **options):
        done = subprocess.run([program, "-I", *arguments], capture_output=True, encoding="utf-8", **options)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


def test_an_export_runs_on_a_fresh_install_of_its_requirements(fresh_python, exported, hub_tagger, cases):
    assert fresh_python("-c", "import tokenizers; print(tokenizers.__version__)").startswith("1.")
    texts = [text for text in AWKWARD_TEXTS if "\ud800" not in text]
    lines = fresh_python(exported / "predict.py", input="\n".join(texts)).splitlines()
    assert nearly(list(map(json.loads, lines)), 0) == nearly(hf_pretrain.predict(hub_tagger, texts=texts))
    assert_same_inputs(fresh_python("-c", READ_INPUTS, cases[0]), cases)


WATCH_THE_IMPORT = """
import os, runpy, sys

def note(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(note)
runpy.run_path(sys.argv[1] + "/predict.py")["Predictor"](sys.argv[1])
"""


def test_telemetry_is_off_before_onnxruntime_starts(exported):
    assert python("-c", WATCH_THE_IMPORT, exported, ORT_DISABLE_TELEMETRY=None).split() == ["1"]


def test_a_tokenizer_that_was_replaced_is_refused(cases, saved):
    folder = cases[0].parent / "replaced"
    folder.mkdir()
    model, tokenizer = load_model(saved("word2vec", "classification"), "cpu")
    encoder = encoder_for(model, tokenizer)
    write_runtime(encoder, settings_of(model, encoder, trained_task(model.config)), folder)
    (folder / "tokenizer.json").write_bytes((saved("gpt") / "tokenizer.json").read_bytes())
    with pytest.raises(ValueError, match="not the one that was exported"):
        runpy.run_path(str(folder / "predict.py"))["Predictor"](folder)
