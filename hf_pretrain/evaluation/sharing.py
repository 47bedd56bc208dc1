"""Sharing a model's batches between the processes of a launcher.

The first process leads: it runs the whole command as it would alone, and alone reads and writes. The others are
helpers, which get a copy of the model and some of its batches. Accelerate is not told of them.
"""

import io
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from transformers import PreTrainedModel

from ..base.configuration_base import VectorConfig

logger = logging.getLogger(__name__)

Batch = Mapping[str, Tensor]
Compute = Callable[..., Any]
Message = dict[str, Any]

LEADER = 0
_LONGEST_WAIT = timedelta(days=30)  # A helper waits while the leader trains. If the leader dies, the wait ends at once.


class Channel:
    """A channel carries tensors and plain values between the processes that a launcher has started."""

    def __init__(self) -> None:
        store, self.rank, self.size = next(distributed.rendezvous("env://"))
        own_store = distributed.PrefixStore("hf_pretrain", store)
        self._group: Any = distributed.ProcessGroupGloo(own_store, self.rank, self.size, _LONGEST_WAIT)
        self.local_rank = int(os.environ.get("LOCAL_RANK", self.rank))

    def send(self, message: Message, rank: int) -> None:
        content = io.BytesIO()
        torch.save(message, content)
        data = torch.frombuffer(content.getbuffer(), dtype=torch.uint8)
        for part in (torch.tensor([len(data)]), data):
            self._group.send([part], rank, 0).wait()

    def receive(self, rank: int) -> Message:
        length = torch.zeros(1, dtype=torch.long)
        self._group.recv([length], rank, 0).wait()
        data = torch.empty(int(length), dtype=torch.uint8)
        self._group.recv([data], rank, 0).wait()
        return torch.load(io.BytesIO(data.numpy().data), map_location="cpu", weights_only=True)


def _describe(compute: Compute, model: PreTrainedModel) -> Message | None:
    """Return the names by which a helper finds a method of the model, or a `partial` of a function on the model."""
    if getattr(compute, "__self__", None) is model:
        return {"method": compute.__name__}
    if isinstance(compute, partial) and compute.args == (model,):
        return {"module": compute.func.__module__, "function": compute.func.__name__, "options": compute.keywords}
    return None


class Leader:
    """This is the first process's side of the work. `Leader.current` is None unless a command has helpers."""

    current: "Leader | None" = None

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._helpers = range(LEADER + 1, channel.size)
        self._model: PreTrainedModel | None = None
        self._unsent: Message | None = None

    def offer(self, model: PreTrainedModel | None, is_quantized: bool = False) -> None:
        """Share the batches of this model from now on. Its weights must not change, though it may yet be quantized."""
        self._model = None
        self._unsent = None
        if model is None or isinstance(model.config, VectorConfig):  # Looking words up is faster than sending them.
            return
        self._model = model
        self._unsent = {
            "class": type(model).__name__,
            "config": model.config.to_json_string(use_diff=False),
            "weights": dict(model.state_dict()),
            "device": model.device.type,
            "is_quantized": is_quantized,
        }

    def offer_copy(self, model: PreTrainedModel, in_int8: PreTrainedModel) -> None:
        """Share the batches of a quantized copy. The helpers make theirs from the model, since it cannot be sent."""
        self.offer(model, is_quantized=True)
        self._model = in_int8

    def map(
        self, run: Callable[[Batch], Any], batches: Sequence[Batch], model: PreTrainedModel, compute: Compute
    ) -> list[Any]:
        """Return `run(batch)` for each batch. The helpers take their shares if they can `compute` the same."""
        description = _describe(compute, model)
        is_bf16 = torch.is_autocast_enabled(model.device.type)
        if model is not self._model or description is None or len(batches) <= 1:
            return list(map(run, batches))
        size = self._channel.size
        work = {"compute": description, "model": self._unsent, "bf16": is_bf16}
        self._unsent = None
        for rank in self._helpers:
            self._channel.send(work | {"batches": list(batches[rank::size])}, rank)
        outputs: list[Any] = [None] * len(batches)
        try:
            outputs[LEADER::size] = map(run, batches[LEADER::size])
        finally:
            answers = {rank: self._channel.receive(rank) for rank in self._helpers}
        for rank, answer in answers.items():
            if "error" in answer:
                logger.warning(f"Process {rank} cannot run the model ({answer['error']}), so the first works alone.")
                self.offer(None)
                answer["outputs"] = map(run, batches[rank::size])
            outputs[rank::size] = answer["outputs"]
        return outputs

    def dismiss(self) -> None:
        """Let the helpers exit."""
        for rank in self._helpers:
            self._channel.send({}, rank)


def offer_to_helpers(model: PreTrainedModel | None, is_quantized: bool = False) -> None:
    """Call `Leader.offer`, if this command has helpers."""
    if Leader.current is not None:
        Leader.current.offer(model, is_quantized)


@contextmanager
def shared_with_helpers(model: PreTrainedModel, in_int8: PreTrainedModel | None = None) -> Iterator[None]:
    """Share the batches of the model, or of its quantized copy, during the block, after which it may be trained."""
    if Leader.current is not None and in_int8 is not None:
        Leader.current.offer_copy(model, in_int8)
    else:
        offer_to_helpers(model)
    try:
        yield
    finally:
        offer_to_helpers(None)
