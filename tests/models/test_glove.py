import copy
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import randomize, reviews
from transformers import TrainingArguments

import hf_pretrain
from hf_pretrain import Corpus, GloveConfig, GloveForPreTraining, GloveTokenizer, GloveTrainer, InputError
from hf_pretrain.models.glove import counting_glove
from hf_pretrain.models.glove.counting_glove import Cooccurrences

TOKENIZER = GloveTokenizer.from_words(["a", "b", "c", *(f"w{n}" for n in range(300))])
WORDS = st.sampled_from(["a", "b", "c", "unknown", "w120", "w127", "w128", "w299"])


def by_definition(texts, window):
    """Return the count of each pair of ids, by the paper's definition."""
    counts = Counter()
    for text in texts:
        ids = [token for token in TOKENIZER(text)["input_ids"] if token != TOKENIZER.unk_token_id]
        for i, j in np.ndindex(len(ids), len(ids)):
            distance = abs(i - j)
            if 0 < distance <= window:
                counts[ids[i], ids[j]] += 1 / distance
    return dict(counts)


def new_model(size=5, **settings):
    return GloveForPreTraining(GloveConfig(vocab_size=len(TOKENIZER), hidden_size=size, **settings))


def test_a_neighbour_counts_one_over_its_distance():
    pairs, counts = new_model().cooccurrences(torch.tensor([[2, 3, 4]]), torch.ones(1, 3, dtype=torch.bool))
    found = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    assert found == {(2, 3): 1, (3, 2): 1, (3, 4): 1, (4, 3): 1, (2, 4): 0.5, (4, 2): 0.5}


@given(
    st.lists(st.lists(WORDS, max_size=14).map(" ".join), min_size=1, max_size=6),
    st.integers(1, 5),
    st.sampled_from([1, 3, 999]),
)
def test_counts_on_disk_and_in_a_batch_are_the_definitions(texts, window, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting_glove, "PIECE", piece)
        stored = Cooccurrences(Corpus.from_texts(texts, TOKENIZER), len(TOKENIZER), window, [0, 1], 2, 0)
    cells = stored.read([(0, len(stored))]).tolist()
    expected = by_definition(texts, window)
    assert len(cells) == len([(word, context) for word, context in expected if word >= context])
    assert {pair: count for i, j, count in cells for pair in ((i, j), (j, i))} == pytest.approx(expected)
    batch = TOKENIZER(texts, padding=True, return_tensors="pt")
    pairs, counts = new_model(window=window).cooccurrences(batch["input_ids"].long(), batch["attention_mask"].bool())
    assert dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True)) == pytest.approx(expected)


def test_the_loss_by_hand_to_which_a_zero_cell_adds_nothing():
    model = new_model(1, x_max=16)
    with torch.no_grad():
        model.output.weight[2] = 0.5
        model.output.weight[3] = 3.0
        model.model.embeddings.weight[2] = 2.5
        model.output.biases[2, 0] = 0.25
        model.output.biases[3, 1] = -1.0
    loss = model(pairs=torch.tensor([[2, 3], [2, 3], [4, 2]]), counts=torch.tensor([1.0, 32.0, 0.0])).loss
    assert loss.item() == pytest.approx((5.25**2 / 8 + (5.25 - np.log(32)) ** 2) / 2 / 2)


@pytest.mark.parametrize(("size", "bias_learning_rate"), [(5, 1.0), (12, None)])
def test_the_kernel_takes_adagrads_steps_on_autograds_gradients(size, bias_learning_rate, tmp_path):
    model = randomize(new_model(size, window=2, x_max=2))
    reference = copy.deepcopy(model)
    corpus = Corpus.from_texts(["a b c a a w200 b", "b a"], TOKENIZER)
    options = {"learning_rate": 0.1, "lr_scheduler_type": "constant", "num_train_epochs": 2, "use_cpu": True}
    arguments = TrainingArguments(
        tmp_path, per_device_train_batch_size=3, train_sampling_strategy="sequential", **options
    )
    trainer = GloveTrainer(model, arguments, corpus, threads=1, bias_learning_rate=bias_learning_rate)
    trainer.train()

    embeddings, contexts, biases = reference.parameters()
    sums = [torch.ones_like(weight) for weight in (embeddings, contexts, biases)]
    one_epoch = trainer._cells.read(trainer.train_dataset).tolist()
    for word, context, count in one_epoch * 2:
        for pair in dict.fromkeys([(word, context), (context, word)]):
            loss = reference(pairs=torch.tensor([pair]), counts=torch.tensor([count])).loss
            of_sum, of_contexts, of_biases = torch.autograd.grad(loss, (embeddings, contexts, biases))
            # With w held still, a change in u is also one in w + u.
            scaled = [0.1 * of_sum, 0.1 * (of_contexts + of_sum), (bias_learning_rate or 0.1) * of_biases]
            steps = [gradient / total.sqrt() for gradient, total in zip(scaled, sums, strict=True)]
            sums = [total + gradient**2 for gradient, total in zip(scaled, sums, strict=True)]
            word_step, context_step, bias_step = steps
            embeddings.data -= word_step + context_step
            contexts.data -= context_step
            biases.data -= bias_step
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-4)


def test_gensim_reads_the_export(saved, tmp_path):
    from gensim.models import KeyedVectors

    path = hf_pretrain.export(saved("glove"), "word2vec-text", tmp_path / "vectors.txt")
    read = KeyedVectors.load_word2vec_format(path)
    np.testing.assert_array_equal(read["great"], hf_pretrain.WordVectors.from_pretrained(saved("glove"))["great"])


def test_text_in_which_nothing_co_occurs_is_refused(tmp_path):
    with pytest.raises(InputError, match="nothing co-occurs"):
        hf_pretrain.pretrain("glove", ["good", "bad"] * 9, tmp_path, size="tiny")


def test_a_folder_or_a_recipe_step_called_glove_keeps_its_meaning(saved, file, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    hf_pretrain.convert(file("vectors.txt", "great 1 2\nawful 3 4\n"), "glove")
    assert '"word2vec"' in (hf_pretrain.train("glove", reviews(20), "model") / "config.json").read_text()
    assert "Starting from the folder glove" in caplog.text
    steps = (
        "steps:\n  glove: {command: convert, paths: vectors.txt}\n  tuned: {command: train, model: glove, train: rows}"
    )
    hf_pretrain.run(
        file("recipe.yaml", "data: {rows: a/b}\n" + steps),
        "out",
        data={"rows": file("rows.csv", "text,label\ngreat,a\nawful,b")},
    )
    assert '"hidden_size": 2' in (tmp_path / "out" / "tuned" / "config.json").read_text()
