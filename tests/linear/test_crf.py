"""The CRF against exhaustive search, its fast fit against autograd, and the windows of a long input."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from hf_pretrain.base.word_features import word_features
from hf_pretrain.data.passages import passages
from hf_pretrain.data.tag_schemes import in_scheme, spans
from hf_pretrain.layers.crf import Crf
from hf_pretrain.layers.feature_table import feature_keys
from hf_pretrain.layers.tag_output import Words
from hf_pretrain.layers.windows import in_windows, windows
from hf_pretrain.linear import crf as linear_crf
from hf_pretrain.linear.crf_settings import CrfSettings

BIO = ["B-X", "B-Y", "I-X", "I-Y", "O"]
TAG_SETS = [BIO, ["O", "B-X", "I-X", "B-ONE"], ["NOUN", "VERB", "O"]]


def path_scores(crf, names, emissions):
    """Return the score of every well-formed sequence of tags, with the states worked out from the tags themselves."""
    is_bio = "NOUN" not in names
    splits = [name for name in names if f"I-{name[2:]}" in names]
    scores = {}
    for tags in product(names, repeat=len(emissions)):
        if is_bio and in_scheme(tags, "BIO") != list(tags):
            continue
        states = []
        for tag, following in zip(tags, [*tags[1:], ""], strict=True):
            if following.startswith("I-"):
                states.append(len(names) + splits.index(tag))
            else:
                states.append(names.index(tag))
        steps = sum(crf.transitions[a, b] for a, b in zip([-1, *states], [*states, -1], strict=True))
        scores[tags] = steps + emissions[range(len(tags)), states].sum()
    return scores


@pytest.mark.parametrize("names", TAG_SETS, ids=" ".join)
@pytest.mark.parametrize("seed", range(4))
def test_loss_marginals_and_decoding_agree_with_exhaustive_search(names, seed):
    torch.manual_seed(seed)
    crf = Crf(names)
    lengths = [4, 1, 3]
    crf.transitions.data.normal_()
    emissions = (2 * torch.randn(3, 4, crf.size)).requires_grad_()
    mask = torch.arange(4) < torch.tensor(lengths)[:, None]
    logits = crf.decode(emissions, mask)
    marginals = crf.by_label(crf.marginals(emissions, mask)).exp()
    for row, length in enumerate(lengths):
        scores = path_scores(crf, names, emissions[row, :length])
        paths = list(scores)
        log_probabilities = torch.stack(list(scores.values())).log_softmax(0)
        assert tuple(names[label] for label in logits[row, :length].argmax(1)) == paths[log_probabilities.argmax()]
        ids = torch.tensor([[names.index(tag) for tag in path] for path in paths])
        expected = (log_probabilities.exp()[:, None, None] * F.one_hot(ids, len(names))).sum(0)
        torch.testing.assert_close(marginals[row, :length], expected, atol=1e-5, rtol=1e-4)

        gold = ids[int(torch.randint(len(paths), ()))]
        for labels in (gold, gold.index_fill(0, torch.tensor(0), -100)):
            wanted = -log_probabilities[((ids == labels) | (labels < 0)).all(1)].logsumexp(0)
            loss = crf.loss(emissions, F.pad(labels, (0, 4 - length), value=-100).expand(3, -1), mask)[row]
            torch.testing.assert_close(loss, wanted, atol=1e-4, rtol=1e-4)
            gradients = [
                torch.autograd.grad(value, (emissions, crf.transitions), retain_graph=True) for value in (loss, wanted)
            ]
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_the_miss_cost_is_added_for_each_missed_word_and_ill_formed_gold_begins_a_span():
    torch.manual_seed(0)
    crf = Crf(BIO)
    emissions = torch.randn(1, 3, 9)
    mask = torch.ones(1, 3, dtype=torch.bool)
    gold = ("O", "B-X", "I-X")
    scores = path_scores(crf, BIO, emissions[0])
    costly = torch.stack([score + 2.0 * tags[1:].count("O") for tags, score in scores.items()])
    for labels in ([4, 0, 2], [4, 2, 2]):
        loss = crf.loss(emissions, torch.tensor([labels]), mask, miss_cost=2.0)
        torch.testing.assert_close(loss[0], costly.logsumexp(0) - scores[gold])


def test_a_long_document_with_extreme_scores_stays_finite_and_well_formed():
    torch.manual_seed(0)
    crf = Crf(BIO)
    mask = torch.ones(1, 1500, dtype=torch.bool)
    emissions = (100 * torch.randn(1, 1500, 9)).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        logits = crf.decode(emissions.detach(), mask)
        crf.loss(emissions, torch.randint(5, (1, 1500)), mask).sum().backward()
    tags = [BIO[label] for label in logits[0].argmax(1)]
    assert in_scheme(tags, "BIO") == tags and logits.isfinite().all() and emissions.grad.isfinite().all()


@pytest.mark.parametrize("names", TAG_SETS, ids=" ".join)
def test_the_linear_fit_ends_where_the_gradient_of_the_crf_loss_balances_the_penalty(names):
    torch.manual_seed(0)
    sentences = [
        linear_crf.Sentence(
            torch.randint(4, (n, 2)) + torch.tensor([0, 10]), torch.randn(n, 3), torch.randint(len(names), (n,))
        )
        for n in [1, 2, 3, 4, 5, 6] * 3
    ]
    fitted = linear_crf.fit_crf(sentences, names, CrfSettings(l2=0.7, margin=0.0, miss_cost=1.5, iterations=300))
    crf = Crf(names)
    fitted = fitted._replace(key_weights=fitted.key_weights.requires_grad_())
    crf.transitions.data = fitted.transitions
    for sentence in sentences:
        labels = sentence.labels[None]
        crf.loss(fitted.emissions(sentence)[None], labels, labels >= 0, 1.5).sum().backward()
    root = linear_crf._sharing(names, crf)
    assert fitted.key_weights.abs().max() > 0.3
    torch.testing.assert_close(crf.transitions.grad, -0.7 * fitted.transitions, atol=0.03, rtol=0)
    torch.testing.assert_close(fitted.key_weights.grad @ root.T @ root, -0.7 * fitted.key_weights, atol=0.1, rtol=0)


def test_a_late_fit_ends_after_a_few_evaluations_with_what_it_has_learnt(monkeypatch):
    torch.manual_seed(0)
    labels = torch.randint(3, (40, 5))
    noise = torch.randint(10, 60, (40, 5))
    keys = torch.stack([labels, noise], 2)
    sentences = [linear_crf.Sentence(keys[row], torch.randn(5, 20), labels[row]) for row in range(40)]
    evaluations = []
    expectations = linear_crf.expectations
    monkeypatch.setattr(linear_crf, "expectations", lambda *given: evaluations.append(1) or expectations(*given))
    arguments = (sentences, ["NOUN", "VERB", "O"], CrfSettings())

    fitted = linear_crf.fit_crf(*arguments, is_late=lambda: True)
    n_late = len(evaluations)
    linear_crf.fit_crf(*arguments)

    assert n_late < 16 < len(evaluations) - n_late
    assert torch.equal(torch.stack([fitted.emissions(sentence).argmax(1) for sentence in sentences]), labels)


def test_the_hashes_that_saved_taggers_depend_on_stay_as_they_are():
    keys = feature_keys(torch.tensor([[word_features(word) for word in ("McCoy-19", "在", "Zürich")]]))
    assert (keys.shape, int(keys.sum())) == ((1, 3, 32), 1644623982853640)
    assert word_features("Zu\u0308rich") == word_features("Zürich")
    assert word_features("Paris")[1] == word_features("Øresund")[1] != word_features("paris")[1]


def test_a_word_is_the_mean_of_its_tokens_and_its_later_tokens_continue_its_span():
    roles = torch.tensor([[0, 1, -1, 1, 0], [1, 1, 1, -1, -1]])[..., None].expand(-1, -1, 11)
    words = Words(torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]).bool(), roles)
    assert words.mean(torch.arange(10.0).view(2, 5, 1))[..., 0].tolist() == [[1.5, 3.0], [8.0, 0.0]]
    logits = words.spread(F.one_hot(torch.tensor([[0, 4], [1, 4]])).float(), Crf(BIO).states.continuations)
    assert (logits[0, 1:4].argmax(1).tolist(), logits[1, 2:].argmax(1).tolist()) == ([0, 2, 4], [1, 3, 3])


@given(st.integers(3, 80), st.integers(3, 20), st.integers(0, 1), st.integers(0, 1))
def test_each_position_comes_from_a_window_that_gives_it_context_on_both_sides(length, size, before, after):
    cut = windows(length, size, (before, after))
    assert all(len(window) <= size and window[:before] == [0] * before for window in cut.positions)
    for position, (number, place) in enumerate(cut.sources):
        window = cut.positions[number]
        margin = max((size - before - after) // 4 - 1, 0)
        assert window[place] == position
        assert {*range(max(position - margin, 0), min(position + margin + 1, length))} <= {*window}


def test_windows_give_a_local_encoder_the_states_of_the_whole_input():
    def encode(ids, mask):
        assert ids.shape[1] <= 16
        return whole(ids * mask)

    def whole(ids):
        return F.pad(ids, (1, -1)) * 100 + ids + F.pad(ids, (-1, 1)) * 10000

    ids = torch.randint(1, 99, (3, 50))
    mask = torch.arange(50) >= torch.tensor([0, 20, 45])[:, None]
    assert torch.equal(in_windows(encode, ids, mask, 16, (1, 1))[mask], whole(ids * mask)[mask])


@given(
    st.lists(st.tuples(st.sampled_from([".", "a", "b", "c"]), st.sampled_from(BIO), st.integers(1, 40)), max_size=30)
)
def test_passages_keep_every_word_and_cut_no_span(runs):
    words = [word for word, _, count in runs for _ in range(count)]
    tags = in_scheme([tag for _, tag, count in runs for _ in range(count)], "BIO")
    parts = list(passages({"tokens": words, "tags": tags}))
    assert [word for part in parts for word in part["tokens"]] == words
    assert sum(len(spans(part["tags"])) for part in parts) == len(spans(tags))
    assert all(len(part["tags"]) <= 120 or any(b - a > 60 for _, a, b in spans(part["tags"])) for part in parts)
