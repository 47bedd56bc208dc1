"""What all tasks share."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from transformers.tokenization_utils_base import LARGE_INTEGER

from ..._progress import progress
from ...data.encoding import Encoded, Encoder, batched
from ...data.examples import Example, read_inputs
from ...data.labelled import load_labelled
from ...data.records import Columns
from ...data.sources import Source
from ...errors import InputError
from ...evaluation.inference import run_model

logger = logging.getLogger(__name__)

Result = dict[str, Any]
_EXAMPLES_AT_ONCE = 1024


def encoder_for(model: Any, tokenizer: Any) -> Encoder:
    limits = [tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", None)]
    return Encoder(tokenizer, min((limit for limit in limits if limit and limit < LARGE_INTEGER), default=None))


@dataclass
class Task:
    """A kind of task with one model's labels. By itself it only encodes texts."""

    name: ClassVar[str]
    # Whether a text is first split into words, each of which gets a result.
    by_word: ClassVar[bool] = False
    labels: list[str] = field(default_factory=list)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @classmethod
    def of(cls, config: Any) -> Self:
        """The task that a model was trained for."""
        return cls([config.id2label[index] for index in range(config.num_labels)])

    def fitted(self, examples: list[Example], config: dict[str, Any]) -> Self:
        """This task with the labels of `examples`. `config` holds the user's settings."""
        return self

    def config_fields(self) -> dict[str, Any]:
        """What a new head's config needs."""
        return (
            {"id2label": dict(enumerate(self.labels)), "label2id": self.ids, "problem_type": None}
            if self.labels
            else {}
        )

    def fits_head_of(self, other: "Task") -> bool:
        return self.name == other.name and sorted(self.labels) == sorted(other.labels)

    def prepare(self, tokenizer: Any, config: Any, examples: list[Example]) -> Any:
        """The tokenizer for a new head."""
        return tokenizer

    def load(self, source: Source, columns: Columns, split: str) -> list[Example]:
        return load_labelled(source, self.name, columns, split).to_list()

    def inputs(self, source: Source, columns: Columns, split: str = "test") -> Iterator[Example]:
        return read_inputs(source, columns, self.by_word, split)

    def encode(self, encoder: Encoder, examples: list[Example]) -> list[Encoded]:
        return encoder.sentences(examples) if self.by_word else encoder.texts(examples)

    def targets(self, example: Example, encoded: Encoded, tokenizer: Any) -> dict[str, Any] | None:
        """What `forward` needs for its loss; None if the model lacks the label."""
        raise NotImplementedError

    def outputs(self, model: Any, encoded: list[Encoded]) -> list[Any]:
        return run_model(model, encoded)

    def result(self, encoded: Encoded, output: Any, tokenizer: Any) -> Result:
        raise NotImplementedError

    def conllu_columns(self, result: Result) -> dict[str, list[str]]:
        return {}

    def score(self, results: list[Result], examples: list[Example]) -> dict[str, float]:
        raise NotImplementedError

    def encoded_batches(
        self, model: Any, tokenizer: Any, examples: Iterable[Example], description: str
    ) -> Iterator[tuple[list[Example], list[Encoded]]]:
        """A bounded number of examples at a time, with a progress bar, and the encoder's notices at the end."""
        encoder = encoder_for(model, tokenizer)
        for batch in batched(progress(examples, description, "texts"), _EXAMPLES_AT_ONCE):
            yield batch, self.encode(encoder, batch)
        for notice in encoder.notices():
            logger.warning(notice)

    def rows(self, model: Any, tokenizer: Any, examples: list[Example]) -> list[dict[str, Any]]:
        """The examples as `Trainer` takes them."""
        return [
            one.inputs | targets
            for batch, encoded in self.encoded_batches(model, tokenizer, examples, "Tokenizing")
            for example, one in zip(batch, encoded, strict=True)
            if (targets := self.targets(example, one, tokenizer)) is not None
        ]

    def predict(self, model: Any, tokenizer: Any, examples: Iterable[Example]) -> Iterator[Result]:
        """In order, each example's input with its result."""
        for batch, encoded in self.encoded_batches(model, tokenizer, examples, "Predicting"):
            for example, one, output in zip(batch, encoded, self.outputs(model, encoded), strict=True):
                kept = {name: example[name] for name in ("text", "text_pair", "tokens", "choices") if name in example}
                yield ({"tokens": one.words} if self.by_word else kept) | self.result(one, output, tokenizer)

    def evaluate(self, model: Any, tokenizer: Any, examples: list[Example]) -> dict[str, float]:
        return self.score(list(self.predict(model, tokenizer, examples)), examples) | {"examples": len(examples)}

    def report_unseen(self, labels: Iterable[str]) -> None:
        counts = Counter(labels)
        if unseen := Counter({label: count for label, count in counts.items() if label not in self.ids}):
            if unseen == counts:
                raise InputError(
                    f"The data's labels {list(counts)[:8]} are not the model's {self.labels[:8]}. Check --label-column."
                )
            logger.warning(
                f"{unseen.total():,} label(s) were not seen in training and count as errors: "
                f"{dict(unseen.most_common(8))}."
            )


def require_two(labels: list[str]) -> list[str]:
    if len(labels) < 2:
        raise InputError(f"Every label is {labels[0]!r}. Training needs at least two; check --label-column.")
    return labels


def metric(name: str, predictions: list[Any], references: list[Any]) -> dict[str, float]:
    from ...evaluation import metrics  # The `evaluate` library is slow to import.

    return getattr(metrics, name)().compute(predictions=predictions, references=references)
