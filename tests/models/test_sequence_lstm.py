import pytest
import torch
from torch.nn import functional as F
from toy import randomize

from hf_pretrain import SequenceLstmConfig, SequenceLstmForPreTraining, SequenceLstmForSequenceClassification
from hf_pretrain.models.sequence_lstm.modeling_sequence_lstm import label_gains

EOS = 2
IDS = torch.tensor([[5, 6, 7, 8], [9, 4, 0, 0], [0, 0, 0, 3]])
MASK = IDS != 0
LABELS = torch.tensor([0, 1, 1])


def build(cls, **settings):
    quiet = {"embedding_dropout": 0.0, "classifier_hidden_dropout": 0.0, "softmax_samples": 0}
    return randomize(cls(SequenceLstmConfig(vocab_size=11, embedding_size=5, hidden_size=7, **quiet | settings)))


def test_autoencoder_scores_n_plus_one_positions_after_each_rows_own_end():
    model, losses = build(SequenceLstmForPreTraining), []
    output = model(IDS, MASK)
    for ids, mask, logits in zip(IDS, MASK, output.logits, strict=True):
        words = ids[mask].tolist()
        states = model.model.layers[0](model.model.embeddings(torch.tensor([[*words, EOS, *words]])))[0][0]
        expected = model.lm_head(states[len(words) :])
        torch.testing.assert_close(logits[: len(words) + 1], expected)
        losses += F.cross_entropy(expected, torch.tensor([*words, EOS]), reduction="none")
    assert len(losses) == 5 + 3 + 2
    torch.testing.assert_close(output.loss, torch.stack(losses).mean())


def test_first_decoder_logits_depend_on_the_first_word():
    logits = build(SequenceLstmForPreTraining)(torch.tensor([[5, 6], [7, 6]])).logits
    assert not torch.allclose(logits[0, 0], logits[1, 0], atol=1e-3)


def test_one_lstm_encodes_and_decodes_and_all_of_it_reaches_the_classifier(tmp_path):
    autoencoder = build(SequenceLstmForPreTraining)
    autoencoder.save_pretrained(tmp_path)
    classifier = SequenceLstmForSequenceClassification.from_pretrained(tmp_path).state_dict()
    assert sum(isinstance(module, torch.nn.LSTM) for module in autoencoder.modules()) == 1
    for name, value in autoencoder.state_dict().items():
        assert name.startswith("lm_head") or torch.equal(classifier[name], value)


def test_label_gain_weighs_a_prediction_at_every_step():
    assert label_gains(torch.tensor([[0, 1, 1, 1], [1, 0, 0, 0]]).bool()).tolist() == [[0, 0, 0.5, 1], [1, 0, 0, 0]]
    model, expected = build(SequenceLstmForSequenceClassification, label_gain=True), 0
    for ids, mask, label in zip(IDS, MASK, LABELS, strict=True):
        words = ids[mask]
        gains = torch.linspace(0, 1, len(words)) if len(words) > 1 else torch.ones(1)
        losses = torch.stack([model(words[None, : step + 1], labels=label[None]).loss for step in range(len(words))])
        expected += gains @ losses / gains.sum() / len(IDS)
    torch.testing.assert_close(model.train()(IDS, MASK, LABELS).loss, expected)


def test_joint_training_adds_the_pretrained_autoencoders_loss(tmp_path):
    autoencoder = build(SequenceLstmForPreTraining)
    autoencoder.save_pretrained(tmp_path)
    model = SequenceLstmForSequenceClassification.from_pretrained(tmp_path, autoencoder_weight=0.5)
    expected = model(IDS, MASK, LABELS).loss + 0.5 * autoencoder(IDS, MASK).loss
    torch.testing.assert_close(model.train()(IDS, MASK, LABELS).loss, expected)


def test_truncation_cuts_gradients_but_not_state():
    model = build(SequenceLstmForSequenceClassification, bptt=2)
    whole = model(IDS, MASK).logits
    truncated = model.train()(IDS, MASK).logits
    torch.testing.assert_close(truncated, whole)
    truncated.sum().backward()
    assert model.model.embeddings.weight.grad.any(1).nonzero().flatten().tolist() == [3, 4, 7, 8, 9]


def test_word_dropout_removes_whole_occurrences():
    torch.manual_seed(0)
    model = build(SequenceLstmForPreTraining, word_dropout=0.25).model.train()
    noisy = model.add_noise(torch.ones(1, 4000, 5), torch.full((1, 4000), 3), 0)[0]
    assert noisy.unique(dim=0).flatten().tolist() == pytest.approx([0] * 5 + [4 / 3] * 5)
    assert noisy.mean().item() == pytest.approx(1, abs=0.03)
