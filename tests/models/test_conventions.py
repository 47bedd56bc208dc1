"""What people do with transformers' own models. Every method inherits these, as it does test_every_model.py."""

import copy
import pickle

import datasets
import pytest
import torch
import transformers
from torch.nn import functional as F
from toy import randomize
from transformers import AutoConfig, AutoTokenizer, Trainer, TrainingArguments, pipeline

import hf_pretrain
from hf_pretrain.base.bundling import AUTO_CLASSES

TEXTS = ["The film was great and fine and great , we adored it", "dull", "we hated the zzz song", "The book was awful"]
BASE, TEXT, TOKEN, LM = "Model", "ForSequenceClassification", "ForTokenClassification", "ForCausalLM"
CLASSES, HOT = torch.tensor([1, 0, 0, 0]), torch.tensor([[1.0, 0, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0]])
NOISE = ("dropout", "penalty", "softmax_samples", "lm_loss_weight")


class Family:
    def __init__(self, method, folder, work):
        self.method, self.folder, self.work = method, folder, work
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.tokenizer.set_word_rule(None)
        self.batch = dict(self.tokenizer(TEXTS, padding=True, return_tensors="pt"))

    def model(self, head=TEXT, **options):
        """Without noise in training."""
        if head not in self.method.models:
            pytest.skip("the method has no such head")
        config = vars(AutoConfig.from_pretrained(self.folder))
        plain = {key: type(value)(0) for key, value in config.items() if key.endswith(NOISE) and value}
        plain |= {"num_labels": 2, "tag_feature_count": 0, "ignore_mismatched_sizes": True}
        return getattr(transformers, AUTO_CLASSES[head]).from_pretrained(self.folder, **plain | options)

    def labels(self, head):
        words = self.batch["input_ids"].masked_fill(self.batch["attention_mask"] == 0, -100)
        return {TEXT: CLASSES, TOKEN: self.batch["attention_mask"], LM: words}[head]

    def trainer(self, model, head, **options):
        rows = [self.tokenizer(text) | ({"labels": n % 2} if head == TEXT else {}) for n, text in enumerate(TEXTS * 2)]
        collator = transformers.DataCollatorForLanguageModeling(self.tokenizer, mlm=False) if head == LM else None
        arguments = TrainingArguments(self.work, **{"max_steps": 1, "use_cpu": True, "save_strategy": "no"} | options)
        return Trainer(model, arguments, collator, rows, rows, self.tokenizer)

    def assert_reloads(self, model, batch=None):
        model.eval().save_pretrained(self.work / "saved")
        again, batch = type(model).from_pretrained(self.work / "saved"), batch or self.batch
        torch.testing.assert_close(again(**batch).logits, model(**batch).logits)


@pytest.fixture
def family(method, saved, tmp_path):
    torch.manual_seed(0)
    return Family(method, saved(method.name), tmp_path)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors if tensor is not None])


@pytest.mark.parametrize(
    ("options", "labels", "formula"),
    [
        ({}, CLASSES, F.cross_entropy),
        ({}, torch.tensor([1, -100, 0, 0]), F.cross_entropy),
        ({"num_labels": 3}, HOT, F.binary_cross_entropy_with_logits),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, HOT, F.binary_cross_entropy_with_logits),
        ({"num_labels": 3, "problem_type": "single_label_classification"}, HOT.softmax(1), F.cross_entropy),
        ({"num_labels": 3, "problem_type": "regression"}, HOT * 0.7, F.mse_loss),
        ({"num_labels": 1}, HOT[:, 0], lambda logits, labels: F.mse_loss(logits[:, 0], labels)),
    ],
)
def test_the_loss_follows_the_problem_type(family, options, labels, formula):
    output = randomize(family.model(**options), 0.1)(**family.batch, labels=labels)
    torch.testing.assert_close(output.loss, formula(output.logits, labels))


def test_the_commands_take_a_regressor_of_single_texts(family):
    model = family.model(num_labels=1)
    expected = model(**family.batch, labels=HOT[:, 0]).logits[:, 0].tolist()
    model.save_pretrained(family.work), family.tokenizer.save_pretrained(family.work)
    assert [one["score"] for one in hf_pretrain.predict(family.work, texts=TEXTS)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("head", [TEXT, LM])
def test_accumulation_gives_the_update_of_one_batch(family, head):
    model, updates = family.model(head, **({"classifier_norm": "none"} if head == TEXT else {})), []
    for size, count in ((8, 1), (2, 4)):
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": count, "max_grad_norm": 0}
        family.trainer(own := copy.deepcopy(model), head, optim="sgd", learning_rate=1.0, **options).train()
        updates.append(flat(own.parameters()) - flat(model.parameters()))
    assert (updates[0] - updates[1]).norm() < 1e-3 * updates[0].norm()


def test_a_language_model_scores_shifted_labels_by_every_route(family):
    model, labels = family.model(LM, softmax_samples=3).train(), family.labels(LM)
    output, shifted = model(**family.batch, labels=labels), F.pad(labels, (-1, 1), value=-100)
    expected = F.cross_entropy(output.logits.mT, shifted)
    torch.testing.assert_close(output.loss, expected)
    torch.testing.assert_close(model(**family.batch, labels=labels.flip(0), shift_labels=shifted).loss, expected)
    assert model(**family.batch, labels=labels, return_logits=False).logits is None
    smoothed = family.trainer(model, LM, label_smoothing_factor=1e-6).evaluate()["eval_loss"]
    assert smoothed == pytest.approx(expected.item(), abs=1e-3)


def test_a_head_that_predicts_its_inputs_refuses_other_labels(family):
    with pytest.raises(ValueError, match="takes its targets"):
        family.model("ForPreTraining")(**family.batch, labels=family.batch["input_ids"] + 1)


@pytest.mark.parametrize("head", [BASE, TEXT, TOKEN, LM])
def test_each_argument_is_honoured_or_refused(family, head):
    model, batch = randomize(family.model(head, pool_embeddings=True), 0.2), family.batch
    expected, attends = model(**batch)[0], hasattr(model.config, "num_attention_heads")
    refused = {"head_mask": torch.ones(1), "token_type_ids": batch["attention_mask"]}
    if model.extra_inputs:
        refused["inputs_embeds"] = torch.ones(1)
    else:
        vectors = model.get_input_embeddings()(batch["input_ids"])
        torch.testing.assert_close(model(inputs_embeds=vectors, attention_mask=batch["attention_mask"])[0], expected)
    if attends:
        output = model(**batch, output_attentions=True)
        torch.testing.assert_close(output[0], expected)
        assert len(output.attentions) == model.config.num_hidden_layers and not output.attentions[0].triu(1).any()
        assert not torch.equal(model(**batch, position_ids=0 * batch["input_ids"])[0], expected)
    else:
        refused |= {"output_attentions": True, "position_ids": batch["input_ids"]}
    for name, value in refused.items():
        with pytest.raises(ValueError, match=f"does not take `{name}`"):
            model(**batch, **{name: value})
    assert model(**batch).hidden_states is None
    model.config.update({"output_hidden_states": True, "return_dict": False})
    assert model(**batch, return_dict=True).hidden_states and isinstance(model(**batch), tuple)


def test_past_key_values_continue_a_text(family):
    model, ids = family.model(LM), family.batch["input_ids"][:1]
    past = model(ids[:, :-1], use_cache=True).past_key_values
    torch.testing.assert_close(model(ids[:, -1:], past_key_values=past).logits[:, -1], model(ids).logits[:, -1])


@pytest.mark.parametrize("head", [TOKEN, LM])
def test_gradient_checkpointing_keeps_less_for_the_same_gradients(family, head):
    def step():
        kept = []
        torch.manual_seed(0)
        model.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.numel()) or one, lambda one: one):
            loss = model(**family.batch, labels=family.labels(head)).loss
        loss.backward()
        return sum(kept), flat(value.grad for value in model.parameters())

    model = family.model(head, **({"weight_dropout": 0.3} if family.method.name == "ulmfit" else {})).train()
    plain = step()
    model.activation_checkpointing_enable()
    recomputed = step()
    assert recomputed[0] < plain[0]
    torch.testing.assert_close(recomputed[1], plain[1])


@pytest.mark.parametrize("options", [{"dtype": torch.bfloat16}, {"dtype": torch.float16}, {"device_map": "auto"}])
def test_loads_and_trains_with(family, options):
    for head in (TEXT, TOKEN):
        model = family.model(head, **options).train()
        loss = model(**{name: value.to(model.device) for name, value in family.batch.items()}).logits.float().sum()
        loss.backward()
        assert loss.isfinite() and model.dtype == options.get("dtype", torch.float32)


@pytest.mark.parametrize("has_crf", [False, True])
def test_a_tagger_whose_labels_are_named_after_loading_reloads(family, has_crf):
    model = family.model(TOKEN, num_labels=3, tagger_crf=has_crf)
    model.config.update({"id2label": dict(enumerate(["B-X", "I-X", "O"])), "label2id": {"B-X": 0, "I-X": 1, "O": 2}})
    family.assert_reloads(model)


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize("word", ["zebra", "[E1]"])
def test_an_added_token_is_found_and_the_resized_model_reloads(family, word, task, saved):
    model, tokenizer = family.model(), AutoTokenizer.from_pretrained(saved(family.method.name, task))
    tokenizer.set_word_rule(None)
    tokenizer.add_tokens([word], special_tokens=word == "[E1]")
    model.resize_token_embeddings(len(tokenizer))
    tokenizer.save_pretrained(family.work)
    tokenizer = type(tokenizer).from_pretrained(family.work)
    assert tokenizer.convert_tokens_to_ids(word) in tokenizer(f"the {word} was great")["input_ids"]
    tokenizer.add_tokens(["[/E1]"])
    assert tokenizer.convert_tokens_to_ids("[/E1]") in tokenizer("the film[/E1].")["input_ids"]
    if task is None:
        family.assert_reloads(model, tokenizer(f"the {word} was great", return_tensors="pt"))


def test_a_pair_is_marked_and_the_end_token_is_found(family):
    tokenizer, model = family.tokenizer, family.model(BASE)
    first, second = (tokenizer(*pair, return_tensors="pt") for pair in (("the film", "was"), ("the", "film was")))
    assert not torch.equal(model(**first)[0], model(**second)[0])
    split = tokenizer(["the", "film"], ["was"], is_split_into_words=True, return_tensors="pt")
    torch.testing.assert_close(dict(split), dict(first))
    assert tokenizer.eos_token is None or tokenizer.eos_token_id in tokenizer("dull" + tokenizer.eos_token)["input_ids"]


def test_to_the_commands_and_their_pipelines_a_special_tokens_name_is_text(family, saved):
    folder, text = saved(family.method.name, "classification"), " ".join(["dull", *family.tokenizer.all_special_tokens])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert tokenizer.pad_token_id not in tokenizer("<pad>")["input_ids"]
    (ours,), (theirs,) = hf_pretrain.predict(folder, texts=[text]), pipeline("text-classification", folder)(text)
    assert ours["score"] == pytest.approx(theirs["score"], abs=1e-4)


def test_a_tokenizer_retrains_pickles_and_maps(family):
    new = family.tokenizer.train_new_from_iterator(["zebra quagga okapi"] * 20, 320, show_progress=False)
    assert "zebra" in "".join(new.tokenize("zebra")) and new.pad_token_id == family.tokenizer.pad_token_id
    model, tokenizer = pickle.loads(pickle.dumps((family.model(), family.tokenizer)))
    rows = datasets.Dataset.from_dict({"text": TEXTS, "label": CLASSES}).map(lambda row: tokenizer(row["text"]))
    collator = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    predicted = Trainer(model, TrainingArguments(family.work, use_cpu=True), collator).predict(rows).predictions
    torch.testing.assert_close(torch.from_numpy(predicted), model(**family.batch).logits)


@pytest.mark.parametrize("targets", [None, "all-linear"])
@pytest.mark.parametrize(("head", "task"), [(TEXT, "SEQ_CLS"), (TOKEN, "TOKEN_CLS")])
def test_lora_trains_and_saves_the_whole_head(family, head, task, targets):
    import peft

    def load():
        return family.model(head, pool_embeddings=True, tagger_crf=True, tagger_spelling_size=4)

    encoder = load().base_model
    if targets and head == TEXT and not any(isinstance(one, torch.nn.Linear) for one in encoder.modules()):
        pytest.skip("the encoder has no linear layer")
    model = peft.get_peft_model(load(), peft.LoraConfig(task_type=task, r=2, target_modules=targets)).train()
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    assert all("lora_" in name for name in trained if name.startswith("base_model.model.model."))
    batch = family.batch | (
        {"word_features": torch.ones(*family.batch["input_ids"].shape, 11)} if head == TOKEN else {}
    )
    optimizer = torch.optim.Adam(trained.values(), 0.01)
    for _ in range(2):
        model(**batch, labels=family.labels(head)).loss.backward()
        optimizer.step()
    assert any(value.grad is not None and value.grad.any() for name, value in trained.items() if "lora_" in name)
    model.eval().save_pretrained(family.work)
    for is_trainable in (False, True):
        again = peft.PeftModel.from_pretrained(load(), family.work, is_trainable=is_trainable).eval()
        torch.testing.assert_close(again(**batch).logits, model(**batch).logits)
    torch.testing.assert_close(again.merge_and_unload()(**batch).logits, model(**batch).logits, atol=1e-3, rtol=1e-3)


def test_an_adapter_that_was_saved_without_the_head_still_trains_on(saved, tmp_path, monkeypatch):
    import peft

    def load():
        return transformers.AutoModelForTokenClassification.from_pretrained(saved("word2vec", "tagging"))

    with monkeypatch.context() as patch:
        patch.setattr("hf_pretrain.base.modeling_base.train_heads", lambda *_: None)
        peft.get_peft_model(load(), peft.LoraConfig(task_type="TOKEN_CLS")).save_pretrained(tmp_path)
    model = peft.PeftModel.from_pretrained(load(), tmp_path, is_trainable=True)
    assert {"lora_" in name for name, value in model.named_parameters() if value.requires_grad} == {True}


def test_prompt_tuning_learns(family):
    import peft

    model = peft.get_peft_model(family.model(LM), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    model(**family.batch, labels=family.labels(LM)).loss.backward()
    assert model.prompt_encoder["default"].embedding.weight.grad.any()
    model.config.save_pretrained(family.work)
    assert "text_config" not in (family.work / "config.json").read_text()


def test_the_remaining_pipelines(family):
    def run(task, head, *inputs, config=(), **options):
        model = family.model(head, **dict(config))
        return pipeline(task, model, tokenizer=family.tokenizer, device="cpu")(*inputs, **options)

    def named(*names):
        return {"num_labels": 3, "id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}

    inference = named("contradiction", "neutral", "entailment")
    assert (
        len(set(run("zero-shot-classification", TEXT, TEXTS[0], ["great", "awful"], config=inference)["scores"])) == 2
    )
    family.tokenizer.model_max_length, text = 12, " ".join(TEXTS)
    options = {"config": named("B-X", "I-X", "B-Y"), "aggregation_strategy": "simple", "stride": 3}
    assert run("token-classification", TOKEN, text, **options)[-1]["end"] == len(text)


def test_a_translator_opened_from_several_tasks_generates():
    from test_saved_checkpoints import FOLDER

    folder = FOLDER / "format1-cvt-multi-task"
    model, tokenizer = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert model.generate(**tokenizer(TEXTS[:1], return_tensors="pt"), max_new_tokens=3).shape[1] > 1


def test_cross_view_regression_teaches_its_students(saved):
    options = {"num_labels": 1, "ignore_mismatched_sizes": True}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved("cvt"), **options)
    assert model.cross_view_loss(**AutoTokenizer.from_pretrained(saved("cvt"))(TEXTS[0], return_tensors="pt")) > 0
