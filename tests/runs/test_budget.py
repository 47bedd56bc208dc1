"""The budget, on a clock that the test moves."""

import math

import pytest
from toy import reviews
from transformers import TrainerCallback

import hf_pretrain
from hf_pretrain.hub.loading import load_model
from hf_pretrain.runs.budget import Budget, Deadline, OutOfTime


class Clock(TrainerCallback):
    """Every step of training takes two seconds."""

    seconds = 1000.0

    def __call__(self):
        return self.seconds

    def on_step_begin(self, *args, **kwargs):
        self.seconds += 2


def test_time_that_was_spent_before_a_resumption_counts_once():
    clock = Clock()
    budget = Budget(2, clock)
    clock.seconds += 10
    assert budget.seconds_left == 110
    for spent_before, left in ((50, 70), (50, 70), (20, 70)):
        budget.restore(spent_before)
        assert budget.seconds_left == left
    assert Budget(None, clock).seconds_left == math.inf


def test_a_deadline_passes():
    clock = Clock()
    deadline = Deadline(3, clock)
    clock.seconds += 3
    deadline.check()
    clock.seconds += 1
    with pytest.raises(OutOfTime):
        deadline.check()


@pytest.mark.parametrize(("most_steps", "expected"), [(math.inf, 26), (12, 12)])
def test_the_steps_fit_their_share_of_the_time(most_steps, expected, saved, tmp_path):
    """Timing takes four steps. Half of the 112 seconds that are left, less a twentieth, then hold 26 steps."""
    clock = Clock()
    model, tokenizer = load_model(saved("lm-lstm", "classification"), "cpu")
    trainer = hf_pretrain.make_trainer(model, tokenizer, reviews(9), out=tmp_path, size="tiny", callbacks=[clock])
    assert Budget(2, clock).plan_steps(trainer, 0.5, most_steps, steps_done=0) == expected
