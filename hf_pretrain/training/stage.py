"""A stage of training: its settings, and the one `Trainer` that runs it."""

import copy
import inspect
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback, TrainerState, TrainingArguments, set_seed

from .._signals import deferring_signals
from ..callbacks.averaging import WeightAveragingCallback
from ..callbacks.layer_groups import layer_groups
from ..callbacks.plan import fine_tuning_plan
from ..callbacks.ulmfit import DiscriminativeLRCallback, GradualUnfreezingCallback, SlantedTriangularLRCallback
from ..data.vocabulary import word_embeddings
from ..errors import InputError
from ..runs.budget import ENDLESS
from ..runs.guards import CheckpointMark, ProgressBar, Safeguards, SharedStatistics, last_whole_checkpoint, step_of
from ..runs.run import Run, StageResult
from .request import Request, Start, Trained
from .settings import Options, Settings, Values

if TYPE_CHECKING:
    from transformers import Trainer

logger = logging.getLogger(__name__)

_LOGS_PER_STAGE = 50
_LENGTHS = {"num_train_epochs", "max_steps", "min_steps"}
VOCABULARY_OPTIONS = {"min_count", "max_vocab_size", "lowercase", "split_chinese"}
_CALLBACK_OPTIONS = {
    DiscriminativeLRCallback: ("discriminative_factor",),
    SlantedTriangularLRCallback: ("slanted_triangular", "cut_fraction", "ratio"),
    GradualUnfreezingCallback: ("gradual_unfreezing", "epochs_per_stage", "unfreezing_stages"),
    WeightAveragingCallback: ("average_decay",),
}


def new_trainer(*args: Any, **kwargs: Any) -> "Trainer":
    from .trainers import BatchingTrainer  # `Trainer` takes seconds to import, which `predict` should not.

    return BatchingTrainer(*args, **kwargs)


def steps_per_epoch(trainer: "Trainer") -> int:
    return math.ceil(len(trainer.get_train_dataloader()) / trainer.args.gradient_accumulation_steps)


@contextmanager
def checking_settings() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The training settings do not work: {error}") from None


class Stage:
    """Planned before anything is trained. A subclass names its own options by annotating `options`.

    Attributes:
        config: The model's config as far as the settings decide it.
        time_share: Under a time budget, the share of what is left that this stage may take.
        fills_time: Whether it then runs for longer than the preset asks, if the time allows.
        reads_pool: Whether it learns from the texts of labelled examples that are not trained on.
        vector_stage: Trains the word vectors that start its embedding matrix.
    """

    name: str
    options: Options
    fills_time = False
    reads_pool = False
    vector_stage: "Stage | None" = None

    def __init__(self, request: Request, layers: Iterable[Values], given: Values, time_share: float = 1.0) -> None:
        self.request, self.method, self.time_share, start = request, request.start.method, time_share, request.start
        kind = next(filter(None, (inspect.get_annotations(cls).get("options") for cls in type(self).__mro__)))
        self.settings = Settings.resolve(layers, given, start.config_class, kind)
        self.options = kind(**self.settings.options)
        self.config = self.settings.apply_to(copy.deepcopy(start.config) or start.config_class())

    def run(self, run: Run, start: Start) -> Trained:
        """`start` is what the stage before has left, or else the request's."""
        raise NotImplementedError

    def unread(self) -> set[str]:
        """The settings of its own kinds that have no effect here."""
        options, arguments = self.options, self.settings.arguments
        cases = {
            ("lowercase", "split_chinese"): not self.request.start.is_new,
            ("cut_fraction", "ratio"): not options.slanted_triangular,
            ("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps"): options.slanted_triangular,
            ("epochs_per_stage", "unfreezing_stages"): not options.gradual_unfreezing,
            ("num_train_epochs", "min_steps"): arguments.get("max_steps", -1) >= 0,
            **{names: True for kind, names in _CALLBACK_OPTIONS.items() if self._is_replaced(kind)},
        }
        return {name for names, holds in cases.items() if holds for name in names}

    def _is_replaced(self, kind: type[TrainerCallback]) -> bool:
        return any(isinstance(callback, kind) for callback in self.request.callbacks)

    def values(self) -> Values:
        """Every setting that the preset or the user gave, and that takes effect."""
        values, unread = {**self.settings.config, **self.settings.options, **self.settings.arguments}, self.unread()
        return {name: value for name, value in values.items() if name not in unread}

    def default_arguments(self) -> Values:
        return {
            "seed": self.request.seed,
            "per_device_train_batch_size": 32,
            "per_device_eval_batch_size": 32,
            "save_steps": ENDLESS,  # `Safeguards` saves by the clock.
            "save_total_limit": 2,
            "disable_tqdm": True,
            "logging_nan_inf_filter": False,
            "dataloader_pin_memory": torch.cuda.is_available() and not self.request.uses_cpu,
            "report_to": "none",
            # MPS keeps a compiled graph for each shape that it has met, until this clears them.
            "torch_empty_cache_steps": 50 if self.request.device == "mps" else None,
        }

    def arguments(self, folder: Path) -> TrainingArguments:
        values = self.default_arguments() | dict(self.settings.arguments)
        values |= {"use_cpu": True} if self.request.uses_cpu else {}
        values |= {"label_smoothing_factor": 0.0} if "label_smoothing_factor" in self.unread() else {}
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
        options, callbacks = self.options, list[TrainerCallback]()
        if options.discriminative_factor != 1:
            callbacks.append(DiscriminativeLRCallback(options.discriminative_factor))
        if options.slanted_triangular:
            callbacks.append(SlantedTriangularLRCallback(options.cut_fraction, options.ratio))
        if options.gradual_unfreezing:
            callbacks.append(GradualUnfreezingCallback(options.epochs_per_stage, stages=options.unfreezing_stages))
        if options.average_decay:
            callbacks.append(WeightAveragingCallback(options.average_decay))
        return [callback for callback in callbacks if not self._is_replaced(type(callback))]

    def prepare(self, trainer: "Trainer") -> int:
        """Freeze what the options ask, and return the steps that the stage takes without a time limit."""
        if self.options.freeze_embeddings:
            word_embeddings(trainer.model).requires_grad_(False)
        steps = max(math.ceil(trainer.args.num_train_epochs * steps_per_epoch(trainer)), self.options.min_steps)
        return steps if trainer.args.max_steps < 0 else trainer.args.max_steps

    def schedule(self, trainer: "Trainer", steps: int, is_timed: bool = False) -> list[TrainerCallback]:
        """Fit `trainer` to a run of `steps`, and return the callbacks to add."""
        arguments, callbacks, epochs = trainer.args, self.callbacks(), steps / steps_per_epoch(trainer)
        if arguments.max_steps >= 0 or epochs != arguments.num_train_epochs:
            arguments.max_steps = steps
        if "logging_steps" not in self.settings.arguments:
            arguments.logging_steps = max(steps // _LOGS_PER_STAGE, 1)
            arguments.eval_steps = self.settings.arguments.get("eval_steps") or arguments.logging_steps
        for callback in callbacks:
            if is_timed and isinstance(callback, GradualUnfreezingCallback):
                # However little time there is, the lowest group gets its turn.
                callback.epochs_per_stage = min(
                    callback.epochs_per_stage, epochs / (len(layer_groups(trainer.model)) + 1)
                )
        callbacks += self.request.callbacks
        if any(isinstance(one, DiscriminativeLRCallback | GradualUnfreezingCallback) for one in callbacks):
            logger.info(fine_tuning_plan(trainer.model, callbacks, arguments.learning_rate))
        return callbacks

    def fit(self, run: Run, name: str, trainer: "Trainer", time_share: float) -> StageResult | None:
        """Train within the budget, from the last checkpoint if there is one. None if there are no steps to take."""
        trainer.remove_callback(PrinterCallback)
        checkpoint = last_whole_checkpoint(Path(trainer.args.output_dir))
        steps = preset_steps = self.prepare(trainer)
        if steps <= 0:
            return None
        if run.budget.minutes is not None:
            is_open = self.fills_time and not self.settings.given & {"num_train_epochs", "max_steps"}
            most, done = math.inf if is_open else steps, step_of(checkpoint) if checkpoint else 0
            steps = run.budget.plan_steps(trainer, time_share, most, done)
        callbacks = self.schedule(trainer, steps, run.budget.minutes is not None)
        self._train(trainer, [*callbacks, ProgressBar(name.capitalize())], checkpoint)

        result = run.results[name] = StageResult(trainer.state.log_history, preset_steps)
        basics = {key: getattr(trainer.args, key) for key in ("learning_rate", "per_device_train_batch_size")}
        listed: dict[str, Any] = {"steps without the time limit": preset_steps} if steps < preset_steps else {}
        listed["steps"] = f"{result.steps:,} ({result.steps / steps_per_epoch(trainer):.2f} epochs)"
        # A card has the few that matter, and the training log all.
        given = {key: value for key, value in self.values().items() if key in self.settings.given - _LENGTHS}
        run.facts.settings |= {f"{name}: {key}": value for key, value in (listed | basics | given).items()}
        run.reports.setdefault("settings", {})[name] = self.values()
        return result

    def _train(self, trainer: "Trainer", callbacks: list[TrainerCallback], checkpoint: Path | None) -> None:
        if checkpoint is not None:
            if AutoTokenizer.from_pretrained(checkpoint).get_vocab() != trainer.processing_class.get_vocab():
                raise InputError(
                    f"{checkpoint} has another vocabulary, so the data has changed. Start again with --overwrite."
                )
            state = TrainerState.load_from_json(str(checkpoint / "trainer_state.json"))
            if state.global_step >= state.max_steps:
                # Trainer would take one step more.
                trainer._load_from_checkpoint(state.best_model_checkpoint or str(checkpoint))
                trainer.state = state
                return
            logger.info(f"Resuming from step {state.global_step:,} of {state.max_steps:,}.")
        set_seed(self.request.seed)
        with deferring_signals() as signals:
            for callback in [Safeguards(signals), SharedStatistics(), *callbacks, CheckpointMark()]:
                trainer.add_callback(callback)
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
            if signals:
                logger.warning(f"Saved at step {trainer.state.global_step:,}. Continue by adding --resume.")
