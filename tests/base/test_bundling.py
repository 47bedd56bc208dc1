"""The code that a checkpoint carries: few files, only what it uses, and enough to run without the package."""

import json
import re
import shutil
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest
import torch
from local_hub import local_hub
from toy import ROOT, python

import hf_pretrain
from hf_pretrain.base.bundling import AUTO_CLASSES, bundle, carried_files, carried_names, merged_files
from hf_pretrain.base.definitions import MergeError
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import METHODS

MOST_FILES = 6
CHECKPOINTS = ROOT / "tests" / "fixtures" / "checkpoints"
MODELING_FILES = sorted(Path(hf_pretrain.__file__).parent.glob("models/*/modeling_*.py"))
TEXT = "The FILM was so great, 真的"


def code_files(folder):
    return {file.name for file in folder.glob("*.py")}


def save_again(source, folder):
    model, tokenizer = load_model(source, "cpu")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("file", MODELING_FILES, ids=lambda file: file.stem)
def test_every_method_merges_into_few_files(file):
    files = merged_files(f"hf_pretrain.models.{file.parent.name}.{file.stem}")
    assert len(files) <= MOST_FILES
    assert {f"{name}.py" for name in files} <= set(carried_names(file.stem.removeprefix("modeling_")))


def test_word2vec_has_its_crf_and_lstm_in_the_taggers_file_alone_and_no_bundler():
    files = merged_files("hf_pretrain.models.word2vec.modeling_word2vec")

    def holders(text):
        return [name for name, source in files.items() if text in source]

    assert holders("class Crf(") == holders("class Lstm(") == ["tagging_word2vec"]
    assert holders("class WordSoftmax(") == holders("def bundle(") == holders("import ast") == []
    # Comments and docstrings come along.
    assert holders("# Finite, so that no gradient is NaN.") == holders("Lafferty") == ["tagging_word2vec"]
    assert files["modeling_word2vec"].startswith('"""Word2vec: Mikolov')


# Each head starts from the same seed as in the package, so new weights must be initialised alike too.
RUN_EVERY_HEAD = """
def run_every_head(folder, auto_classes, text, trust):
    import torch, transformers

    batch = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)([text], return_tensors="pt")
    results = {}
    for auto_class in auto_classes:
        torch.manual_seed(0)
        options = {"trust_remote_code": trust, "ignore_mismatched_sizes": True}
        model = getattr(transformers, auto_class).from_pretrained(folder, **options)
        weights = [float(tensor.double().abs().sum()) for tensor in model.state_dict().values()]
        can_run = auto_class not in ("AutoModelForMultipleChoice", "AutoModelForSeq2SeqLM")
        results[auto_class] = weights + (model(**batch)[0].flatten()[:50].tolist() if can_run else [])
    return results
"""
WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["hf_pretrain"] = None
import transformers as hf

text, folders, parser = json.loads(sys.argv[1])
report = {}
for number, (folder, auto_classes) in enumerate(folders.items()):
    taggers_before = {name for name in sys.modules if ".tagging_" in name}
    again = f"again{number}"
    hf.AutoModel.from_pretrained(folder, trust_remote_code=True).save_pretrained(again)
    hf.AutoTokenizer.from_pretrained(folder, trust_remote_code=True).save_pretrained(again)
    ran_tagger = {name for name in sys.modules if ".tagging_" in name} != taggers_before
    heads = run_every_head(folder, auto_classes, text, trust=True)
    report[folder] = {"again": again, "ran_tagger": ran_tagger, "heads": heads}

tagger = hf.AutoModelForTokenClassification.from_pretrained("again0", trust_remote_code=True)
tagger.save_pretrained("tagger")
hf.AutoTokenizer.from_pretrained("again0", trust_remote_code=True).save_pretrained("tagger")
report["tags"] = len(hf.pipeline("token-classification", "tagger", trust_remote_code=True)(text))
report["tasks"] = sorted(hf.pipeline(model=parser, trust_remote_code=True)(text))
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def alone(saved, tmp_path_factory):
    """What a fresh interpreter, in which the package cannot be imported, makes of each method's new checkpoint."""
    work = tmp_path_factory.mktemp("alone")
    folders = {}
    for name, method in METHODS.items():
        folders[str(saved(name))] = [AUTO_CLASSES[head] for head in method.models if head in AUTO_CLASSES]
    hub_tagger = save_again(CHECKPOINTS / "format1-pretrained-tagger-with-code", work / "hub-tagger")
    folders[str(hub_tagger)] = ["AutoModel", "AutoModelForTokenClassification"]
    multi_task = save_again(CHECKPOINTS / "format1-cvt-multi-task", work / "multi-task")
    arguments = json.dumps([TEXT, folders, str(multi_task)])
    printed = python("-c", RUN_EVERY_HEAD + WITHOUT_THE_PACKAGE, arguments, cwd=work, HF_HOME=str(work / "home"))
    return work, folders, json.loads(printed.splitlines()[-1])


@pytest.mark.xdist_group("alone")
def test_every_head_gives_the_same_without_the_package(alone):
    _, folders, report = alone
    namespace = {}
    exec(RUN_EVERY_HEAD, namespace)
    for folder, auto_classes in folders.items():
        for auto_class, values in namespace["run_every_head"](folder, auto_classes, TEXT, trust=False).items():
            found = torch.tensor(report[folder]["heads"][auto_class])
            torch.testing.assert_close(found, torch.tensor(values), atol=1e-4, rtol=1e-4, msg=f"{folder} {auto_class}")


@pytest.mark.xdist_group("alone")
def test_saving_without_the_package_writes_the_same_few_files_and_runs_no_tagger(alone):
    work, folders, report = alone
    for name in folders:
        folder = Path(name)
        again = work / report[name]["again"]
        assert len(code_files(folder)) <= MOST_FILES
        assert code_files(again) == code_files(folder)
        assert all((again / file).read_bytes() == (folder / file).read_bytes() for file in code_files(folder))
        auto_maps = [json.loads((place / "config.json").read_text())["auto_map"] for place in (again, folder)]
        assert auto_maps[0] == auto_maps[1]
        assert not report[name]["ran_tagger"]


@pytest.mark.xdist_group("alone")
def test_pipelines_run_without_the_package(alone):
    work, _, report = alone
    assert len(code_files(work / "multi-task")) <= MOST_FILES
    assert report["tags"] > 0
    assert report["tasks"] == sorted(json.loads((work / "multi-task" / "config.json").read_text())["tasks"])


PUSH_WITHOUT_THE_PACKAGE = """
import pickle, sys
sys.modules["hf_pretrain"] = None
import transformers as hf

for auto_class in (hf.AutoModelForSequenceClassification, hf.AutoTokenizer):
    auto_class.from_pretrained("tester/first", trust_remote_code=True).push_to_hub("tester/second")
tagger = hf.AutoModelForTokenClassification.from_pretrained("tester/second", trust_remote_code=True)
print(type(pickle.loads(pickle.dumps(tagger))).__name__)
"""


def test_a_classifier_pushed_without_the_package_still_opens_as_a_tagger(saved, tmp_path):
    folder = saved("word2vec")
    with local_hub() as hub:
        hub.repos["tester/first"] = {file.name: file.read_bytes() for file in folder.iterdir()}
        environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_test", "HF_HOME": tmp_path.as_posix()}
        environment |= {"HF_HUB_OFFLINE": None, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        # Anything aimed at another host would arrive here instead, and be refused.
        environment |= dict.fromkeys(("https_proxy", "HTTPS_PROXY"), hub.url)
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")
        printed = python("-c", PUSH_WITHOUT_THE_PACKAGE, cwd=tmp_path, **environment)
    assert printed.endswith("Word2VecForTokenClassification\n")
    assert {name for name in hub.repos["tester/second"] if name.endswith(".py")} == code_files(folder)


@pytest.mark.parametrize("source", sorted(CHECKPOINTS.glob("*-with-code")), ids=lambda folder: folder.name)
def test_saving_over_an_earlier_release_removes_its_code_and_no_other(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "old")
    own_files = {"analysis.py", "modeling_mine.py", "blocks_gpt1.py"} - code_files(source)
    for name in own_files:
        (folder / name).write_text("mine = True\n")
    with next(file for file in folder.glob("modeling_*.py") if file.name not in own_files).open("a") as edited:
        edited.write("from .analysis import mine\n")
    assert {file.name for file in carried_files(folder)} == code_files(source)

    save_again(source, folder)

    assert code_files(folder) == code_files(save_again(source, tmp_path / "new")) | own_files
    assert {file.name for file in carried_files(folder)} == code_files(tmp_path / "new")


@pytest.mark.parametrize("config", ['{"auto_map": {"AutoModel": "modeling_mine.Mine"}}', "{", "[]"])
def test_the_code_of_someone_elses_model_is_not_ours_to_remove(config, tmp_path):
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "modeling_mine.py").write_text("from .heads import Head\n")
    (tmp_path / "heads.py").write_text("")
    assert carried_files(tmp_path) == []


NEW_MODEL_OLD_TOKENIZER = """
import sys
import hf_pretrain, transformers as hf
from transformers.dynamic_module_utils import get_class_from_dynamic_module

for number, source in enumerate(sys.argv[1:]):
    out = f"mixed{number}"
    model = hf.AutoModel.from_pretrained(source, trust_remote_code=True)
    model.save_pretrained(out)
    hf.AutoTokenizer.from_pretrained(source, trust_remote_code=True).save_pretrained(out)
    carried = get_class_from_dynamic_module(model.config.auto_map["AutoModel"], out).from_pretrained(out)
    carried(**hf.AutoTokenizer.from_pretrained(out, trust_remote_code=True)("a film", return_tensors="pt"))
"""


def test_an_earlier_releases_tokenizer_may_save_its_code_beside_a_new_model(tmp_path):
    """With the package, `trust_remote_code=True` gives the package's model, but the checkpoint's own tokenizer."""
    sources = sorted(CHECKPOINTS.glob("*-with-code"))
    python("-c", NEW_MODEL_OLD_TOKENIZER, *sources, cwd=tmp_path, HF_HOME=str(tmp_path / "home"))


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Return a function that copies the toy method, adds lines to its modeling file, and gives that module's name."""
    package = tmp_path.name
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "toy_method", tmp_path / package)
    (folder / "helpers.py").write_text("SIZE = 1\n\n\ndef size():\n    return SIZE\n")
    monkeypatch.syspath_prepend(tmp_path)

    def write(lines):
        with (folder / "modeling_bag.py").open("a") as file:
            file.write(f"\n\n{lines}\n")
        return f"{package}.modeling_bag"

    return write


def carried_answer(module, folder):
    """Return what the function `answer` gives in the code that is saved for `module`."""
    folder.mkdir()
    bundle(module, folder)
    invalidate_caches()
    return import_module(f"{folder.name}.modeling_bag").answer()


def test_a_method_in_another_package_is_merged_with_all_of_its_own_code(plug_in, tmp_path):
    module = plug_in("from .helpers import size\ndef answer():\n    return globals()['size']() + 1")
    folder = tmp_path / f"{tmp_path.name}_saved"
    assert carried_answer(module, folder) == 2
    assert code_files(folder) == {"configuration_bag.py", "layers_bag.py", "modeling_bag.py"}


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("from .helpers import size\nSIZE = 2\nanswer = lambda: SIZE * size()", "SIZE would mean both .*helpers.SIZE"),
        ("def answer():\n    return len('ab')\nnext = 1", "next would mean both .*the built-in next"),
        ("from .helpers import size as one\nanswer = lambda: 2 * one()", "imports size under another name"),
        ("def answer():\n    from .helpers import size\n    return 2 * size()", "imports carried code inside answer"),
        ("BagModel.size = 2\nanswer = lambda: BagModel.size", r"line \d+, is neither an import nor a definition"),
    ],
    ids=["clash", "built-in", "alias", "local import", "statement"],
)
def test_code_that_cannot_be_merged_is_carried_whole_with_the_reason(lines, reason, plug_in, tmp_path, caplog):
    module = plug_in(lines)
    with pytest.raises(MergeError, match=reason):
        merged_files(module)
    assert carried_answer(module, tmp_path / f"{tmp_path.name}_saved") == 2
    assert re.search(reason, caplog.text)
