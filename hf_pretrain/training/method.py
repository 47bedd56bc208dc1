"""What the rest of the package knows of a method, and the stages that it plans for `train`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ..data.records import Columns
from ..data.sources import Source
from ..errors import InputError
from ..hub.cards import ENCODER_CARD, GENERATOR_CARD, CardFacts, CardKind, CardMethod, render_card
from ..hub.loading import head_of
from ..tasks.classification import Classification
from ..tasks.lookup import trained_task
from .family import FieldReaders, ModelFamily
from .fine_tuning import FineTuning
from .overrides import Overrides
from .pretraining import Pretraining, cannot_pretrain
from .request import Request
from .settings import Preset, Size, Values, field_types
from .stage import VOCABULARY_OPTIONS, Stage

# It writes a model to the path, and returns the texts of any files that go beside it, by their suffixes.
Exporter = Callable[[PreTrainedModel, TokenizersBackend, Path], dict[str, str] | None]

_PRETRAINING_TIME_SHARE = 2 / 3


class Converter(NamedTuple):
    """A converter reads other tools' files. `exports` writes them, by the name of the format.

    If it `cuts_vocabulary`, its `convert` also takes the keyword `max_vocab_size`.
    """

    recognizes: Callable[[Sequence[Path]], bool]
    convert: Callable[..., tuple[PreTrainedModel, TokenizersBackend]]
    exports: Mapping[str, Exporter] = {}
    cuts_vocabulary: bool = False


def settings_of_the_model(given: Values, config_class: type[PreTrainedConfig]) -> Values:
    """Return those of the user's settings that describe the model or the machine, and so hold in every stage."""
    shared = {*field_types(config_class), *VOCABULARY_OPTIONS, "threads", "use_cpu"}
    return {name: value for name, value in given.items() if name in shared}


def _card_kind(config: PreTrainedConfig) -> CardKind:
    task = trained_task(config)
    if task is not None:
        return task.card
    if head_of(config) == "ForCausalLM" and not getattr(config, "reads_backward", False):
        return GENERATOR_CARD
    return ENCODER_CARD


@dataclass(frozen=True, eq=False)
class Method(ModelFamily):
    """A method is a way to pre-train and fine-tune. docs/architecture.md shows how to write one for `register_method`.

    Args:
        name: What users type.
        paper: Cited on model cards.
        config_class: `<Prefix>Config` in `configuration_x.py`. `modeling_x.py` beside it holds `<Prefix>Model` and a
            `<Prefix>For...` class for each head.
        tokenizer_class: In `tokenization_x.py`.
        presets: For `tiny`, `small` and `paper`. Their tasks are the method's.
        pretraining: The stage that learns from raw text, if there is one.
        fine_tuning: The stage that learns from labels.
        field_readers: Patterns of the config fields that only some tasks or stages read, by the class of each.
        vector_method: Trains the word vectors that can start this one's embedding matrix.
        converter: For `convert` and `export`.
        characters_per_second: How much raw text `compare` gives it on a CPU, which is several times what it can learn.
        most_epochs: A time limit lengthens its pre-training to these at most, since more would overfit.
        default_minutes: A time limit for `train`. No built-in method has one.
        finds_raw_text: `train` takes the rows that have no label as raw text, unasked. No built-in method does.
        takes_encoder: `train` accepts `--encoder`, for `request.setup.encoder`. No built-in method does.
        title: Its name in a card's title, if that is spelt otherwise.
        trainer_arguments: For fine-tuning on the stock `Trainer`, as its cards print them; by default the preset's.
        lora_targets: peft's `target_modules`, where the user names none.
    """

    name: str
    paper: str
    config_class: type[PreTrainedConfig]
    tokenizer_class: type[TokenizersBackend]
    presets: Mapping[Size, Preset]
    pretraining: type[Pretraining] | None = None
    fine_tuning: type[FineTuning] = FineTuning
    field_readers: FieldReaders = field(default_factory=dict)
    vector_method: "Method | None" = None
    converter: Converter | None = None
    characters_per_second: float = 200_000
    most_epochs: int = 4
    default_minutes: float | None = None
    finds_raw_text: bool = False
    takes_encoder: bool = False
    title: str = ""
    trainer_arguments: Mapping[str, float] = field(default_factory=dict)
    lora_targets: Sequence[str] = ()

    def plan(self, request: Request) -> list[Stage]:
        """Return the stages of `train`: a pre-training if there is raw text for one, and then a fine-tuning."""
        if request.raw is None or request.self_train or self.learns_jointly(request):
            if request.overrides.pretraining:
                raise InputError(
                    "Settings that start with `pretrain.` need a pre-training stage, which --unlabeled adds."
                )
            return [self.fine_tuning(request)]

        given = settings_of_the_model(request.overrides.main, request.source.config_class)
        given |= request.overrides.pretraining
        pretraining = self.plan_pretraining(
            Request(request.source, request.setup, Overrides(given), request.labelled, request.raw),
            _PRETRAINING_TIME_SHARE,
        )
        # This stage's source is the pre-trained model, so the preset's layers for a new model do not apply.
        fine_tuning = self.fine_tuning(
            Request(
                source=pretraining.planned_source(),
                setup=request.setup,
                overrides=request.overrides,
                labelled=request.labelled,
                raw=request.raw if self.fine_tuning.trains_vectors else None,
                callbacks=request.callbacks,
            )
        )
        if fine_tuning.vector_stage is not None:
            request.raw.rereadable()
        return [pretraining, fine_tuning]

    def learns_jointly(self, request: Request) -> bool:
        """Return whether the fine-tuning learns from the raw text too, in place of a pre-training stage."""
        return self.fine_tuning.reads_raw_text

    def plan_pretraining(self, request: Request, time_share: float = 1.0) -> Pretraining:
        if self.pretraining is not None:
            return self.pretraining(request, time_share)
        if self.fine_tuning.reads_raw_text or self.finds_raw_text:
            raise InputError(f"{self.name} learns from labels and raw text together. Use `train` with --unlabeled.")
        raise cannot_pretrain(request.source.name)

    def affinity(self, config: PreTrainedConfig) -> tuple[bool, bool, bool]:
        """Return a key that is greatest for a checkpoint's own method.

        Methods that share a model type differ in what they pre-train, and then in the name that the config records.
        """
        if config.model_type != self.config_class.model_type:
            return False, False, False
        has_pretraining_head = self.pretraining is not None and head_of(config) == self.pretraining.head
        return True, has_pretraining_head, getattr(config, "method", None) == self.name

    def score(
        self, model: PreTrainedModel, tokenizer: TokenizersBackend, data: Source, columns: Columns
    ) -> dict[str, float] | None:
        """Return what `evaluate` gives for a model without a task, if anything."""
        if self.pretraining is None:
            return None
        return self.pretraining.score(model, tokenizer, data, columns)

    def warm_start(self, model: PreTrainedModel, tokenizer: TokenizersBackend, text: Source) -> None:
        """Give a converted model the state that it starts every text from, if the method has such a state."""
        raise InputError(f"A {model.config.model_type} model has no warm start. Leave out --warm-start.")

    def render_card(self, model: PreTrainedModel, model_id: str | os.PathLike[str], facts: CardFacts) -> str:
        """Return the text of the model's card."""
        cited = None
        arguments: dict[str, float] = {}
        if self.paper:
            cited = CardMethod(self.name, self.title or self.name, self.paper)
            if trained_task(model.config) is None:
                arguments = self._suggested_arguments()
        return render_card(model, str(model_id), facts, _card_kind(model.config), cited, arguments)

    def _suggested_arguments(self) -> dict[str, float]:
        """Return the `TrainingArguments` that a pre-trained model's card suggests for a classifier."""
        preset = self.presets["small"].for_task(Classification()).base
        arguments: dict[str, float] = {"per_device_train_batch_size": 32}
        arguments |= {name: preset[name] for name in ("learning_rate", "num_train_epochs") if name in preset}
        return arguments | dict(self.trainer_arguments)
