"""A stage of training: its settings, and the one `Trainer` that runs it."""

import copy
import inspect
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback, TrainerState, TrainingArguments, set_seed

from .._signals import deferring_signals
from ..callbacks.averaging import WeightAveragingCallback
from ..callbacks.layer_groups import layer_groups
from ..callbacks.learning_rates import DiscriminativeLRCallback, SlantedTriangularLRCallback
from ..callbacks.plan import fine_tuning_plan
from ..callbacks.unfreezing import GradualUnfreezingCallback
from ..data.vocabulary import word_embeddings
from ..errors import InputError
from ..runs.budget import ENDLESS
from ..runs.guards import CheckpointMark, ProgressBar, Safeguards, SharedStatistics, last_whole_checkpoint, step_of
from ..runs.reports import Report, TrainerResult
from ..runs.run import Run
from .readers import reads, settings_of_absent_parts
from .request import ModelSource, Outcome, Request
from .settings import LENGTH_SETTINGS, Layers, Options, Settings, Values

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

VOCABULARY_OPTIONS = {"min_count", "max_vocab_size", "lowercase", "split_chinese"}
_LOGS_PER_STAGE = 50
_STEPS_BETWEEN_MPS_CLEARINGS = 50  # MPS keeps a compiled graph for each shape that it has met, until it is cleared.
# A callback of the user's takes the place of the preset's, and of the options that make it.
_CALLBACK_OPTIONS = {
    DiscriminativeLRCallback: ("discriminative_factor",),
    SlantedTriangularLRCallback: ("slanted_triangular", "cut_fraction", "ratio"),
    GradualUnfreezingCallback: ("gradual_unfreezing", "epochs_per_stage", "unfreezing_stages"),
    WeightAveragingCallback: ("average_decay",),
}


def new_trainer(*args: Any, **kwargs: Any) -> "Trainer":
    """Return a `BatchingTrainer`, which takes the arguments of `Trainer`."""
    from .trainers import BatchingTrainer  # `Trainer` takes seconds to import, which `predict` should not.

    return BatchingTrainer(*args, **kwargs)


def steps_per_epoch(trainer: "Trainer") -> int:
    return math.ceil(len(trainer.get_train_dataloader()) / trainer.args.gradient_accumulation_steps)


@contextmanager
def checking_settings() -> Iterator[None]:
    """Turn a library's `ValueError` about the settings into a message for the user."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The training settings do not work: {error}") from None


class Stage:
    """A stage is planned before anything is trained, and is not changed afterwards.

    A subclass names its own options by annotating `options`, and declares with `reads` those that it may not need.

    Args:
        request: What the stage is planned from.
        layers: The layers of the preset that apply.
        time_share: Under a time budget, the share of what is left that this stage may take.

    Attributes:
        config: The model's config as far as the settings decide it.
        fills_time: Whether it runs for longer than the preset asks, if a time budget allows.
        reads_pool: Whether it learns from the texts of labelled examples that are not trained on.
        reports_own_score: Whether it says how good its model is, or why it cannot.
        vector_stage: Trains the word vectors that start its embedding matrix.
        fixed_fields: The config fields that it sets by itself, whatever the user gave.
    """

    name: str
    options: Options
    fills_time = False
    reads_pool = False
    reports_own_score = False
    vector_stage: "Stage | None" = None
    fixed_fields: frozenset[str] = frozenset()

    def __init__(self, request: Request, layers: Layers, time_share: float = 1.0) -> None:
        source = request.source
        self.request = request
        self.method = source.method
        self.name = request.role.name or self.name
        self.time_share = time_share

        # settings.py describes this order.
        rules = request.setup.rules
        defaults = [values for name, values in layers.items() if name not in rules.skipped_layers]
        defaults += [request.role.defaults, dict(rules.settings)]
        options_class = self._options_class()
        self.settings = Settings.resolve(defaults, request.overrides.main, source.config_class, options_class)
        self.options = options_class(**self.settings.options)

        if source.built_config is not None:
            self.config = source.built_config
        elif source.is_new:
            self.config = self.settings.apply_to(source.config_class())
        else:
            self.config = self.settings.apply_to(copy.deepcopy(source.config))

    @classmethod
    def _options_class(cls) -> type[Options]:
        """Return the class with which the nearest base annotates `options`, as docs/architecture.md offers."""
        annotations = (inspect.get_annotations(base) for base in cls.__mro__)
        nearest, *inherited = [annotated["options"] for annotated in annotations if "options" in annotated]
        for base_options in inherited:
            if not issubclass(nearest, base_options):
                raise TypeError(f"The options of {cls.__name__} must derive from {base_options.__name__}.")
        return nearest

    def run(self, run: Run, source: ModelSource) -> Outcome:
        """Train a model from `source`, which is what the stage before has left, or else the request's."""
        raise NotImplementedError

    # The parts that a stage may have. `unread` calls each method that has `@reads`, and its overrides.

    def builds_model(self) -> bool:
        """Return False if the user brings the model and its tokenizer."""
        return self.request.source.built_config is None

    @reads("lowercase", "split_chinese")
    def builds_tokenizer(self) -> bool:
        return self.request.source.is_new and self.builds_model()

    @reads("min_count", "max_vocab_size")
    def adds_words(self) -> bool:
        """Return whether the vocabulary gains the frequent words of this stage's text."""
        return True

    @reads("optim", "optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm")
    def uses_optimizer(self) -> bool:
        return self.backpropagates()

    @reads("bf16", "fp16", "freeze_embeddings", "discriminative_factor", "gradual_unfreezing")
    def backpropagates(self) -> bool:
        return True

    @reads("train_sampling_strategy")
    def shuffles_examples(self) -> bool:
        return True

    @reads("label_smoothing_factor")
    def can_smooth_labels(self) -> bool:
        return False

    @reads("cut_fraction", "ratio")
    def has_slanted_schedule(self) -> bool:
        return self.options.slanted_triangular

    @reads("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps")
    def has_stock_schedule(self) -> bool:
        return not self.has_slanted_schedule()

    @reads("epochs_per_stage", "unfreezing_stages")
    def unfreezes_gradually(self) -> bool:
        return self.options.gradual_unfreezing

    @reads("num_train_epochs", "min_steps")
    def counts_epochs(self) -> bool:
        return self.settings.arguments.get("max_steps", -1) < 0

    def field_readers(self) -> list[type]:
        """Return the classes under which the method's `field_readers` list the config fields that this stage reads."""
        return [type(self)]

    def unread(self) -> set[str]:
        """Return the settings that have no effect on this stage, though it knows their names."""
        unread = settings_of_absent_parts(self, self.options)
        unread |= self.method.unread_fields(self.field_readers())
        unread |= self.fixed_fields
        for callback_class, options in _CALLBACK_OPTIONS.items():
            if self.is_replaced(callback_class):
                unread.update(options)
        return unread

    def is_replaced(self, callback_class: type[TrainerCallback]) -> bool:
        """Return whether the user has given a callback of this class, which takes the place of the stage's."""
        classes = [given if isinstance(given, type) else type(given) for given in self.request.callbacks]
        return any(issubclass(given, callback_class) for given in classes)

    def _users_callbacks(self) -> list[TrainerCallback]:
        """Return the user's callbacks. As in `Trainer`, a class stands for one with its default arguments."""
        callbacks = []
        for given in self.request.callbacks:
            if isinstance(given, type):
                callbacks.append(given())
            else:
                callbacks.append(given)
        return callbacks

    def values(self) -> Values:
        """Return every setting that the preset or the user gave, and that takes effect."""
        values = {**self.settings.config, **self.settings.options, **self.settings.arguments}
        unread = self.unread()
        return {name: value for name, value in values.items() if name not in unread}

    # What `--dry-run` shows.

    def title(self) -> str:
        return f"{self.name} ({self.method.name})"

    def choices(self) -> dict[str, str]:
        """Return what the planning has decided, beyond the settings."""
        return {}

    # The `Trainer`.

    def default_arguments(self) -> Values:
        """Return the `TrainingArguments` that hold where neither the preset nor the user says otherwise."""
        setup = self.request.setup
        return {
            "seed": setup.seed,
            "per_device_train_batch_size": 32,
            "per_device_eval_batch_size": 32,
            "save_steps": ENDLESS,  # `Safeguards` saves by the clock.
            "save_total_limit": 2,
            "disable_tqdm": True,
            "logging_nan_inf_filter": False,
            "dataloader_pin_memory": torch.cuda.is_available() and not self.request.uses_cpu,
            "report_to": "none",
            "torch_empty_cache_steps": _STEPS_BETWEEN_MPS_CLEARINGS if setup.device == "mps" else None,
        }

    def arguments(self, folder: Path) -> TrainingArguments:
        """Return the checked arguments of a `Trainer` that keeps its checkpoints in `folder`."""
        values = self.default_arguments() | dict(self.settings.arguments)
        if self.request.uses_cpu:
            values["use_cpu"] = True
        if not self.can_smooth_labels():
            values["label_smoothing_factor"] = 0.0
        with checking_settings():
            arguments = TrainingArguments(str(folder), **values)
            if min(arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps) < 1:
                raise ValueError("the batch size and the accumulation steps must be positive.")
            if not arguments.learning_rate >= 0:
                raise ValueError("the learning rate must not be negative.")
        # A batch has to reach one model whole, or state could not be carried from one to the next.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        return arguments

    def callbacks(self) -> list[TrainerCallback]:
        """Return the callbacks that the options ask for, except those that the user's replace."""
        options = self.options
        callbacks: list[TrainerCallback] = []
        if options.discriminative_factor != 1:
            callbacks.append(DiscriminativeLRCallback(options.discriminative_factor))
        if self.has_slanted_schedule():
            callbacks.append(SlantedTriangularLRCallback(options.cut_fraction, options.ratio))
        if self.unfreezes_gradually():
            callbacks.append(GradualUnfreezingCallback(options.epochs_per_stage, stages=options.unfreezing_stages))
        if options.average_decay:
            callbacks.append(WeightAveragingCallback(options.average_decay))
        return [callback for callback in callbacks if not self.is_replaced(type(callback))]

    def prepare(self, trainer: "Trainer") -> int:
        """Freeze what the options ask, and return the steps that the stage takes without a time limit."""
        if self.options.freeze_embeddings:
            word_embeddings(trainer.model).requires_grad_(False)
        if trainer.args.max_steps >= 0:
            return trainer.args.max_steps
        steps_for_epochs = math.ceil(trainer.args.num_train_epochs * steps_per_epoch(trainer))
        return max(steps_for_epochs, self.options.min_steps)

    def most_steps(self, trainer: "Trainer", preset_steps: int) -> float:
        """Return the steps that the stage takes however much time a budget leaves it."""
        if self.fills_time and not self.settings.has_given_length:
            return math.inf
        return preset_steps

    def schedule(self, trainer: "Trainer", steps: int, is_timed: bool = False) -> list[TrainerCallback]:
        """Fit `trainer` to a run of `steps`, and return the callbacks to add."""
        arguments = trainer.args
        epochs = steps / steps_per_epoch(trainer)
        is_set_by_epochs = arguments.max_steps < 0 and epochs == arguments.num_train_epochs
        if not is_set_by_epochs:
            arguments.max_steps = steps
        if "logging_steps" not in self.settings.arguments:
            arguments.logging_steps = max(steps // _LOGS_PER_STAGE, 1)
            # `TrainingArguments` had copied its own `logging_steps` to `eval_steps`.
            arguments.eval_steps = self.settings.arguments.get("eval_steps") or arguments.logging_steps

        callbacks = self.callbacks()
        for callback in callbacks:
            if is_timed and isinstance(callback, GradualUnfreezingCallback):
                # However little time there is, the lowest group gets its turn.
                longest_stage = epochs / (len(layer_groups(trainer.model)) + 1)
                callback.epochs_per_stage = min(callback.epochs_per_stage, longest_stage)
        callbacks += self._users_callbacks()
        if any(isinstance(callback, DiscriminativeLRCallback | GradualUnfreezingCallback) for callback in callbacks):
            logger.info(fine_tuning_plan(trainer.model, callbacks, arguments.learning_rate))
        return callbacks

    def fit(self, run: Run, name: str, trainer: "Trainer", time_share: float) -> Report:
        """Train within the budget, from the last checkpoint if there is one, and return a report under `name`."""
        if trainer.is_fsdp_enabled:
            raise InputError(
                "The commands cannot run under FSDP. Launch them without it, or give the callbacks to your own Trainer."
            )
        trainer.remove_callback(PrinterCallback)
        checkpoint = last_whole_checkpoint(Path(trainer.args.output_dir))
        preset_steps = self.prepare(trainer)
        if preset_steps <= 0:
            return Report()

        is_timed = run.budget.minutes is not None
        steps = preset_steps
        if is_timed:
            most_steps = self.most_steps(trainer, preset_steps)
            steps_done = 0 if checkpoint is None else step_of(checkpoint)
            steps = run.budget.plan_steps(trainer, time_share, most_steps, steps_done)
        if steps < preset_steps:
            logger.info(f"The time limit leaves {name} {steps:,} of its {preset_steps:,} steps.")
        elif is_timed and steps == most_steps and self.fills_time and not self.settings.has_given_length:
            logger.info(
                f"{name.capitalize()} will end early, after {steps:,} steps, since more would overfit this text. "
                "Add text, or set num_train_epochs."
            )
        callbacks = self.schedule(trainer, steps, is_timed)
        self._train(trainer, [*callbacks, ProgressBar(name.capitalize())], checkpoint)

        result = TrainerResult(trainer.state.log_history, preset_steps, self.values())
        settings = self._settings_for_card(trainer, result, was_cut_short=steps < preset_steps)
        return Report(settings={f"{name}: {key}": value for key, value in settings.items()}, results={name: result})

    def _settings_for_card(self, trainer: "Trainer", result: TrainerResult, was_cut_short: bool) -> Values:
        """Return the few settings that matter, and the user's. The training log has all."""
        settings: Values = {}
        if was_cut_short:
            settings["steps without the time limit"] = result.preset_steps
        settings["steps"] = f"{result.steps:,} ({result.steps / steps_per_epoch(trainer):.2f} epochs)"
        settings["learning_rate"] = trainer.args.learning_rate
        settings["per_device_train_batch_size"] = trainer.args.per_device_train_batch_size
        shown = self.settings.given - LENGTH_SETTINGS - {"min_steps"}
        return settings | {name: value for name, value in result.settings.items() if name in shown}

    def _train(self, trainer: "Trainer", callbacks: list[TrainerCallback], checkpoint: Path | None) -> None:
        if checkpoint is not None:
            if AutoTokenizer.from_pretrained(checkpoint).get_vocab() != trainer.processing_class.get_vocab():
                raise InputError(
                    f"{checkpoint} has another vocabulary, so the data has changed. Start again with --overwrite."
                )
            state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
            if state.global_step >= state.max_steps:
                # This stage had finished. Trainer would resume it with one step too many, so it is only loaded.
                trainer._load_from_checkpoint(state.best_model_checkpoint or str(checkpoint))
                trainer.state = state
                return
            logger.info(f"Resuming from step {state.global_step:,} of {state.max_steps:,}.")
        set_seed(self.request.setup.seed)
        with deferring_signals() as signals:
            for callback in [Safeguards(signals), SharedStatistics(), *callbacks, CheckpointMark()]:
                trainer.add_callback(callback)
            trainer.train(resume_from_checkpoint=None if checkpoint is None else str(checkpoint))
            if signals:
                logger.warning(f"Saved at step {trainer.state.global_step:,}. Continue by adding --resume.")
