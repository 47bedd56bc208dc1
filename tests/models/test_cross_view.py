"""Cross-View Training's model: what each view may see, and what each loss may change."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from toy import randomize

from hf_pretrain import (
    CrossViewConfig,
    CrossViewForConditionalGeneration,
    CrossViewForDependencyParsing,
    CrossViewForMultiTask,
    CrossViewForTokenClassification,
    CrossViewTokenizer,
)
from hf_pretrain.layers.trees import best_tree
from hf_pretrain.models.cross_view import parser_cross_view
from hf_pretrain.models.cross_view.training_cross_view import CVT

TOKENIZER = CrossViewTokenizer.from_words(["a", "cat", "sat", "on", "it", "ran", "1999"])
TAGS = ["B-X", "I-X", "O"]
TASKS = {
    "tags": {"kind": "tagging", "labels": TAGS},
    "classes": {"kind": "classification", "labels": ["no", "yes"]},
    "trees": {"kind": "parsing", "labels": ["root", "left", "right"]},
    "words": {"kind": "translation", "labels": []},
}
LABELS = {"tags": [[0, 1, 2]], "classes": [1], "trees": [[7, 0, 8]], "words": [[4, 2, 1]]}


def build(cls=CrossViewForMultiTask, **settings):
    sizes = CVT.presets["tiny"].model | {"vocab_size": len(TOKENIZER), "max_characters": 22, "target_vocab_size": 6}
    return randomize(cls(CrossViewConfig(**sizes | {"tasks": TASKS} | settings)), 0.4)


def encode(*texts, **options):
    return TOKENIZER(list(texts), padding=True, return_tensors="pt", **options)


def views_of(model, *texts, **options):
    return model.model.views(**encode(*texts, **options))


def differs(pair):
    return (pair[0] - pair[1]).abs().amax(-1) > 1e-6


def test_tokenizer_keeps_the_spelling_and_splits_as_treebanks_do():
    batch = TOKENIZER(["Cat 1999", "cat 1999"])
    assert (
        batch["input_ids"][0]
        == batch["input_ids"][1]
        == TOKENIZER(["CAT", "1999"], is_split_into_words=True)["input_ids"]
    )
    assert TOKENIZER.unk_token_id not in batch["input_ids"][0]
    assert batch["char_ids"][0] == TOKENIZER.spell(["Cat", "1999"]) != batch["char_ids"][1]
    text = "She doesn't, it's 3.14 in the U.S."
    offsets = TOKENIZER(text, return_offsets_mapping=True)["offset_mapping"]
    assert " ".join(text[start:end] for start, end in offsets) == "She does n't , it 's 3.14 in the U.S."


@given(st.text().filter(lambda text: text[:1] != " "))
def test_any_translation_survives_the_target_vocabulary(text):
    tokenizer = TOKENIZER.with_targets(["die Katze, die Katze"], 270)
    assert tokenizer.decode(tokenizer("a", text_target=text)["labels"], skip_special_tokens=True) == text


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("settings", [{}, {"combine": "concatenate", "projection_size": 4}])
def test_each_tagging_view_sees_only_its_own_words(side, settings):
    model = build(**settings)
    views = views_of(model, "a cat sat on it", "a cat ran on it", "a " * 7, padding_side=side)
    real, seen = views.mask[0], {}
    for name, (states, valid) in model.head("tags").student_inputs(views).items():
        seen[name] = "".join(np.where(valid[0, real], np.where(differs(states[:, real]), "x", "."), "-"))
    assert seen == {"forward": "..xxx", "backward": "xxx..", "future": "-..xx", "past": "xx..-", "full": "xxxxx"}


def test_parsing_views_pair_the_directions():
    model = build()
    inputs = model.head("trees").student_inputs(views_of(model, "a cat sat", "a ran sat"))
    sides = {"forward": [False, True, True], "backward": [True, True, False], "full": [True] * 3}
    assert len(inputs) == 5
    for name, both in inputs.items():
        assert [differs(states).tolist() for states in both] == [sides[side] for side in (name.split("_") * 2)[:2]]


def test_prefix_and_suffix_views_hide_the_rest_of_the_sentence():
    model = build()
    views = views_of(model, *["a cat sat on it a cat sat"] * 50, "a")
    inputs = model.head("classes").student_inputs(views)
    for name, direction, step in (("prefix", 0, 1), ("suffix", 1, -1)):
        states, mask = inputs[name]
        assert torch.equal(states, views.directions[direction])
        assert {tuple(row[::step]) for row in mask[:-1].tolist()} == {(1,) * n + (0,) * (8 - n) for n in range(2, 7)}
        assert mask[-1].sum() == 1


def test_the_future_decoder_has_not_read_the_last_token():
    model, targets = build(attention_dropout=0.0), torch.tensor([[2, 3, 4, 5, 1], [2, 3, 5, 5, 1]])
    outputs = model.head("words").student_outputs(views_of(model, "a cat", "a cat"), targets)
    # Token 2 differs. The first student predicts tokens 0 to 4, and the second 1 to 4.
    assert differs(outputs["dropped"][0]).tolist() == [False, False, False, True, True]
    assert differs(outputs["future"][0]).tolist() == [False, False, False, True]
    assert torch.equal(outputs["future"][1], targets[:, 1:])


def with_gradients(model):
    names = {name for name, parameter in model.named_parameters() if parameter.grad is not None}
    return {".".join(name.split(".")[1:3]) if name.startswith("heads") else "encoder" for name in names}


@pytest.mark.parametrize("task", TASKS)
def test_each_loss_moves_only_its_own_heads(task):
    model, decoder = build().train(), {f"words_task.{part}" for part in ("embeddings", "start", "layers")}
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(**encode("a cat sat"), labels=torch.tensor(LABELS[task]), task=task).loss.backward()
    assert with_gradients(model) == {"encoder", f"{task}_task.primary", *(decoder if task == "words" else ())}
    optimizer.step()
    optimizer.zero_grad()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    model.cross_view_loss(**encode("it ran on a cat", "a", "")).backward()
    assert with_gradients(model) == {"encoder", *decoder, *(f"{name}_task.students" for name in TASKS)}
    optimizer.step()
    moved = {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
    assert "model.layers.0.left_to_right.weight_hh_l0" in moved
    assert not any("primary" in name for name in moved)


def test_teachers_repeat_and_have_no_gradient_in_training(monkeypatch):
    model, taught = build(unlabelled_dropout=0.5, word_dropout=0.5).train(), []
    for head in model.heads.values():
        monkeypatch.setattr(head, "student_loss", lambda views, targets: taught.append(targets) or views.first.sum())
    losses = [model.cross_view_loss(**encode("a cat sat", "it ran")) for _ in range(2)]
    torch.testing.assert_close(taught[:4], taught[4:], rtol=0, atol=0)
    assert losses[0] != losses[1]
    assert not any(part.requires_grad for targets in taught for part in targets)


def test_the_tagging_losses_equal_a_plain_loop():
    model, texts = build(CrossViewForTokenClassification), ["a cat sat on", "it", "a ran"]
    head, terms = model.head(), {name: [] for name in ("forward", "backward", "future", "past", "full")}
    for views in (views_of(model, text) for text in texts):
        (f,), (b,), full = *views.directions, views.full[0]
        for t in range(len(f)):
            teacher = head.primary(full[t]).softmax(0)
            inputs = {"forward": f[t], "backward": b[t], "full": full[t]}
            inputs |= ({"future": f[t - 1]} if t else {}) | ({"past": b[t + 1]} if t + 1 < len(f) else {})
            for name, state in inputs.items():
                first, activation, second = head.students[f"{name}_view"]
                terms[name].append(teacher @ (teacher.log() - second(activation(first(state))).log_softmax(0)))
    expected = sum(torch.stack(values).mean() for values in terms.values())
    torch.testing.assert_close(model.cross_view_loss(**encode(*texts)), expected)

    # Inside, B I O B is B, E, O, S: the classes 3, 1, 2, 0.
    output = model(**encode(texts[0]), labels=torch.tensor([[0, 1, 2, 0]]))
    inner = head.primary(views_of(model, texts[0]).full[0])
    torch.testing.assert_close(output.loss, F.cross_entropy(inner, torch.tensor([3, 1, 2, 0]), label_smoothing=0.1))
    shares = inner.softmax(1)
    torch.testing.assert_close(output.logits[0].softmax(1), shares[:, :3] + F.pad(shares[:, 3:], (0, 1)))


def test_parser_probabilities_follow_the_formula_and_skip_what_cannot_be():
    model = build(CrossViewForDependencyParsing)
    views, scorer = views_of(model, "a cat", "it ran on it"), model.head().primary
    shares = scorer.log_probabilities(*model.head().teach(views), views.mask).exp()[0, 1].view(5, 3)
    z = views.full[0]
    dependent = scorer.narrow(scorer.dependent(z[1]).relu()) / scorer.scale
    arcs = [
        dependent @ (scorer.by_relation[r] + scorer.shared) @ scorer.head(z[u]).relu() / scorer.scale
        for u in (0, 1)
        for r in (1, 2)
    ]
    expected = torch.zeros(5, 3)
    expected[[0, 1, 1, 2, 2], [0, 1, 2, 1, 2]] = torch.stack([dependent @ scorer.root, *arcs]).softmax(0)
    torch.testing.assert_close(shares, expected)


def test_scoring_a_batch_in_parts_changes_nothing_and_bounds_what_is_kept(monkeypatch):
    model, texts = build(CrossViewForDependencyParsing), ["a cat " * 20, "", "it ran", "sat " * 40]

    def run(side):
        batch, kept = encode(*texts, padding_side=side), []
        model.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape) or tensor, lambda t: t):
            output = model(**batch, labels=batch["attention_mask"] * 4, raw_batch=batch)
        output.loss.backward()
        trees = output.heads[batch["attention_mask"].bool()]
        return (output.loss, trees, [value.grad for value in model.parameters()]), any(
            41 * 3 in shape for shape in kept
        )

    whole, keeps_scores = run("right")
    monkeypatch.setattr(parser_cross_view, "_SCORES_AT_ONCE", 100)
    parts, parts_keep_scores = run("left")
    torch.testing.assert_close(parts, whole, atol=1e-4, rtol=1e-3)
    assert (keeps_scores, parts_keep_scores) == (True, False)


def is_tree(heads):
    reached = {0}
    for _ in heads:
        reached |= {word for word, head in enumerate(heads, 1) if head in reached}
    return len(reached) == len(heads) + 1 and list(heads).count(0) == 1


@given(st.integers(1, 5), st.integers(0, 10**6), st.sampled_from([0, 3]), st.booleans())
def test_best_tree_equals_exhaustive_search(words, seed, root_bonus, has_ties):
    arcs = np.random.default_rng(seed).normal(size=(words, words + 1)).round(0 if has_ties else 9)
    arcs[:, 0] += root_bonus
    trees = filter(is_tree, itertools.product(range(words + 1), repeat=words))
    found = best_tree(arcs)
    assert is_tree(found.tolist())
    assert arcs[range(words), found].sum() == pytest.approx(max(arcs[range(words), tree].sum() for tree in trees))


def test_an_untrained_parser_gives_a_tree_for_300_words():
    output = build(CrossViewForDependencyParsing)(**encode("a cat sat " * 100))
    assert is_tree(output.heads[0].tolist())
    assert torch.equal(output.heads == 0, output.relations == 0)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_teachers_search_agrees_with_generate_whatever_the_batch(beams, saved):
    folder, texts = saved("cvt", "translation"), ["The film was great", "The meal", "The song was poor and dull"]
    model = CrossViewForConditionalGeneration.from_pretrained(folder, beams=beams)
    tokenizer = CrossViewTokenizer.from_pretrained(folder)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    found = [model.translate(**batch), model.generate(**batch, num_beams=beams)]
    alone = [
        model.generate(**tokenizer(text, return_tensors="pt"), num_beams=beams, use_cache=False)[0] for text in texts
    ]
    ours, theirs, uncached = (tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in (*found, alone))
    assert ours == theirs == uncached
    assert ours[0] == "Es war das FILM!"


@pytest.mark.parametrize("cls", [CrossViewForConditionalGeneration, CrossViewForDependencyParsing])
def test_a_labelled_training_step_decodes_nothing(cls):
    model = build(cls).train()
    labels = torch.tensor(LABELS[model.task_names[0]])
    assert list(model(**encode("a cat sat"), labels=labels)) == ["loss"]


def test_the_classification_loss_is_the_sum_of_each_views_mean_divergence(monkeypatch):
    model = build()
    head, views = model.head("classes"), views_of(model, "a cat sat on", "it")
    inputs, targets, expected = head.student_inputs(views), head.teach(views), 0
    monkeypatch.setattr(head, "student_inputs", lambda views: inputs)
    for (name, (states, words)), row in itertools.product(inputs.items(), range(2)):
        (first, activation, second), seen = head.students[f"{name}_view"], states[row, words[row]]
        logits = second(activation(first(torch.cat([seen.amax(0), seen.mean(0)]))))
        expected += F.kl_div(logits.log_softmax(0), targets[row], reduction="sum") / 2
    torch.testing.assert_close(head.student_loss(views, targets), expected)


def test_inference_runs_the_encoder_once_and_no_student():
    model, ran = build(), []
    for name, module in model.named_modules():
        module.register_forward_hook(lambda *args, name=name: ran.append(name))
    assert list(model(**encode("a cat", "")).predictions) == list(TASKS)
    assert (ran.count("model.layers.0"), [name for name in ran if "students" in name]) == (1, [])
