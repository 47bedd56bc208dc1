import json
import logging
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import count, starmap

import numpy as np
import pytest
from huggingface_hub import ModelCard
from matplotlib.figure import Figure
from toy import assert_same_weights, reviews, synonyms, tagged_sentences

import hf_pretrain
from hf_pretrain import InputError
from hf_pretrain.cli.printing import comparison_text
from hf_pretrain.comparison import runner
from hf_pretrain.comparison.charts import Charts
from hf_pretrain.evaluation.bootstrap import interval
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import METHODS
from hf_pretrain.runs.budget import Budget, Deadline, OutOfTime
from hf_pretrain.tasks.classification import Classification

pytestmark = pytest.mark.xdist_group("compare")
HOSTILE = "<script>alert(1)</script> 很好 & <img src=//x> \x1b[31m"
TEST = [*reviews(30, seed=5), {"text": f"great lovely adored {HOSTILE}", "label": "<b>差</b>"}]


@pytest.fixture(autouse=True, scope="module")
def fixed_steps():
    """The clock must not decide what a test sees."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Budget,
            "plan_steps",
            lambda self, trainer, share, most, done: most if "word2vec-pre-training" in trainer.args.output_dir else 12,
        )
        yield


def compare(out, test=TEST, **options):
    defaults = {"unlabeled": reviews(60, seed=2), "size": "tiny", "minutes": 600}
    defaults |= {} if "methods" in options else {"encoder": "none"}  # One that is cached would be tuned.
    return hf_pretrain.compare(options.pop("train", reviews(80)), test, out, **defaults | options)


@pytest.fixture(scope="module")
def finished(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    return folder, compare(folder, labels="10,40", methods=["gpt", "cvt", "self-training", str(tiny_bert)])


@pytest.mark.slow
def test_each_method_runs_with_and_without_raw_text_and_validation_chooses(finished, tiny_bert):
    folder, results = finished
    assert results == json.loads((folder / "results.json").read_text())
    for winner in results["winners"]:
        entries = [entry for entry in results["entries"] if entry["labels"] == winner["labels"]]
        assert sorted(entry["variant"] for entry in entries) == [
            "baseline",
            "joint",
            *["pre-trained"] * 3,
            *["scratch"] * 3,
            "self-trained",
            "vectors only",
        ]
        assert winner["validation"] == max(entry["validation"] for entry in entries if entry["variant"] != "baseline")
        scores = {(entry["method"], entry["variant"]): entry for entry in entries}
        gain = scores["gpt", "pre-trained"]["score"] - scores["gpt", "scratch"]["score"]
        assert scores["gpt", "pre-trained"]["gain_over_scratch"]["difference"] == pytest.approx(gain)
    # Every stage gets 12 steps here, where the `tiny` presets take at least 20, and BERT 60.
    assert scores["gpt", "scratch"]["share_of_steps"] == 12 / 20
    assert re.findall(r"(?m)^(.*) \* ", comparison_text(results)) == [f"{tiny_bert}, pre-trained"] * 2
    assert "* marks a model that had time for under half" in comparison_text(results)
    assert hf_pretrain.evaluate(folder / "best", TEST)["accuracy"] == pytest.approx(winner["score"])
    assert [one.metric_value for one in ModelCard.load(folder / "best" / "README.md").data.eval_results] == (
        pytest.approx([winner["validation"], winner["score"]], abs=1e-4)
    )
    raw = {row["text"] for row in reviews(60, seed=2)}
    assert results["test"]["overlap"]["unlabeled"] == sum(row["text"] in raw for row in TEST) > 0
    assert {path.name for path in folder.iterdir()} == {"best", "results.json", "report.html", "learning_curve.svg"}


@pytest.mark.slow
def test_the_report_stands_alone_and_text_stays_text(finished):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("src", "href")))

        def handle_data(self, data):
            texts.append(data)

    (folder, results), tags, links, texts = finished, [], [], []
    Page().feed((folder / "report.html").read_text("utf-8"))
    assert (tags.count("svg"), {"script", "img", "link"} & set(tags)) == (4, set())
    assert all(link.startswith("#") for link in links)
    assert {TEST[-1]["text"], TEST[-1]["label"]} <= set(texts)
    assert re.search(r"TF-IDF, baseline +40 ", comparison_text(results))


@pytest.mark.slow
def test_test_labels_choose_nothing(tmp_path):
    # Only raw text shows what the words of the test texts mean, so the two candidates are far apart.
    (train, raw, test), winners = synonyms(), []
    flipped = [row | {"label": "neg" if row["label"] == "pos" else "pos"} for row in test]
    for name, rows in (("true", test), ("flipped", flipped)):
        results = compare(tmp_path / name, rows, train=train, unlabeled=raw, validation=test, methods="word2vec")
        scores = {entry["variant"]: entry["score"] for entry in results["entries"]}
        winners.append((results["winners"][0]["variant"], scores["pre-trained"] > scores["scratch"]))
    assert winners == [("pre-trained", True), ("pre-trained", False)]


def test_the_best_models_card_tells_of_its_pre_training(tmp_path):
    compare(tmp_path, methods="word2vec")
    card = (tmp_path / "best" / "README.md").read_text("utf-8")
    assert re.findall(r"(?m)^\| (pre-training|fine-tuning) \|", card) == ["pre-training", "fine-tuning"]
    assert "starts from" not in card


@pytest.mark.slow
def test_every_method_tags_and_one_failure_or_ctrl_c_loses_nothing(tmp_path, monkeypatch):
    calls, train = [], runner.train

    def faulty_train(start, *arguments, **options):
        calls.append(str(start))
        if start == "ulmfit":
            raise MemoryError("no room")
        if calls.count("elmo") == 1 and start == "elmo":
            raise KeyboardInterrupt
        return train(start, *arguments, **options)

    monkeypatch.setattr(runner, "train", faulty_train)
    options = {"train": tagged_sentences(40), "test": tagged_sentences(9, seed=1), "task": "tagging"}
    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path, **options)
    with pytest.raises(InputError, match="unfinished run"):
        compare(tmp_path, **options)
    results = compare(tmp_path, resume=True, **options)
    assert (calls.count("word2vec"), results["measure"], len(results["entries"])) == (1, "f1", 4 + 2 * len(METHODS))
    assert [(one["method"], one["error"]) for one in results["entries"] if "error" in one] == [
        ("ulmfit", "MemoryError: no room")
    ]
    assert compare(tmp_path, resume=True, **options) == results


@pytest.mark.slow
def test_on_a_cpu_only_word2vec_is_given_more_text_than_there_is_time_for(tmp_path, monkeypatch):
    given, pretrain, texts = {}, runner.pretrain, [f"text number {number:03}" for number in range(200)]

    def recording(method, raw, *arguments, **options):
        given[method] = raw.name, [row["text"] for row in raw]
        return pretrain(method, raw, *arguments, **options)

    monkeypatch.setattr(runner, "pretrain", recording)
    monkeypatch.setitem(METHODS, "lm-lstm", replace(METHODS["lm-lstm"], characters_per_second=0.1))
    compare(tmp_path, unlabeled=texts, methods="word2vec,lm-lstm", device="cpu")
    whole, (name, part) = given["word2vec"][1], given["lm-lstm"]
    stride = int(re.match(r"1 in (\d+) of ", name)[1])
    assert (whole[:200], part, stride > 1) == (texts, whole[::stride], True)


@pytest.mark.slow
def test_the_best_tagger_knows_its_column_and_resuming_needs_the_same(tmp_path):
    def line(number, word, tag):
        return "\t".join([str(number), word, "_", "X", tag, *"_" * 5]) + "\n"

    sentences = (zip(count(1), row["tokens"], row["tags"], strict=False) for row in tagged_sentences(40))
    (data := tmp_path / "tags.conllu").write_text("\n".join("".join(starmap(line, words)) for words in sentences))
    options = {"train": data, "task": "tagging", "methods": "cvt"}
    results = compare(tmp_path, data, label_column="xpos", **options)
    assert hf_pretrain.evaluate(tmp_path / "best", data)["f1"] == pytest.approx(results["winners"][0]["score"])
    with pytest.raises(InputError, match="had another value for `"):
        compare(tmp_path, data, label_column="upos", resume=True, **options)


@pytest.mark.slow
def test_auto_joins_and_a_language_model_is_set_beside_its_vectors_alone(tmp_path, monkeypatch):
    lstm = METHODS["lm-lstm"]
    tiny = lstm.presets["tiny"]._replace(pretraining=lstm.presets["tiny"].pretraining | {"vector_epochs": 1})
    monkeypatch.setitem(METHODS, "lm-lstm", replace(lstm, presets={**lstm.presets, "tiny": tiny}))
    results = compare(tmp_path, methods="auto,word2vec,lm-lstm", encoder="none")
    entries = {(entry["method"], entry["variant"]): entry for entry in results["entries"]}
    trained, control = entries["lm-lstm", "pre-trained"], entries["lm-lstm", "vectors only"]
    assert trained["gain_over_vectors"]["difference"] == pytest.approx(trained["score"] - control["score"])
    assert [(one["method"], one["variant"]) for one in results["loss_curves"] if not one["labels"]] == [
        ("word2vec", "pre-training"),
        ("lm-lstm", "pre-training"),
    ]
    assert entries["auto", "automatic"]["score"] > 0.9


@pytest.fixture
def kept(monkeypatch):
    """Every model that `compare` trains on labels, by its job. Each stage takes 12 steps."""
    models = {}

    def keeping(model, rows, out, **options):
        models[out.name] = load_model(hf_pretrain.train(model, rows, out, **options), "cpu")[0]

    monkeypatch.setattr(runner, "train", keeping)
    monkeypatch.setattr(Budget, "plan_steps", lambda *args: 12)
    return models


@pytest.mark.slow
def test_each_route_gives_the_model_of_the_same_steps_through_the_commands(method, kept, tmp_path, monkeypatch):
    name, steps = method.name, {"max_steps": 12}
    tiny = method.presets["tiny"]
    if method.pretraining and "vector_epochs" in method.presets["small"].pretraining:
        tiny = tiny._replace(pretraining=tiny.pretraining | {"vector_epochs": 1})
        monkeypatch.setitem(METHODS, name, replace(method, presets={**method.presets, "tiny": tiny}))

    train, raw, options = reviews(40), reviews(60, seed=2), {"size": "tiny", "device": "cpu"}
    compare(tmp_path / "compared", train=train, validation=reviews(9, 1), methods=name, device="cpu")

    def by_commands(route, start, **more):
        timed = {"minutes": 600, "set": steps} | options
        return load_model(hf_pretrain.train(start, train, tmp_path / route, labels=40, **timed, **more), "cpu")[0]

    texts = [row["text"] for row in raw + train]
    expected = {"scratch": by_commands("scratch", name)}
    if method.pretraining is None:
        expected["joint"] = by_commands("joint", name, unlabeled=texts)
    else:
        lengths = {"pre-trained": 12} | ({"vectors only": 0} if "vector_epochs" in tiny.pretraining else {})
        for route, length in lengths.items():
            settings = tiny.for_task(Classification()).pretraining | {"max_steps": length}
            start = hf_pretrain.pretrain(name, texts, tmp_path / f"{route}-start", minutes=600, set=settings, **options)
            expected[route] = by_commands(route, start)
    assert kept.keys() == {f"{name.replace('-', '_')}-{route}-40" for route in expected}
    for route, model in expected.items():
        assert_same_weights(kept[f"{name.replace('-', '_')}-{route}-40"], model)


@pytest.mark.slow
def test_so_do_auto_self_training_and_the_routes_that_share_word2vecs_vectors(kept, tmp_path, monkeypatch):
    lstm = METHODS["lm-lstm"]
    tiny = lstm.presets["tiny"]._replace(pretraining=lstm.presets["tiny"].pretraining | {"vector_epochs": 1})
    monkeypatch.setitem(METHODS, "lm-lstm", replace(lstm, presets={**lstm.presets, "tiny": tiny}))
    train, options = reviews(40), {"size": "tiny", "device": "cpu", "minutes": 600}
    methods = "auto,self-training,lm-lstm,cvt"
    compare(tmp_path / "compared", train=train, validation=reviews(9, 1), methods=methods, encoder="none", device="cpu")

    texts = [row["text"] for row in reviews(60, seed=2) + train]
    for_topics = METHODS["word2vec"].presets["tiny"].for_task(Classification()).pretraining
    vectors = hf_pretrain.pretrain("word2vec", texts, tmp_path / "vectors", set=for_topics, **options)
    language_model = hf_pretrain.pretrain("lm-lstm", texts, tmp_path / "lstm", vectors=vectors, **options)
    one_round = {"self_training_share": 0.5, "self_training_rounds": 1}
    commands = {
        "auto-automatic": {"model": "auto", "unlabeled": texts, "encoder": "none"},
        "word2vec-self-trained": {"model": vectors, "unlabeled": texts, "self_train": True, "set": one_round},
        "lm_lstm-pre-trained": {"model": language_model},
        "cvt-joint": {"model": "cvt", "unlabeled": texts, "vectors": vectors},
        "cvt-vectors only": {"model": "cvt", "vectors": vectors},
    }
    for route, arguments in commands.items():
        data = {"train": train, "labels": 40, "validation": reviews(9, 1)}
        out = hf_pretrain.train(out=tmp_path / route, **data, **arguments, **options)
        assert_same_weights(kept[f"{route}-40"], load_model(out, "cpu")[0])


def test_progress_gives_the_score_that_chooses_and_one_label_count_draws_no_curve(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    results = compare(tmp_path, validation=reviews(50, 1), methods="word2vec")
    printed = re.findall(r"Validation accuracy: ([\d.]+)% on 50 examples", caplog.text)
    assert sorted(printed) == sorted(f"{100 * entry['validation']:.1f}" for entry in results["entries"])
    assert "20 validation examples" not in caplog.text
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "with their 95% intervals" in page and "Learning curves" not in page


@pytest.mark.slow
def test_a_chart_names_each_model_once_and_gives_each_variant_its_own_mark(finished):
    charts, figure = Charts(finished[1]), Figure()
    charts.score_against_time(figure)
    marks = {line.get_label(): (line.get_color(), line.get_marker()) for line in figure.axes[0].lines}
    assert len(set(marks.values())) == len(marks) == len(figure.axes[0].lines) == 10
    charts.fine_tuning_loss(figure := Figure())
    assert {"gpt", "cvt"} <= {axes.get_title() for axes in figure.axes}


def test_work_past_its_time_limit_stops(tmp_path):
    with pytest.raises(OutOfTime):
        hf_pretrain.train("word2vec", reviews(10), tmp_path, callbacks=[Deadline(-1)])


def test_intervals_match_the_normal_approximation_and_pairing_tightens_them():
    counts = [[int(index % 5 > 0), 1, 1] for index in range(1600)]
    assert interval(counts) == pytest.approx(0.8 + np.array([-1.96, 1.96]) * (0.16 / 1600) ** 0.5, abs=0.003)
    worse = [[0, 1, 1]] * 20 + counts[20:]
    assert 0 < interval(counts, worse)[0] < 0.01 < interval(counts, worse)[1] < 0.02
