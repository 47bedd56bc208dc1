"""The restricted views, and the teachers that `CrossViewCallback` fits."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import BertTokenizer, TokenizersBackend

from hf_pretrain.callbacks.unlabelled_batches import share_of_rows
from hf_pretrain.callbacks.views.passages import NO_WORD, Passage, PassageMaker
from hf_pretrain.callbacks.views.restricted import view_of_text, view_of_words
from hf_pretrain.callbacks.views.stock_term import _with_second_opinion
from hf_pretrain.callbacks.views.tag_teacher import TagTeacher
from hf_pretrain.callbacks.views.text_teacher import teach_texts

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *"abcdefghijkl", "##x", "##y"]
TOKENIZER = BertTokenizer({piece: index for index, piece in enumerate(PIECES)})
MAKER = PassageMaker(TOKENIZER, positions=None)


def random_words(rng):
    return [letter + "xy"[: rng.integers(3)] for letter in "abcdefghijkl"[: rng.integers(1, 13)]]


def texts_of(passage):
    """Decode a passage without the help of its `words`."""
    text = TOKENIZER.decode(passage.inputs["input_ids"])
    assert text.startswith("[CLS]") and text.endswith("[SEP]")
    return [part.split() for part in text.removeprefix("[CLS]").split("[SEP]")[:-1]]


@pytest.mark.parametrize("seed", range(40))
def test_a_view_has_some_whole_words_of_each_text_in_their_order(seed):
    rng = np.random.default_rng(seed)
    pair = [random_words(rng), random_words(rng)]
    passage = MAKER.of_row({"text": " ".join(pair[0]), "text_pair": " ".join(pair[1])}, None)
    view = view_of_text(passage, rng)
    for words, seen in zip(pair, texts_of(view), strict=True):
        assert seen == [word for word in words if word in seen]
        assert 1 <= len(seen) <= max(round(0.95 * len(words)), 1)
    first_separator = view.inputs["input_ids"].index(TOKENIZER.sep_token_id)
    assert view.inputs["token_type_ids"] == [int(position > first_separator) for position in range(len(view))]


def test_a_taggers_views_are_prefixes_suffixes_and_masked_words_that_know_their_places():
    rng = np.random.default_rng(0)
    words = ["ax", "b", "cxy", "d", "e", "fx"]
    passage = MAKER.of_row(words, None)
    kinds = set()
    for _ in range(60):
        view = view_of_words(passage, rng, TOKENIZER.mask_token_id)
        places = [view.words[start] for start in view.word_starts()]
        firsts = [PIECES[view.inputs["input_ids"][start]] for start in view.word_starts()]
        assert all(first in ("[MASK]", words[place][0]) for first, place in zip(firsts, places, strict=True))
        assert places == list(range(places[0], places[-1] + 1))
        assert places[0] == 0 or firsts[0] == "[MASK]"
        assert places[-1] == 5 or firsts[-1] == "[MASK]"
        kinds.add((places[0] == 0, places[-1] == 5, "[MASK]" in firsts))
    assert kinds == {(True, False, True), (False, True, True), (True, True, True), (True, True, False)}


def byte_level_tokenizer():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel()
    backend.decoder = decoders.ByteLevel()
    backend.train_from_iterator(["ax b cxy. d"], trainers.BpeTrainer(vocab_size=12, show_progress=False))
    return TokenizersBackend(tokenizer_object=backend)


@pytest.mark.parametrize("tokenizer", [TOKENIZER, byte_level_tokenizer()])
def test_a_tokenized_row_has_the_words_of_its_text(tokenizer):
    maker = PassageMaker(tokenizer, positions=None)
    passage = maker.of_row("ax b cxy. d", None)
    assert len(passage.word_starts()) == 5 < len(passage)
    assert maker.of_row(dict(tokenizer("ax b cxy. d")), None) == passage


def test_a_text_without_spaces_can_still_be_cut():
    assert MAKER.of_row("axyxyxyxy", most_tokens_in_word=4).words == [NO_WORD, 0, 0, 0, 0, 1, 1, 1, 1, 2, NO_WORD]


def test_a_long_text_gives_any_of_its_windows_and_fits_the_model():
    rng = np.random.default_rng(0)
    passage = MAKER.of_row("a b c d e", None)
    assert {"".join(texts_of(MAKER.window(passage, 3, rng))[0]) for _ in range(30)} == {"abc", "bcd", "cde"}
    assert texts_of(PassageMaker(TOKENIZER, positions=6).window(passage, 100, rng)) == [["a", "b"]]


@pytest.mark.parametrize("streams", [False, True])
def test_processes_share_out_the_rows_and_none_goes_empty(streams):
    def share(rows, most, rank):
        process = type("Process", (), {"seed": 0, "process_index": rank, "world_size": 2})
        return share_of_rows(iter(rows) if streams else rows, most, process)

    assert sorted(share(range(9), 100, 0) + share(range(9), 100, 1)) == list(range(9))
    assert len(set(share(range(9), 2, 0) + share(range(9), 2, 1))) == 4
    assert share(["only"], 5, 1) == ["only"]


@pytest.mark.parametrize("part", range(3))
def test_a_classifiers_teacher_finds_the_summary_that_has_the_signal(part):
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(340) % 2
    states = torch.randn(340, 3, 12, generator=generator)
    states[:, part, :4] += 3 * classes[:, None]
    states[:, :, -1] *= 500  # As in GPT-2.
    lessons = teach_texts(list(states[:40]), np.eye(2, dtype=np.float32)[classes[:40]], False, [], list(states[40:]))
    assert (torch.cat(lessons.logits).argmax(1) == classes[40:]).float().mean() > 0.9
    assert lessons.weight == 1


def lessons_on_clusters(raw_clusters):
    """Teach from ten labels in each of three clusters. A fourth cluster has no label."""
    generator = torch.Generator().manual_seed(0)
    clusters = torch.tensor([0, 1, 2] * 10 + raw_clusters)
    states = torch.randn(len(clusters), 3, 16, generator=generator) + 8 * torch.eye(16)[clusters][:, None]
    return teach_texts(list(states[:30]), np.eye(3, dtype=np.float32)[clusters[:30]], False, [], list(states[30:]))


def test_raw_text_that_is_skewed_or_off_the_topic_is_thinned_out_and_weighs_less():
    matching = lessons_on_clusters([0, 1, 2] * 50)
    assert matching.suitability == 1
    assert 75 <= len(matching.chosen) <= 90

    clusters = [0] * 144 + [1, 2] * 3
    skewed = lessons_on_clusters(clusters)
    assert sum(clusters[row] == 0 for row in skewed.chosen) <= 0.6 * 51 + 1
    assert skewed.suitability < 0.2

    clusters = [0, 1, 2] * 20 + [3] * 60
    mixed = lessons_on_clusters(clusters)
    assert {clusters[row] for row in mixed.chosen} == {0, 1, 2}
    assert 0.1 < mixed.suitability < 0.5


@pytest.mark.parametrize("seed", range(10))
def test_a_models_own_logits_can_neither_drown_the_teacher_nor_favour_a_class(seed):
    generator = torch.Generator().manual_seed(seed)
    taught, own = torch.randn(2, 8, 4, generator=generator)
    targets = _with_second_opinion(taught, 100 * own + torch.tensor([300, 0, 0, 0]))
    centred = taught - taught.mean(1, keepdim=True)
    torch.testing.assert_close(targets.mean(0), 1.7 * centred.mean(0))
    assert 0.01 < (targets - centred).norm() < centred.norm()


@pytest.mark.parametrize("opening", ["B-X", "I-X"])
def test_a_taggers_teacher_keeps_to_the_scheme_of_the_labels(opening):
    names = ["O", "B-X", "I-X"]
    passage = Passage({"input_ids": [7, 8, 9, 7]}, [0, 1, 2, 3])
    labels = torch.tensor([0, names.index(opening), 2, 0])
    teacher = TagTeacher(names, [passage] * 8, [torch.zeros(4, 2)] * 8, [labels] * 8)
    assert teacher.logits(passage, torch.zeros(4, 2)).argmax(1).equal(labels)
    assert teacher.weight == 1
