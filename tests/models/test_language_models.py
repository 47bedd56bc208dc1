"""What the recurrent language models share: the softmax, the stream, carried state and generation."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils.data import DataLoader
from toy import randomize, reviews
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments, pipeline

import hf_pretrain
from hf_pretrain import Corpus
from hf_pretrain.callbacks.carried_state import CarryStateCallback
from hf_pretrain.data.streams import TextSegments, TextStream
from hf_pretrain.layers.recurrent import Lstm
from hf_pretrain.layers.softmax import WordSoftmax
from hf_pretrain.models.registry import METHODS
from hf_pretrain.training.language_modeling import StreamPretraining

causal = pytest.mark.parametrize(
    "name", [name for name, method in METHODS.items() if method.pretraining is StreamPretraining]
)
lines = st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=12), min_size=1, max_size=6)


def corpus_of(texts):
    return Corpus([np.array([token for text in texts for token in [*text, -1]])], list("0123456789"))


def test_sampled_softmax_learns_the_full_distribution():
    torch.manual_seed(0)
    truth = torch.tensor([0.4, 0.2, 0.1, 0.1, 0.05, 0.05, 0.04, 0.03, 0.02, 0.01])
    softmax = WordSoftmax(1, 10, samples=4)
    # Candidates are drawn in quite other proportions than the targets.
    softmax.counts += torch.arange(10) * 10 + 10
    optimizer = torch.optim.Adam(softmax.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 1500)
    for _ in range(1500):
        optimizer.zero_grad()
        softmax.sampled_loss(torch.zeros(64, 1), torch.multinomial(truth, 64, replacement=True)).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(softmax.bias.softmax(0), truth, atol=0.005, rtol=0.15)


def test_sampled_loss_is_exact_when_every_word_is_drawn():
    softmax, states, targets = (
        randomize(WordSoftmax(3, 6, samples=10**4)),
        torch.randn(5, 3),
        torch.tensor([0, 5, 2, 2, 1]),
    )
    torch.testing.assert_close(
        softmax.sampled_loss(states, targets), F.cross_entropy(softmax(states), targets, reduction="sum")
    )


def test_cell_clipping_loop_equals_the_fused_lstm_until_it_clips():
    lstm, inputs, lengths = randomize(Lstm(3, 4), 1.5), torch.randn(3, 9, 3), torch.tensor([9, 4, 0])
    outputs, state = lstm.read(inputs, lengths=lengths)
    lstm.cell_clip = 100.0
    looped, looped_state = lstm.read(inputs, lengths=lengths)
    torch.testing.assert_close((looped[0], looped[1, :4], looped_state), (outputs[0], outputs[1, :4], state))
    lstm.cell_clip = 0.25
    assert state[1].abs().max() > lstm.read(inputs)[1][1].abs().max() == 0.25


@given(lines, st.integers(1, 4), st.integers(1, 5), st.booleans())
def test_stream_scores_every_token_once_in_contiguous_rows(texts, rows, length, backward):
    batches = list(DataLoader(TextStream(corpus_of(texts), rows, length, 0, backward), rows))
    pairs = []
    for row in range(rows):
        for batch in batches:
            real = batch["attention_mask"][row].bool()
            window = list(
                zip(batch["input_ids"][row, real].tolist(), batch["targets"][row, real].tolist(), strict=True)
            )
            pairs += window[::-1] if backward else window
    stream = [0, *(token for text in texts for token in [*text, 0])][:: -1 if backward else 1]
    assert pairs == list(pairwise(stream))


@given(lines, st.integers(1, 5))
def test_segments_lose_nothing_and_stay_within_a_text(texts, length):
    pieces = [piece["input_ids"] for piece in TextSegments(corpus_of(texts), length)]
    assert all(0 < len(piece) <= length for piece in pieces)
    for text in texts:
        assert [token for _ in range(math.ceil(len(text) / length)) for token in pieces.pop(0)] == text
    assert pieces == []


@causal
def test_training_carries_state_between_batches(name, saved, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(saved(name))
    given_states, returned = [], []

    def record(module, args, output):
        given_states.append(args[2])
        returned.append(output.cache)

    model.model.register_forward_hook(record)
    stream = TextStream(corpus_of([[3, 4, 5, 6, 7] * 4 + [3, 4, 5]]), 2, 4, 2)
    arguments = TrainingArguments(
        tmp_path, per_device_train_batch_size=2, num_train_epochs=2, train_sampling_strategy="sequential"
    )
    Trainer(model, arguments, train_dataset=stream, callbacks=[CarryStateCallback()]).train()
    assert [state is None for state in given_states] == [True, False, False] * 2
    torch.testing.assert_close(given_states[2].states, returned[1].states)
    assert not given_states[2].states[0][0].requires_grad


@causal
def test_perplexity_equals_one_unbroken_pass(name, saved):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(saved(name)), AutoTokenizer.from_pretrained(saved(name))
    texts = [row["text"] for row in reviews(20, seed=3)]
    separator = tokenizer.bos_token_id or tokenizer.eos_token_id
    ids = torch.tensor(
        [
            separator,
            *(token for row in tokenizer(texts, add_special_tokens=False)["input_ids"] for token in [*row, separator]),
        ]
    )
    expected = F.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:])
    assert hf_pretrain.evaluate(saved(name), texts)["perplexity"] == pytest.approx(expected.exp().item(), rel=1e-4)
    torch.testing.assert_close(model(ids[None], labels=ids[None]).loss, expected)
    assert expected.exp() < len(tokenizer) / 4


@causal
@pytest.mark.parametrize("beams", [1, 3])
def test_generation_ignores_the_cache_and_left_padding(name, beams, saved):
    model, tokenizer = (
        randomize(AutoModelForCausalLM.from_pretrained(saved(name)), 1.0),
        AutoTokenizer.from_pretrained(saved(name)),
    )
    prompts, options = ["the film was great and", "we"], {"max_new_tokens": 8, "min_new_tokens": 8, "num_beams": beams}
    together = model.generate(**tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt"), **options)
    for prompt, row in zip(prompts, together, strict=True):
        alone = model.generate(**tokenizer(prompt, return_tensors="pt"), use_cache=False, **options)
        assert row[-8:].tolist() == alone[0, -8:].tolist()


@causal
def test_text_generation_pipeline(name, saved):
    generate = pipeline("text-generation", saved(name))
    assert generate("The film", max_new_tokens=1, do_sample=False)[0]["generated_text"] == "The film was"
    torch.manual_seed(0)
    samples = generate("The film was", max_new_tokens=5, do_sample=True, temperature=1.0, num_return_sequences=6)
    assert len({sample["generated_text"] for sample in samples}) > 1


@pytest.mark.parametrize("name", ["lm-lstm", "sa-lstm", "ulmfit", "gpt"])
def test_pretraining_by_the_command_samples_the_softmax(name, tmp_path):
    class Watching(TrainerCallback):
        def on_train_begin(self, *args, model, **kwargs):
            model.register_forward_hook(lambda _, inputs, output: logits.append(output.logits))

    logits, settings = [], {"softmax_samples": 4, "max_steps": 1}
    hf_pretrain.pretrain(name, reviews(40), tmp_path, size="tiny", set=settings, callbacks=[Watching()])
    assert logits == [None]
