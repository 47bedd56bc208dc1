"""The commands under `torchrun`, with two CPU processes on loopback."""

import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import LOOPBACK, TOY_TASKS, python, reviews, two_processes
from transformers import Trainer

import hf_pretrain
from hf_pretrain.data.batches import Batches
from hf_pretrain.data.writing import write_results
from hf_pretrain.hub.loading import load_model
from hf_pretrain.models.registry import METHODS
from hf_pretrain.runs.folder import RunFolder
from hf_pretrain.runs.guards import ProgressBar

pytestmark = pytest.mark.xdist_group("processes")
RUNS = [*METHODS, "multi-task", "timed", "self-trained"]
RESUMED = ["cvt", "ulmfit"]


@given(st.integers(3, 60), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_an_epoch_holds_every_example_once_and_all_take_equal_steps(count, size, ranks, by_length):
    def batches(rank):
        arguments = {"seed": 1, "train_batch_size": size, "process_index": rank, "world_size": ranks}
        return Batches(count, type("Arguments", (), arguments), range(count) if by_length else ())

    dealt = [list(batches(rank)) for rank in range(ranks)]
    assert sorted(index for own in dealt for batch in own for index in batch) == list(range(count))
    assert {len(own) for own in dealt} == {len(batches(0))}
    assert all(1 <= len(batch) <= size + 1 for own in dealt for batch in own)


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launched")
    two_processes(__file__, folder)
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_ranks_end_with_equal_weights_and_one_of_them_writes(name, launched):
    first, second = (torch.load(launched / f"{name}-{rank}.pt") for rank in range(2))
    assert len(first["stages"]) == (1 if name in ("cvt", "multi-task") else 2)
    torch.testing.assert_close(first["stages"], second["stages"], rtol=0, atol=0)
    torch.testing.assert_close(load_model(launched / name)[0].cpu().state_dict(), first["stages"][-1], rtol=0, atol=0)
    assert (first["saves"], second["saves"]) == (1, 0)
    assert not (launched / name / "checkpoints").exists()


def test_every_method_learns_from_half_as_many_steps(method, launched):
    assert hf_pretrain.evaluate(launched / method.name, reviews(40, seed=1))["accuracy"] > 0.9
    last = json.loads((launched / method.name / "training_log.json").read_text())["fine-tuning"][-1]
    assert last["step"] == 10 * 4  # 101 examples in batches of 2 x 16


@pytest.mark.parametrize("name", RESUMED)
def test_two_processes_resume_to_the_same_weights(name, launched):
    assert len({(launched / f"{name}-{how}" / "model.safetensors").read_bytes() for how in ("whole", "resumed")}) == 1


def test_two_nodes_train_one_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    write_results(reviews(101), tmp_path / "train.jsonl")
    command = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    train = (
        "-m hf_pretrain train lm-lstm --train train.jsonl --unlabeled train.jsonl --size tiny --out model --device cpu"
    )
    train += " --set num_train_epochs=10 --set per_device_train_batch_size=16"

    def node(rank):
        return python(*command, f"--node-rank={rank}", *train.split(), cwd=tmp_path, GLOO_SOCKET_IFNAME=LOOPBACK)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(node, range(2)))
    assert hf_pretrain.evaluate(tmp_path / "model", reviews(40, seed=1))["accuracy"] > 0.9
    assert json.loads((tmp_path / "model" / "training_log.json").read_text())["fine-tuning"][-1]["step"] == 10 * 4


def break_and_resume(name, folder):
    def train(how, **options):
        each = {"max_steps": 7, "save_steps": 3, "per_device_train_batch_size": 4}
        early = {f"pretrain.{key}": value for key, value in each.items()} if METHODS[name].pretraining else {}
        options |= {"unlabeled": reviews(60, 1), "size": "tiny", "set": each | early}
        hf_pretrain.train(name, reviews(20), folder / f"{name}-{how}", **options)

    train("whole")
    with patch.object(ProgressBar, "on_step_end", side_effect=[None] * 4 + [MemoryError]), pytest.raises(MemoryError):
        train("resumed")
    with patch.object(ProgressBar, "on_step_end", return_value=None) as stepped:
        train("resumed", resume=True)
    assert stepped.call_count == 4 + 7 * bool(METHODS[name].pretraining)


def run_everything(folder):
    for name in RESUMED:
        break_and_resume(name, folder)
    record, train, publish = {}, Trainer.train, RunFolder.publish

    def recording_train(self, **options):
        assert self.args.world_size == 2
        result = train(self, **options)
        if self.args.max_steps < 10**9:
            record["stages"].append({name: value.cpu().clone() for name, value in self.model.state_dict().items()})
        return result

    def recording_publish(self, write):
        return publish(self, lambda folder: record.update(saves=record["saves"] + 1) or write(folder))

    Trainer.train, RunFolder.publish = recording_train, recording_publish
    special = {
        "multi-task": {"model": "cvt", "task": "tagging,parsing", "train": TOY_TASKS["parsing"][1](101)},
        "timed": {"model": "lm-lstm", "minutes": 0.03},
        "self-trained": {"model": "word2vec", "self_train": True},
    }
    for name in RUNS:
        record |= {"stages": [], "saves": 0}
        settings = {"num_train_epochs": 10 if name in METHODS else 1, "per_device_train_batch_size": 16}
        options = {"model": name, "train": reviews(101), "set": settings | {"self_training_rounds": 1}}
        hf_pretrain.train(**options | special.get(name, {}), out=folder / name, unlabeled=reviews(201, 1), size="tiny")
        torch.save(record, folder / f"{name}-{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    run_everything(Path(sys.argv[1]))
