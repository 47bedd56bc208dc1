"""Runs that are killed outright, at the worst moments."""

import json
import os
import shutil
import signal
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from toy import python, reviews

import hf_pretrain
from hf_pretrain.models.registry import METHODS
from hf_pretrain.runs import budget
from hf_pretrain.runs.guards import ProgressBar

pytestmark = pytest.mark.xdist_group("long runs")


def run(name, out, **options):
    each = {"max_steps": 6, "save_steps": 2, "per_device_train_batch_size": 4}
    early = {f"pretrain.{key}": value for key, value in each.items()} if METHODS[name].pretraining else {}
    settings = each | early | {"threads": 1}
    hf_pretrain.train(name, reviews(20), out, unlabeled=reviews(60, seed=1), size="tiny", set=settings, **options)
    return (out / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork and SIGKILL")
    folder = tmp_path_factory.mktemp("killed")
    python(__file__, folder)
    return folder


def test_a_run_killed_while_saving_resumes_to_the_same_weights(method, killed, tmp_path):
    (stage,) = (killed / method.name / "checkpoints").glob("*ing")
    assert [(stage / f"checkpoint-{step}" / "optimizer.pt").exists() for step in (2, 4)] == [True, False]
    assert run(method.name, killed / method.name, resume=True) == run(method.name, tmp_path)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_dying_at_any_change_to_the_folder_loses_nothing(tmp_path, monkeypatch):
    changes, death = count(), -1

    def mortal(function):
        def wrapper(*args, **kwargs):
            # Once dead, it stays dead through every `finally`.
            if next(changes) >= death >= 0:
                raise Killed
            return function(*args, **kwargs)

        return wrapper

    for owner, name in ((Path, "touch"), (Path, "rename"), (Path, "replace"), (shutil, "rmtree")):
        monkeypatch.setattr(owner, name, mortal(getattr(owner, name)))
    expected, total = run("ulmfit", tmp_path / "whole"), next(changes)
    for moment in {*range(0, total, 6), *range(total - 4, total)}:
        changes, death = count(), moment
        with pytest.raises(Killed):
            run("ulmfit", tmp_path / str(moment))
        death = -1
        assert run("ulmfit", tmp_path / str(moment), resume=True) == expected, moment


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' threads are not reached")
def test_every_thread_flushes_denormals_in_training_and_none_does_afterwards(tmp_path, monkeypatch):
    def count_denormals(*arguments, **options):
        counts.append(int((torch.full((10**5,), 1e-30) * 1e-10).count_nonzero()))

    counts, threads = [], torch.get_num_threads()
    monkeypatch.setattr(ProgressBar, "on_step_end", count_denormals)
    torch.set_num_threads(2)
    try:
        count_denormals()
        hf_pretrain.train("lm-lstm", reviews(20), tmp_path, size="tiny", set={"max_steps": 1})
        count_denormals()
    finally:
        torch.set_num_threads(threads)
    assert counts == [10**5, 0, 10**5]


def test_a_resumed_run_keeps_its_plan_and_the_time_that_was_left(tmp_path, monkeypatch):
    def timed(out, **options):
        settings = {"pretrain.save_steps": 5, "max_steps": 999}
        hf_pretrain.train(
            "lm-lstm", reviews(20), out, unlabeled=reviews(60), size="tiny", minutes=1, set=settings, **options
        )
        return [
            log[-1]["step"]
            for log in json.loads((out / "training_log.json").read_text()).values()
            if isinstance(log, list)
        ]

    def step(self, args, state, control, **kwargs):
        clock[0] += 2
        if state.global_step == death:
            raise Killed

    clock, death = [0.0], None
    monkeypatch.setattr("hf_pretrain.workflows.fine_tuning.Budget", partial(budget.Budget, clock=lambda: clock[0]))
    monkeypatch.setattr(budget, "_seconds_per_step", lambda *arguments: 2.0)
    monkeypatch.setattr(ProgressBar, "on_step_end", step)
    assert timed(tmp_path / "whole") == [19, 10]
    death = 12
    with pytest.raises(Killed):
        timed(tmp_path / "broken")
    death = None
    clock[0] += 5000
    assert timed(tmp_path / "broken", resume=True) == [19, 10]


def kill_each_method_while_saving(folder):
    save = torch.save

    def fatal_save(value, path, *args, **kwargs):
        if "checkpoint-4" in str(path):
            os.kill(os.getpid(), signal.SIGKILL)
        save(value, path, *args, **kwargs)

    torch.save = fatal_save
    assert hf_pretrain.train
    for name in METHODS:
        if (child := os.fork()) == 0:
            try:
                run(name, folder / name)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


if __name__ == "__main__":
    kill_each_method_while_saving(Path(sys.argv[1]))
