"""A stage is planned once, says how its head starts, and declares what it reads."""

import copy
import json
import re
from dataclasses import dataclass, replace

import pytest
from toy import TOY_TASKS, reviews
from transformers import TrainingArguments

import hf_pretrain
from hf_pretrain.models.registry import METHODS
from hf_pretrain.training.fine_tuning import FineTuning, FineTuningOptions
from hf_pretrain.training.language_modeling import SegmentPretraining
from hf_pretrain.training.readers import reads
from hf_pretrain.training.settings import Options, field_types, option_types
from hf_pretrain.training.stage import Stage
from hf_pretrain.workflows import fine_tuning
from hf_pretrain.workflows.planning import with_vector_stages


def state_of(stage):
    """Which object each attribute holds, and the content of those that could be changed in place."""
    held = {name: id(value) for name, value in vars(stage).items()}
    return held, copy.deepcopy(stage.settings), stage.config.to_dict()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("word2vec", {"pretrain.small_text": True, "pretrain.max_steps": 1}),
        ("lm-lstm", {"pretrain.vector_epochs": 1, "pretrain.max_steps": 1}),
        ("elmo", {"vector_epochs": 1, "pretrain.max_steps": 1}),
        ("cvt", {"vector_epochs": 1}),
        ("bert", {"pretrain.max_steps": 1}),
        ("auto", {}),
    ],
)
def test_running_a_plan_changes_none_of_its_stages(name, settings, tmp_path, monkeypatch):
    def watched(run, request, stages):
        before = [state_of(stage) for stage in with_vector_stages(stages)]
        outcome = run_plan(run, request, stages)
        assert [state_of(stage) for stage in with_vector_stages(stages)] == before
        counts.append(len(before))
        return outcome

    counts = []
    run_plan = fine_tuning.run_plan
    monkeypatch.setattr(fine_tuning, "run_plan", watched)
    options = {"encoder": "none"} if name == "auto" else {"set": settings | {"max_steps": 1}}
    hf_pretrain.train(name, reviews(30), tmp_path, unlabeled=reviews(9), validation=reviews(25), size="tiny", **options)
    assert counts == [3 if name in ("lm-lstm", "elmo") else 2]


@pytest.mark.parametrize(
    ("name", "task", "options", "start"),
    [
        ("ulmfit", "classification", {}, "random weights"),
        ("ulmfit", "classification", {"unlabeled": ["a"]}, "logistic regression on the encoder's states"),
        ("ulmfit", "regression", {"unlabeled": ["a"]}, "ridge regression on the encoder's states"),
        ("ulmfit", "classification", {"unlabeled": ["a"], "set": {"linear_probe": False}}, "random weights"),
        ("gpt", "classification", {"unlabeled": ["a"]}, "ridge regression on the encoder's states"),
        ("glove", "multi-label", {}, "ridge regression on n-grams"),
        ("glove", "tagging", {"set": {"linear_probe": True, "tagger_hidden_size": 0}}, "a linear CRF"),
        ("hub", "classification", {}, "the class means"),
        ("hub", "regression", {}, "ridge regression on the mean"),
        ("hub", "tagging", {}, "logistic regression on each token"),
        ("hub", "tagging", {"set": {"tagger_crf": True}}, "a linear CRF"),
    ],
)
def test_a_dry_run_says_how_the_head_starts(name, task, options, start, tiny_bert, tmp_path, capsys):
    model = tiny_bert if name == "hub" else name
    hf_pretrain.train(model, TOY_TASKS[task][1](9), tmp_path, task=task, dry_run=True, **options)
    (printed,) = re.findall("the head starts from +(.*)", capsys.readouterr().out)
    assert printed.startswith(start)


@pytest.fixture
def plug_in(monkeypatch):
    def register(**fields):
        monkeypatch.setitem(METHODS, "plug-in", replace(METHODS["lm-lstm"], name="plug-in", **fields))

    return register


@dataclass(frozen=True)
class PairOptions(FineTuningOptions):
    """These are options that other stages have too, so that no new key of `--set` comes from a test."""

    word_pairs: bool = False
    sequence_length: int = 5
    small_text: bool = False


class PairStage(FineTuning):
    options: PairOptions

    @reads("sequence_length", switch="word_pairs")
    def has_pairs(self):
        return self.options.word_pairs and self.task.name == "classification"


@pytest.mark.parametrize(
    ("task", "word_pairs", "unread"),
    [
        ("classification", True, []),
        ("classification", False, ["sequence_length"]),
        ("tagging", True, ["word_pairs", "sequence_length"]),
    ],
)
def test_the_warning_follows_from_what_a_stage_declares(task, word_pairs, unread, plug_in, tmp_path, caplog):
    plug_in(fine_tuning=PairStage)
    settings = {"word_pairs": word_pairs, "sequence_length": 9, "small_text": True}
    hf_pretrain.train("plug-in", TOY_TASKS[task][1](9), tmp_path, task=task, set=settings, dry_run=True)
    assert re.findall(r"reads the setting (\w+)", caplog.text) == unread


def test_every_setting_that_our_stages_declare_exists():
    def declared(stage_class):
        for member in vars(stage_class).values():
            if hasattr(member, "declaration"):
                yield from filter(None, (*member.declaration.settings, member.declaration.switch))
        for subclass in stage_class.__subclasses__():
            yield from declared(subclass)

    known = option_types() | field_types(TrainingArguments)
    for method in METHODS.values():
        known |= field_types(method.config_class)
    assert "cross_view_weight" in set(declared(Stage)) <= known.keys()


def test_options_that_lack_their_base_are_refused_by_name(plug_in, tmp_path):
    class Forgetful(FineTuning):
        options: Options

    plug_in(fine_tuning=Forgetful)
    with pytest.raises(TypeError, match="The options of Forgetful must derive from FineTuningOptions"):
        hf_pretrain.train("plug-in", reviews(9), tmp_path, dry_run=True)


def test_a_plug_in_may_still_have_a_time_limit_find_raw_text_and_take_an_encoder(plug_in, tmp_path):
    class Recording(FineTuning):
        def run(self, run, source):
            seen.append((run.budget.minutes, self.request.setup.encoder))
            return super().run(run, source)

    seen = []
    plug_in(fine_tuning=Recording, default_minutes=7, finds_raw_text=True, takes_encoder=True)
    rows = [*reviews(9), {"text": "a row with no label"}]
    settings = {"max_steps": 0, "pretrain.max_steps": 0}
    out = hf_pretrain.train("plug-in", rows, tmp_path, encoder="any", size="tiny", set=settings)
    assert seen == [(7, "any")]
    assert json.loads((out / "training_log.json").read_text())["card"]["data"][0][2].startswith("10 texts")


def test_the_hooks_that_the_docs_offer_are_called(plug_in, tmp_path):
    class OwnPretraining(SegmentPretraining):
        def make_trainer(self, model, tokenizer, corpus, arguments):
            calls.append((self.head, self.options.sequence_length, self.config.hidden_size))
            return super().make_trainer(model, tokenizer, corpus, arguments)

    class OwnFineTuning(FineTuning):
        def default_arguments(self):
            return super().default_arguments() | {"weight_decay": 0.25}

        def start_head(self, model, tokenizer, rows):
            calls.append(len(rows))

        def make_trainer(self, model, tokenizer, rows, evaluation_rows, arguments):
            calls.append((arguments.weight_decay, self.settings.arguments["max_steps"]))
            return super().make_trainer(model, tokenizer, rows, evaluation_rows, arguments)

    calls = []
    plug_in(pretraining=OwnPretraining, fine_tuning=OwnFineTuning)
    settings = {"max_steps": 1, "pretrain.max_steps": 1, "pretrain.sequence_length": 7, "hidden_size": 5}
    hf_pretrain.train("plug-in", reviews(9), tmp_path, unlabeled=["a film"], size="tiny", set=settings)
    assert calls == [("ForPreTraining", 7, 5), (0.25, 1), 9]


def test_a_new_bert_says_that_it_cannot_use_vectors(saved, tmp_path, caplog):
    hf_pretrain.train("bert", reviews(9), tmp_path, vectors=saved("word2vec"), size="tiny", set={"max_steps": 0})
    assert "word vectors cannot initialise its embedding matrix" in caplog.text
