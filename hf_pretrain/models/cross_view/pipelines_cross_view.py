"""Pipelines for the tasks that transformers has none for."""

from typing import Any

from transformers import Pipeline


class _SentencePipeline(Pipeline):
    """Takes a sentence, or `{"tokens": [...]}` if it is already split into words, or a list of either."""

    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], ...]:
        return {}, {}, {}

    def preprocess(self, sentence: str | dict[str, list[str]]) -> dict[str, Any]:
        if isinstance(sentence, str):
            offsets = self.tokenizer(sentence, return_offsets_mapping=True)["offset_mapping"]
            words = [{"word": sentence[start:end], "start": start, "end": end} for start, end in offsets]
        else:
            words = [{"word": word} for word in sentence["tokens"]]
        # An empty sentence gets a stand-in, so that it can share a batch.
        tokens = [word["word"] for word in words] or [""]
        return {**self.tokenizer([tokens], is_split_into_words=True, return_tensors="pt"), "words": words}

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        words = inputs.pop("words")
        views = self.model.model.views(inputs["input_ids"], inputs["attention_mask"], inputs["char_ids"])
        outputs = {f"{name}_task": self.model.head(name).predict(views) for name in self.model.task_names}
        return outputs | {"words": words, "mask": views.mask}

    def _result(self, kind: str, labels: Any, outputs: dict[str, Any], name: str) -> Any:
        output, words = outputs[f"{name}_task"][0], outputs["words"]
        if kind == "translation":
            text = self.tokenizer.decode(output.clamp(min=0), skip_special_tokens=True) if words else ""
            return {"translation_text": text}
        if kind == "classification":
            score, best = output.softmax(-1).max(-1)
            return {"label": labels[int(best)], "score": float(score)}
        rows = zip(words, output[outputs["mask"][0]], strict=False)
        if kind == "tagging":
            return [word | {"tag": labels[int(row.argmax())]} for word, row in rows]
        return [
            {"id": number} | word | {"head": int(head), "relation": labels[int(relation)]}
            for number, (word, (head, relation)) in enumerate(rows, 1)
        ]

    def postprocess(self, outputs: dict[str, Any]) -> Any:
        return self._result(self.model.kind, self.model.config.id2label, outputs, self.model.task_names[0])


class DependencyParsingPipeline(_SentencePipeline):
    """Gives each word's `id`, `word`, `head` and `relation`, and for raw text its `start` and `end`."""


class TranslationPipeline(_SentencePipeline):
    """Gives `translation_text`."""


class MultiTaskPipeline(_SentencePipeline):
    """Gives each task's result under its name."""

    def postprocess(self, outputs: dict[str, Any]) -> dict[str, Any]:
        tasks = self.model.config.tasks.items()
        return {name: self._result(task["kind"], task.get("labels"), outputs, name) for name, task in tasks}
