"""The pre-trained encoder that `auto` tries: which one it is, how much it will do, and how it is fine-tuned."""

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import PreTrainedConfig, TrainerCallback, TrainerControl, TrainerState, TrainingArguments, set_seed

from .._progress import quietly
from ..base.configuration_base import EncoderConfig
from ..data.examples import Example, texts_of
from ..data.fingerprints import RawText
from ..data.language import has_second_language, language_of, text_sample
from ..errors import InputError
from ..hub.loading import load_config
from ..models.pretrained.building_sentence import sentence_classifier
from ..models.pretrained.configuration_pretrained import PretrainedTaggerConfig
from ..models.pretrained.configuration_sentence import SentenceEncoderConfig
from ..models.pretrained.training_pretrained import ENCODER_TUNING, PRETRAINED, PretrainedFineTuning
from ..runs.budget import Deadline
from ..runs.reports import Report
from ..tasks.base import encoder_for
from ..tasks.tagging import Tagging
from ..training.heads.class_weights import has_one_class_each
from ..training.overrides import Overrides
from ..training.request import ModelSource, Request, Trained, public_name
from ..training.settings import Values
from .names import rests_on_names, unlabelled_classes
from .policy import POLICY, Encoders, Policy
from .trial import Trial
from .work import Workload, token_cost

logger = logging.getLogger(__name__)

NO_ENCODER = "none"
_TEXTS_MEASURED = 200
# `auto` starts each head by itself.
_CLASSIFIER_SETTINGS: Values = {"mean_pooling": False}
_TAGGER_SETTINGS: Values = {"tagger_crf": True, "linear_probe": False}


def default_encoder(examples: list[Example], encoders: Encoders, policy: Policy = POLICY) -> str:
    """Return the encoder for the language of `examples`."""
    text = text_sample(examples)
    letters = [character for character in text if character.isalpha()]
    ascii_letters = [letter for letter in letters if letter.isascii()]
    is_latin = len(ascii_letters) > policy.ascii_share_for_english * len(letters)
    if is_latin and language_of(text) == "en" and not has_second_language(examples, "en"):
        return encoders.english
    return encoders.other_languages


def cpu_has_bf16() -> bool:
    """Return whether the processor has bf16 instructions, with which an encoder is about twice as fast."""
    if not hasattr(torch.cpu, "get_capabilities"):  # It came with torch 2.11.
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class _StopAt(TrainerCallback):
    """This callback ends a training whose time is up, and keeps what it has learnt."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._deadline.has_passed:
            control.should_training_stop = True


@dataclass(frozen=True)
class Encoder:
    """This is an encoder with the settings for fine-tuning it.

    Attributes:
        source: Its folder or Hub id, and its config.
        request: The command's, whose settings are those that are left for the encoder.
    """

    source: ModelSource
    request: Request

    @property
    def name(self) -> str:
        return public_name(self.source.name)

    @property
    def _is_for_tags(self) -> bool:
        return isinstance(self.request.labelled.task, Tagging)

    def stage(
        self, steps: int | None = None, callbacks: Sequence[TrainerCallback] = (), raw: RawText | None = None
    ) -> PretrainedFineTuning:
        """Return the fine-tuning of so many steps, or by default of the length that the user has set.

        With `raw`, it has the cross-view loss.
        """
        request = self.request
        settings: Values = {"save_strategy": "no", "bf16": request.uses_cpu and cpu_has_bf16()}
        settings |= {"freeze_embeddings": True} if self._is_for_tags else ENCODER_TUNING
        settings |= request.overrides.main
        settings |= _TAGGER_SETTINGS if self._is_for_tags else _CLASSIFIER_SETTINGS
        settings.pop("cross_view", None)  # The plan has read the user's.
        if raw is not None:
            settings["cross_view"] = True
        if steps is not None:
            settings["max_steps"] = steps
        return PretrainedFineTuning(
            Request(self.source, request.setup, Overrides(settings), request.labelled, raw, callbacks)
        )

    def build(self) -> Trained:
        """Return the encoder under a new head for the task, on the CPU."""
        labelled = self.request.labelled
        stage = self.stage()
        set_seed(self.request.setup.seed)
        with quietly():
            if self._is_for_tags:
                return stage.build_saved(self.source, labelled.examples)
            reads_pairs = any("text_pair" in example for example in labelled.examples)
            model, tokenizer = sentence_classifier(self.source.name, labelled.task, reads_pairs)
        return Trained(model, stage.finish_tokenizer(tokenizer, model.config))

    def on_device(self) -> Trained:
        trained = self.build()
        trained.model.to(self.stage().arguments(Path()).device)
        return trained

    def precision(self) -> Callable[[], torch.autocast]:
        """Return what makes the context in which the encoder runs without training."""
        arguments = self.stage().arguments(Path())
        return lambda: torch.autocast(arguments.device.type, torch.bfloat16, enabled=arguments.bf16)

    def fine_tune(
        self,
        trial: Trial,
        name: str,
        trained: Trained,
        rows: list[Example],
        steps: int,
        deadline: Deadline,
        raw: RawText | None,
    ) -> Report:
        """Train the model in place, also on any `raw`. Only the stage `fine-tuning` gets the user's callbacks."""
        is_final = name == PretrainedFineTuning.name
        stage = self.stage(steps, [*(self.request.callbacks if is_final else ()), _StopAt(deadline)], raw)
        run = trial.run.with_own_budget(None)
        # What an interrupted run left may be of another plan.
        shutil.rmtree(run.folder.stage(name), ignore_errors=True)
        trainer = stage.make_trainer(*trained, rows, None, stage.arguments(run.folder.stage(name)))
        report = stage.fit(run, name, trainer, time_share=1.0)
        # Accelerate has made `forward` run in mixed precision, which the saved model will not.
        trainer.accelerator.unwrap_model(trained.model, keep_fp32_wrapper=False)
        if is_final and deadline.has_passed and trainer.state.global_step < steps:
            trial.left_out.append(f"the last {steps - trainer.state.global_step:,} steps of the fine-tuning")
        report.settings.pop(f"{name}: mean_pooling", None)  # The card would deny the pooling that the model has.
        return report


def _mean_length(trained: Trained, examples: list[Example], is_for_tags: bool) -> tuple[float, float]:
    """Return the tokens that the encoder reads for a text, and for a character. Windows read most tokens twice."""
    sample = examples[:: math.ceil(len(examples) / _TEXTS_MEASURED)]
    encoder = encoder_for(*trained)
    encoded = encoder.sentences(sample) if is_for_tags else encoder.texts(sample)
    window_size = trained.model.config.window_size
    length = fmean(max(len(text), 2 * len(text) - window_size, 1) for text in encoded)
    return length, length / _mean_characters(sample)


def _mean_characters(examples: list[Example]) -> float:
    return fmean(1 + sum(map(len, texts_of(example))) for example in examples)


def _token_cost(config: PreTrainedConfig, policy: Policy) -> float:
    return token_cost(getattr(config, "num_hidden_layers", policy.reference_layers), config.hidden_size, policy)


def _settled_cross_view(request: Request) -> bool | None:
    """Return whether the fine-tuning has the cross-view loss, or None if the plan may say. It may only for classes."""
    given = request.overrides.main.get("cross_view")
    if given is None and has_one_class_each(request.labelled.task):
        return None
    return bool(given) and request.raw is not None


def _without_tuning(load: Workload, request: Request) -> Workload:
    """Return the workload of a frozen encoder. Fine-tuning would teach it that a class with no label never occurs."""
    given = request.overrides.main
    if any(given.get(name) for name in ("max_steps", "num_train_epochs", "cross_view")):
        logger.warning("The encoder stays frozen, whatever the settings, until every class has a label.")
    return load._replace(given_steps=0)


def _workload(encoder: Encoder, raw: list[Example], policy: Policy) -> Workload:
    """Open the encoder, which proves that it can be used, and measure the texts in its tokens."""
    labelled = encoder.request.labelled
    trained = encoder.build()
    examples = labelled.examples
    if isinstance(labelled.task, Tagging):
        examples, _ = labelled.task.grouped_passages(examples)
    length, tokens_per_character = _mean_length(trained, examples or raw, labelled.task.by_word)
    arguments = encoder.stage().arguments(Path())
    load = Workload(
        labelled_texts=len(examples),
        labelled_length=length,
        token_cost=_token_cost(trained.model.model.backbone.config, policy),
        batch_size=arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps,
        has_pairs=getattr(trained.model.config, "reads_pairs", False),
        cross_view=_settled_cross_view(encoder.request),
        # A threshold's promise is of the model that was cross-validated.
        stays_frozen=rests_on_names(labelled, policy.texts) or encoder.request.setup.target_precision is not None,
    )
    if raw:
        raw_length = min(tokens_per_character * _mean_characters(raw), trained.tokenizer.model_max_length)
        load = load._replace(raw_texts=len(raw), raw_length=max(raw_length, 1))
    if unlabelled_classes(labelled):
        return _without_tuning(load, encoder.request)
    if arguments.max_steps >= 0:
        return load._replace(given_steps=arguments.max_steps)
    if "num_train_epochs" in encoder.request.overrides.main:
        return load._replace(given_steps=load.steps_for(arguments.num_train_epochs))
    return load


@dataclass(frozen=True)
class OpenedEncoder:
    """This is an encoder that is known to work, with what its plan is made from."""

    encoder: Encoder
    load: Workload


def _config_of(name: str, is_for_tags: bool) -> PreTrainedConfig:
    """Return the config of one of transformers' own models, or of one that `auto` has made from such for this task."""
    config = load_config(name)
    autos_own = PretrainedTaggerConfig if is_for_tags else SentenceEncoderConfig
    if isinstance(config, EncoderConfig) and not isinstance(config, autos_own):
        raise InputError(
            f"{name} is this package's {config.model_type} model. To train it, give it in place of `auto`."
        )
    return config


def open_encoder(request: Request, raw: list[Example], policy: Policy) -> OpenedEncoder | None:
    """Return the encoder that will be tried, if any. One that the user named must work; a default may be missing."""
    named = request.setup.encoder
    if named == NO_ENCODER:
        return None
    labelled = request.labelled
    is_for_tags = isinstance(labelled.task, Tagging)
    defaults = policy.tags.encoders if is_for_tags else policy.texts.encoders
    name = named or default_encoder(labelled.examples + raw, defaults, policy)
    # A mistake in the settings is no fault of the encoder's.
    Encoder(ModelSource(name, PRETRAINED, PreTrainedConfig()), request).stage().arguments(Path())
    try:
        encoder = Encoder(ModelSource(name, PRETRAINED, _config_of(name, is_for_tags)), request)
        return OpenedEncoder(encoder, _workload(encoder, raw, policy))
    except InputError as error:
        if named is not None:
            raise InputError(f"The encoder cannot be used: {error}\nName another, or pass --encoder none.") from None
        logger.warning(f"Continuing without an encoder, because it could not be loaded: {error}")
        return None
