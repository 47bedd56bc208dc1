"""Pipelines for the tasks that transformers has none for."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from transformers import Pipeline

_LabelNames = Mapping[int, str] | Sequence[str]
_TaskResult = dict[str, Any] | list[dict[str, Any]]  # For the sentence, or for each word.


class _SentencePipeline(Pipeline):
    """This pipeline takes a sentence, or `{"tokens": [...]}` if it is already split, or a list of either."""

    _load_tokenizer = True
    _load_processor = False
    _load_image_processor = False
    _load_feature_extractor = False
    _load_video_processor = False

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

    def _result(self, kind: str, labels: _LabelNames, outputs: dict[str, Any], name: str) -> _TaskResult:
        """Return the result of the task called `name`, in the form for its kind."""
        output = outputs[f"{name}_task"][0]
        words = outputs["words"]
        if kind == "translation":
            return {"translation_text": self._translation(output, words)}
        if kind == "classification":
            score, best = output.softmax(-1).max(-1)
            return {"label": labels[int(best)], "score": float(score)}
        rows = zip(words, output[outputs["mask"][0]], strict=False)
        if kind == "tagging":
            return [word | {"tag": labels[int(row.argmax())]} for word, row in rows]
        parsed = []
        for number, (word, (head, relation)) in enumerate(rows, 1):
            parsed.append({"id": number, **word, "head": int(head), "relation": labels[int(relation)]})
        return parsed

    def _translation(self, target_ids: Tensor, words: list[dict[str, Any]]) -> str:
        if not words:
            return ""
        return self.tokenizer.decode(target_ids.clamp(min=0), skip_special_tokens=True)

    def postprocess(self, outputs: dict[str, Any]) -> _TaskResult:
        return self._result(self.model.kind, self.model.config.id2label, outputs, self.model.task_names[0])


class DependencyParsingPipeline(_SentencePipeline):
    """This pipeline gives each word's `id`, `word`, `head` and `relation`, and for raw text its `start` and `end`."""


class TranslationPipeline(_SentencePipeline):
    """This pipeline gives `translation_text`."""


class MultiTaskPipeline(_SentencePipeline):
    """This pipeline gives each task's result under its name."""

    def postprocess(self, outputs: dict[str, Any]) -> dict[str, Any]:
        tasks = self.model.config.tasks.items()
        return {name: self._result(task["kind"], task.get("labels"), outputs, name) for name, task in tasks}
