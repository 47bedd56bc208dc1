import pytest
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from toy import assert_same_weights, reviews, tagged_sentences
from transformers import AutoModel, AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer

import hf_pretrain
from hf_pretrain import InputError, make_trainer
from hf_pretrain.hub.loading import load_model


def opened(folder, auto=AutoModelForSequenceClassification, **options):
    return auto.from_pretrained(folder, **options), AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(("task", "data"), [("classification", reviews), ("tagging", tagged_sentences)])
def test_it_reaches_the_weights_that_train_does(method, task, data, saved, tmp_path):
    options = {"size": "tiny", "seed": 3, "unlabeled": None if method.pretraining else reviews(20, 4)}
    trainer = make_trainer(*load_model(saved(method.name, task)), data(40, 5), out=tmp_path / "own", **options)
    trainer.train()
    out = hf_pretrain.train(saved(method.name, task), data(40, 5), tmp_path / "command", task=task, **options)
    if method.name == "elmo":  # Its features are cached from other batches, which changes the last bits.
        assert hf_pretrain.evaluate(out, data(9))["f1"] == 1 and trainer.state.global_step == 20
    else:
        assert_same_weights(trainer.model, load_model(out)[0])


def test_a_new_head_takes_the_datas_labels_and_the_trainer_can_be_changed(method, saved, tmp_path):
    if not method.pretraining:
        pytest.skip("the method has no pre-trained model")
    model, tokenizer = opened(saved(method.name))
    trainer = make_trainer(model, tokenizer, iter(reviews(200)), eval_dataset=reviews(20, 1), out=tmp_path, size="tiny")
    trainer.args.num_train_epochs = 10
    assert trainer.train().global_step == 70
    assert trainer.evaluate()["eval_loss"] < 3
    trainer.save_model(tmp_path / "m")
    assert hf_pretrain.evaluate(tmp_path / "m", reviews(20, 1))["accuracy"] > 0.9


def test_tokenized_rows_and_a_lora_adapter(tiny_bert, tmp_path):
    model, tokenizer = opened(tiny_bert)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value", "dense"]))
    rows = Dataset.from_list(reviews(200)).class_encode_column("label").map(lambda row: tokenizer(row["text"]))
    trainer = make_trainer(model, tokenizer, rows, eval_dataset=rows, out=tmp_path, set={"learning_rate": 2e-2})
    before = trainer.evaluate()["eval_loss"]
    assert trainer.train().global_step == 60
    assert trainer.evaluate()["eval_loss"] < 0.9 * before


@pytest.mark.parametrize(
    ("auto", "data", "options", "message"),
    [
        (AutoModel, reviews, {}, "no task head"),
        (AutoModelForTokenClassification, tagged_sentences, {}, "id2label={0: 'B-THING'"),
        (AutoModelForSequenceClassification, reviews, {"unlabeled": ["a b"]}, "Run `pretrain` first"),
        (AutoModelForSequenceClassification, reviews, {"set": {"bptt": 3}}, "Pass it to `from_pretrained`"),
    ],
)
def test_mistakes_are_explained(auto, data, options, message, saved):
    with pytest.raises(InputError, match=message):
        make_trainer(*opened(saved("ulmfit"), auto), data(9), **options)
