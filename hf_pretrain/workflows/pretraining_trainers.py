"""What `make_trainer` does for a model with a pre-training head."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from transformers import PreTrainedModel, Trainer, TrainerCallback

from ..callbacks.layer_groups import without_peft
from ..data.corpus import Corpus
from ..data.encoding import UNKNOWN_IN_TRAINING
from ..data.examples import read_texts
from ..data.records import Columns
from ..data.sources import Source, describe
from ..errors import InputError
from ..hub.loading import head_of
from ..training.method import Method
from ..training.pretraining import Pretraining, require_text
from ..training.request import Request, Trained
from ..training.stage import checking_settings
from .planning import check_plan

logger = logging.getLogger(__name__)


class TrainerData(NamedTuple):
    """These are the data arguments of `make_trainer`."""

    train: Source
    evaluation: Source | None
    unlabeled: Source | None
    columns: Columns


class _AfterTraining(TrainerCallback):
    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._finish()


def _stage_for(trained: Trained, request: Request) -> Pretraining:
    """Return the stage that pre-trains the model's head."""
    method = cast(Method, request.source.method)
    name = type(without_peft(trained.model)).__name__
    head = head_of(trained.model.config)
    if head and method.pretraining is not None:
        stage = method.plan_pretraining(request)
        if stage.head == head:
            return stage
    raise InputError(
        f"{name} has no task head, and none that is pre-trained here. Load it with a class such as "
        "AutoModelForSequenceClassification or AutoModelForCausalLM, or make it with `new_model`."
    )


def _corpus(stage: Pretraining, trained: Trained, source: Source, columns: Columns, split: str) -> Corpus:
    corpus = stage.corpus_for_training(read_texts(source, columns, split), trained.tokenizer)
    require_text(corpus, describe(source))
    return corpus


def _has_word_counts(model: PreTrainedModel) -> bool:
    return any(name.endswith(".counts") and bool(values.any()) for name, values in model.named_buffers())


def _evaluate_on(corpus: Corpus, trainer: Trainer, stage: Pretraining) -> None:
    """Make `trainer.evaluate()` give the loss on the corpus."""
    trainer.eval_dataset = stage.make_trainer(
        trainer.model, trainer.processing_class, corpus, trainer.args
    ).train_dataset
    # These batches need no `labels` for their loss, and the logits of a whole text would fill the memory.
    trainer.label_names = []
    trainer.can_return_loss = True
    trainer.args.prediction_loss_only = True


def pretraining_trainer(
    trained: Trained, request: Request, data: TrainerData, out: Path
) -> tuple[Pretraining, Trainer]:
    """Return the model's pre-training stage, and its `Trainer` on the text."""
    model, tokenizer = trained
    stage = _stage_for(trained, request)
    if data.unlabeled is not None or data.columns.label is not None:
        raise InputError(
            "A pre-training head reads only the texts of train_dataset. Leave out unlabeled and label_column."
        )
    if data.evaluation is not None and not stage.has_perplexity:
        raise InputError(f"{stage.method.name} has no held-out loss. Leave out eval_dataset.")
    check_plan(request, [stage])

    corpus = _corpus(stage, trained, data.train, data.columns, "train")
    unknown = corpus.share_of(tokenizer.unk_token_id)
    if unknown > UNKNOWN_IN_TRAINING and corpus.spelt is None:
        logger.warning(f"{unknown:.0%} of the tokens are unknown. `pretrain` would add their words to the vocabulary.")
    if not (request.source.is_new and _has_word_counts(model)):  # `new_model` has already counted the text.
        stage.observe(model, corpus)

    arguments = stage.arguments(out)
    # `Trainer` refuses to be made with a strategy and no data, which it gets afterwards.
    eval_strategy = arguments.eval_strategy
    if data.evaluation is not None:
        arguments.eval_strategy = "no"
    with checking_settings():
        trainer = stage.make_trainer(model, tokenizer, corpus, arguments)
    if data.evaluation is not None:
        _evaluate_on(_corpus(stage, trained, data.evaluation, data.columns, "validation"), trainer, stage)
    arguments.eval_strategy = eval_strategy
    trainer.add_callback(_AfterTraining(partial(stage.after_training, model, tokenizer, corpus)))
    return stage, trainer
