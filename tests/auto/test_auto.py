"""`train auto` and `distill`."""

import json
import logging
import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
from toy import json_lines, python, reviews, synonyms, topics

import hf_pretrain
from hf_pretrain import InputError, evaluate, predict, train
from hf_pretrain.auto.choice import Lead, choose
from hf_pretrain.auto.encoder import default_encoder
from hf_pretrain.auto.policy import POLICY, Encoders
from hf_pretrain.auto.report import WITHOUT_RAW_TEXT, Estimate, _raw_text_verdict
from hf_pretrain.auto.text_candidates import Labels, TextCandidate
from hf_pretrain.hub.loading import load_model
from hf_pretrain.linear.mixture import LinearTask

QUICK = {"encoder": "none", "size": "tiny", "set": {"threads": 1}}


def report(folder):
    return json.loads((folder / "training_log.json").read_text())["auto"]


def text_candidate(scores, targets):
    rows = np.arange(len(targets))
    return TextCandidate("", rows, Labels(targets, rows, False), scores, [0], None)


@pytest.mark.slow
def test_one_partly_labelled_sheet_gives_a_model_and_an_estimate(file, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setitem(vars(POLICY.texts), "tokens_for_word_vectors", 1000)
    rows, raw, test = synonyms()
    out = train(
        "auto", file("a.jsonl", json_lines([*rows, *({"text": text} for text in raw)])), tmp_path / "m", **QUICK
    )
    estimate = report(out)["estimate"]
    assert evaluate(out, test)["accuracy"] > 0.95  # Only the raw text has these words.
    assert estimate["low"] < 0.95 < estimate["estimate"] <= estimate["high"]
    assert all(part in caplog.text for part in ("Estimated accuracy", "TF-IDF: ", "The raw text added"))
    assert "left out" not in caplog.text
    assert "no say in its answers" not in (out / "README.md").read_text()
    assert "by cross-validation" in (out / "README.md").read_text()


@pytest.mark.parametrize(("without", "verdict"), [(0.7, "added +8.0"), (0.82, "may be chance"), (0.9, "texts alone")])
def test_a_loss_from_raw_text_is_explained(without, verdict):
    estimate = Estimate("accuracy", 0.78, (0.7, 0.85), 100, "labelled texts", {WITHOUT_RAW_TEXT: without}, {})
    assert verdict in _raw_text_verdict(estimate)


@pytest.mark.slow
def test_random_labels_get_an_estimate_at_chance_and_unsure_probabilities(tmp_path):
    rng = random.Random(0)
    rows = [{"text": f"{row['text']} own{n}", "label": rng.choice("ab")} for n, row in enumerate(reviews(200))]
    out = train("auto", rows, tmp_path, unlabeled=(f"{row['text']} again" for row in rows), **QUICK)
    assert report(out)["estimate"]["low"] < 0.5 < report(out)["estimate"]["high"]
    assert max(row["score"] for row in predict(out, reviews(50, 9))) < 0.7


def test_copies_of_a_text_do_not_inflate_the_estimate_and_a_lost_label_is_named(tmp_path, caplog):
    labels = random.Random(0).sample("ab" * 25, 50)
    rows = [{"text": f"own{n} word", "label": label} for n, label in enumerate(labels)] + [
        {"text": "word", "label": "c"}
    ]
    estimate = report(train("auto", rows * 4, tmp_path, **QUICK))["estimate"]
    assert (estimate["low"] < 0.5, estimate["judged"], estimate["tfidf"] < 0.7) == (True, 51, True)
    assert re.search("never correctly predicted .*'c'", caplog.text)
    assert "for comparison: TF-IDF" in (tmp_path / "README.md").read_text()


def test_no_fold_learns_from_its_own_labels_even_through_pseudo_labels(tmp_path, monkeypatch):
    def checked(self, held_out):
        flipped = LinearTask(self.views, self.targets.copy(), False)
        flipped.targets[held_out] = 1 - flipped.targets[held_out]
        result = scores(self, held_out)
        assert (scores(flipped, held_out).scores == result.scores).all()
        heads.append(len(result.scores))
        return result

    heads, scores = [], LinearTask.held_out_scores
    monkeypatch.setattr(LinearTask, "held_out_scores", checked)
    train("auto", reviews(30), tmp_path, unlabeled=reviews(99, 1), **QUICK)
    assert heads == [2] * 5


def test_probabilities_are_calibrated_and_a_rare_class_is_found(tmp_path):
    def noisy(count, seed):
        rng, rows = random.Random(seed), reviews(count, seed)
        rows = [row | {"label": rng.choice(["pos", "neg"])} if rng.random() < 0.4 else row for row in rows]
        return rows + [{"text": f"refund the {row['text'].split()[1]}", "label": "rare"} for row in rows[: count // 80]]

    out, test = train("auto", noisy(400, 0), tmp_path, **QUICK), noisy(800, 1)
    scores, confidence = evaluate(out, test, report=True), sum(row["score"] for row in predict(out, test)) / len(test)
    assert confidence == pytest.approx(scores["accuracy"], abs=0.1)
    assert scores["per_class"]["rare"]["recall"] == 1


@pytest.mark.parametrize(("task", "data"), [("classification", reviews), ("multi-label", topics)])
def test_a_model_from_an_encoder_loads_in_plain_transformers(task, data, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(TextCandidate, "lead_over", lambda *args: Lead("", -1, 0))
    settings = {"max_steps": 30, "learning_rate": 3e-3, "freeze_embeddings": False, "bf16": False}
    options = {"encoder": tiny_bert, "unlabeled": reviews(60, 1), "size": "tiny", "set": settings}
    out = train("auto", data(60), tmp_path, task=task, **options)
    assert report(out)["route"] == f"{tiny_bert.name}, fine-tuned"
    assert evaluate(out, data(40, 2))["f1"] > 0.8
    assert not list(out.glob("*.py"))
    assert "by cross-validation before fine-tuning" in (out / "README.md").read_text()
    # The word vectors and the folds had no part in this model, so only the log knows of the former.
    card = (out / "README.md").read_text()
    assert "mean_pooling" not in card
    assert f"It starts from {tiny_bert.name}." in card
    assert re.findall(r"(?m)^\| ([\w -]+): steps", card) == ["fine-tuning"]
    assert re.findall(r"(?m)^\| ([\w-]*training) \|", card) == ["training", "self-training"]
    assert "pre-training" in json.loads((out / "training_log.json").read_text())
    if task == "classification":
        code = "import sys; sys.modules['hf_pretrain'] = None; from transformers import pipeline; "
        printed = python("-c", f"{code}print(pipeline('text-classification', {str(out)!r})('a dull film')[0]['score'])")
        assert float(printed) == pytest.approx(predict(out, texts=["a dull film"])[0]["score"], abs=1e-4)


def test_the_better_route_is_chosen(tiny_bert, tmp_path, monkeypatch):
    # This encoder knows none of these words.
    out = train("auto", synonyms()[0], tmp_path, encoder=tiny_bert, size="tiny", set={"max_steps": 1})
    assert (report(out)["route"], len(report(out)["brier_scores"])) == ("n-grams", 2)
    assert re.fullmatch(
        r"'n-grams' beat '.*' in Brier score, by 0\.\d+, where it needed .*", report(out)["reasons"][-1]
    )


@pytest.mark.parametrize(
    ("scores", "winner"),
    [
        ((50, 40, 45), "words"),
        ((50, 40, 49), "tuned"),  # A tie between routes goes to the richer.
        ((50, 55, 53), "tuned"),  # Within the route, the frozen encoder has to lead by more than two.
        ((50, 55, 52), "frozen"),
        ((57, 55, 52), "words"),
    ],
)
def test_the_richer_candidate_wins_unless_it_clearly_loses(scores, winner):
    def candidate(name, score):
        return SimpleNamespace(name=name, score=score, lead_over=lambda other: Lead("F1", score - other.score, 1))

    words, frozen, tuned = map(candidate, ("words", "frozen", "tuned"), scores)
    routes = [
        SimpleNamespace(margin=0, cross_validate=lambda: [words]),
        SimpleNamespace(margin=2, cross_validate=lambda: [frozen, tuned]),
    ]
    choice = choose(routes, margin_between_routes=1)
    assert choice.best.name == winner
    assert choice.candidates == [words, frozen, tuned]
    assert f"'{winner}'" in choice.reasons[-1]
    assert ("A lead of up to 1 may be chance" in choice.reasons[-1]) == (scores == (50, 40, 49))


def test_a_lead_within_the_noise_is_not_clear():
    def candidate(strength, seed):
        scores = (strength * targets + np.random.default_rng(seed).normal(size=(1, 200, 2))).astype(np.float32)
        return text_candidate(scores, targets)

    targets = np.eye(2, dtype=np.float32)[np.arange(200) % 2]
    leads = [candidate(strength, 0).lead_over(candidate(1, 1)) for strength in (0.5, 1.05, 3)]
    assert [lead.size > 2 * lead.standard_error for lead in leads] == [False, False, True]


def test_the_estimate_does_not_depend_on_rows_being_sorted_by_label():
    targets = np.eye(5, dtype=np.float32)[np.arange(200) // 40]
    scores = (targets + np.random.default_rng(0).normal(size=(1, 200, 5))).astype(np.float32)
    chosen = text_candidate(scores, targets).answers
    assert targets[chosen].mean() == pytest.approx((scores[0].argmax(1) == targets.argmax(1)).mean(), abs=0.05)


def test_a_model_on_ngrams_alone_says_why_it_has_no_use_for_its_vectors(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    out = train("auto", reviews(20), tmp_path, **QUICK)
    assert re.search(r"Word vectors are not tried: they need 20,000 tokens, and there are \d{3}\.", caplog.text)
    assert "| word vectors | saved with the model, but they have no say" in (out / "README.md").read_text()
    assert not load_model(out)[0].classifier.output.weight.any()


@pytest.mark.slow
def test_an_unknown_word_counts_as_the_known_one_that_starts_like_it(tmp_path):
    topics = {"delivery": "late", "mattress": "soft", "cancellation": "void"}
    rows = [{"text": f"my {word} number {n}", "label": label} for word, label in topics.items() for n in range(8)]
    out = train("auto", rows, tmp_path / "m", **QUICK)
    texts = ["My delivry", "my mattresses", "my cancel", "my 123456"]
    results = predict(out, texts=texts)
    assert [row["label"] for row in results[:3]] == list(topics.values())
    assert min(row["score"] for row in results[:3]) > 0.6 > results[3]["score"]

    exported = hf_pretrain.export(out, "onnx", tmp_path / "onnx")
    code = f"from predict import Predictor; print([row['score'] for row in Predictor('.')({texts!r})])"
    assert json.loads(python("-c", code, cwd=exported)) == pytest.approx([row["score"] for row in results], abs=1e-4)
    # A tagger's words, and those that further pre-training learns, stay whole.
    tokenizer = load_model(out)[1]
    assert tokenizer.word_splitter()("mattresses") == ["mattress", "es"]
    assert all(
        tokenizer.for_task(task).word_splitter()("mattresses") == ["mattresses"] for task in ("tagging", "pre-training")
    )


def test_it_goes_on_without_a_default_encoder_that_cannot_be_had(tmp_path, caplog, capsys, monkeypatch):
    monkeypatch.setitem(vars(POLICY.texts), "encoders", Encoders("nobody/missing", "nobody/missing"))
    out = train("auto", reviews(20), tmp_path / "m", size="tiny")
    assert ("Continuing without an encoder" in caplog.text, report(out)["route"]) == (True, "n-grams")
    train("auto", reviews(20), tmp_path / "dry", size="tiny", dry_run=True)
    assert re.search(r"encoder +none", capsys.readouterr().out)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_named_encoder_that_cannot_be_used_is_refused_before_training(dry_run, saved, tmp_path):
    for encoder, cause in ((tmp_path / "missing", "no such folder"), (saved("ulmfit"), "in place of `auto`")):
        with pytest.raises(InputError, match=f"The encoder cannot be used: .*{cause}"):
            train("auto", reviews(20), tmp_path / "m", encoder=encoder, size="tiny", dry_run=dry_run)
    assert not (tmp_path / "m").exists()


def skewed(count, seed, rare_share):
    """One word in three gives the class away, and the others are noise."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        label = "rare" if number < rare_share * count else "common"
        words = [f"{label if rng.random() < 0.35 else rng.choice(['rare', 'common'])}{rng.randrange(3)}" for _ in "abc"]
        rows.append({"text": " ".join([*words, f"w{rng.randrange(30)}"]), "label": label})
    return rows


@pytest.mark.parametrize("model", ["auto", "word2vec"])
def test_balanced_class_weights_keep_a_rare_classs_recall(model, tmp_path):
    def recall(name, settings):
        options = {"encoder": "none"} if model == "auto" else {}
        out = train(model, skewed(300, 0, 0.1), tmp_path / name, size="tiny", set=settings, **options)
        return evaluate(out, skewed(400, 1, 0.5), report=True)["per_class"]["rare"]["recall"]

    assert recall("balanced", {"class_weights": "balanced"}) > max(recall("plain", {}) + 0.2, 0.55)
    cards = [(tmp_path / name / "README.md").read_text() for name in ("balanced", "plain")]
    assert ["class_weights | balanced" in card for card in cards] == [True, False]


def test_class_weights_say_where_they_cannot_apply(tiny_gpt2, tmp_path, caplog):
    balanced = {"class_weights": "balanced"}
    train("auto", topics(20), tmp_path, task="multi-label", encoder="none", set=balanced, dry_run=True)
    assert "No stage of this run reads the setting class_weights" in caplog.text
    with pytest.raises(InputError, match=r"has no bias. Leave out class_weights"):
        train(tiny_gpt2, reviews(9), tmp_path, set=balanced)


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("how do I reset my password", True),
        ("2 cups flour 1 teaspoon salt 3 large eggs, beaten 1 cup whole milk", True),
        ("nataka kujua kama mzigo wangu umefika, nimelipa jana", False),
        ("wo ist mein Paket, es war gestern nicht da", False),
        ("no me gusta a un precio de oro", False),
        ("送得太慢了 the end", False),
    ],
)
def test_the_encoder_follows_the_language(text, is_english):
    assert (default_encoder([{"text": text}], Encoders("english", "other")) == "english") == is_english


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [("word2vec", {"encoder": "none"}, "is for `train auto`"), ("auto", {"task": "parsing"}, "auto has no task")],
)
def test_mistakes(model, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(model, reviews(20), tmp_path, **options)


def test_auto_is_no_model_to_pre_train_or_to_teach(saved, tmp_path):
    with pytest.raises(InputError, match="auto learns from labels and raw text together"):
        hf_pretrain.pretrain("auto", ["a film"], tmp_path)
    for student in ("auto", "bert"):
        with pytest.raises(InputError, match=f"such as word2vec, and not {student}"):
            hf_pretrain.distill(saved("word2vec", "classification"), reviews(20), tmp_path, student=student)


@pytest.mark.parametrize("name", ["auto", "bert"])
def test_a_folder_with_a_later_methods_name_still_wins(name, saved, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).symlink_to(saved("ulmfit"))
    out = train(name, reviews(9), "out", size="tiny", set={"max_steps": 1})
    assert json.loads((out / "config.json").read_text())["model_type"] == "ulmfit"
    assert f"Starting from the folder {name}" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("student", "task"),
    [
        ("word2vec", "classification"),
        ("word2vec", "multi-label"),
        ("lm-lstm", "classification"),
        ("cvt", "classification"),
    ],
)
def test_a_student_learns_the_teachers_probabilities(student, task, tmp_path):
    def noisy(rows):
        rng, key = random.Random(0), "labels" if task == "multi-label" else "label"
        return [row | {key: rng.choice(rows)[key]} if rng.random() < 0.4 else row for row in rows]

    teacher = train(
        "auto", noisy((topics if task == "multi-label" else reviews)(400)), tmp_path / "t", task=task, **QUICK
    )
    settings = {} if student == "word2vec" else {"max_steps": 80, "learning_rate": 1e-2}
    out = hf_pretrain.distill(teacher, reviews(600, 1), tmp_path / "s", student=student, size="tiny", set=settings)
    taught, learnt = ([row["top"] for row in predict(one, reviews(40, 2), top_k=3)] for one in (teacher, out))
    gaps = [
        abs(one["score"] - next(other["score"] for other in theirs if other["label"] == one["label"]))
        for own, theirs in zip(learnt, taught, strict=True)
        for one in own
    ]
    assert sum(gaps) / len(gaps) < 0.07 < 1 - sum(row[0]["score"] for row in taught) / len(taught)
    assert "model-labelled by t" in (out / "README.md").read_text()


def test_a_parser_cannot_teach(saved, tmp_path):
    with pytest.raises(InputError, match="distill takes a classifier"):
        hf_pretrain.distill(saved("cvt", "parsing"), reviews(20), tmp_path)
