"""What each process of a launcher does in a command whose batches are shared. `evaluation/sharing.py` leads."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

import torch
import transformers
from transformers import AutoConfig, PreTrainedModel
from transformers.initialization import no_init_weights

from ..errors import cause_of
from ..evaluation.inference import run_batch
from ..evaluation.sharing import LEADER, Channel, Compute, Leader, Message
from ..hub.loading import model_classes
from ..serving.int8 import quantize


@contextmanager
def leading() -> Iterator[bool]:
    """Yield whether this process is to run the command. Any other has by then helped it to the end."""
    channel = Channel()
    if channel.rank != LEADER:
        _help(channel)
        yield False
        return
    leader = Leader(channel)
    Leader.current = leader
    try:
        yield True
    finally:
        Leader.current = None
        with suppress(RuntimeError):  # A signal may have ended the helpers first.
            leader.dismiss()


def _help(channel: Channel) -> None:
    """Run the leader's batches until it has no more."""
    model: PreTrainedModel  # The first work brings it.
    while True:
        work = channel.receive(LEADER)
        if not work:
            return
        try:
            if work["model"] is not None:
                model = _copy_of_model(work["model"], channel.local_rank)
            compute = _compute(work["compute"], model)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=work["bf16"]):
                answer: Message = {"outputs": [run_batch(model, compute, batch) for batch in work["batches"]]}
        except Exception as error:  # The leader then runs these batches, and reports any fault of the data.
            answer = {"error": cause_of(error)}
        channel.send(answer, LEADER)


def _copy_of_model(sent: Message, local_rank: int) -> PreTrainedModel:
    config = AutoConfig.for_model(**json.loads(sent["config"]))
    ours = {model_class.__name__: model_class for model_class in model_classes(config).values()}
    model_class = ours.get(sent["class"]) or getattr(transformers, sent["class"])
    with no_init_weights():
        model = model_class(config)
    model.load_state_dict(sent["weights"])
    if sent["is_quantized"]:
        quantize(model)
    if sent["device"] != "cpu":
        model.to(torch.device(sent["device"], local_rank))
    return model.eval()


def _compute(description: Message, model: PreTrainedModel) -> Compute:
    if "method" in description:
        return getattr(model, description["method"])
    function = getattr(import_module(description["module"]), description["function"])
    return partial(function, model, **description["options"])
