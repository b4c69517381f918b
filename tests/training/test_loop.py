import itertools
from typing import NamedTuple

import pytest

from pennylane_symreg.training import loop
from pennylane_symreg.training.loop import TrainingRun, run_steps


class CounterState(NamedTuple):
    step: int


def increment_step(state):
    return CounterState(state.step + 1), (float(state.step), None)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_interrupted_run_saves_last_completed_step(error):
    def fail_at_step_3(state):
        if state.step == 3:
            raise error
        return increment_step(state)

    run = TrainingRun(CounterState(0))
    saved_steps = []
    with pytest.raises(error):
        run_steps(fail_at_step_3, run, 10, save=lambda: saved_steps.append(run.state.step))
    assert run.state.step == 3
    assert len(run.records) == 3
    assert saved_steps == [3]


def test_slow_run_saves_every_step(monkeypatch):
    clock = itertools.count(step=2)
    monkeypatch.setattr(loop, "monotonic", lambda: next(clock))
    run = TrainingRun(CounterState(0))
    saved_steps = []
    run_steps(increment_step, run, 3, save=lambda: saved_steps.append(run.state.step))
    assert saved_steps == [1, 2, 3, 3]


def test_nan_loss_raises_and_discards_step():
    losses = [1, 2, float("nan")]

    def take_step(state):
        return CounterState(state.step + 1), (losses[state.step],)

    run = TrainingRun(CounterState(0))
    with pytest.raises(FloatingPointError, match="at step 2"):
        run_steps(take_step, run, 3)
    assert run.state.step == 2
    assert run.records == [(1,), (2,)]


def test_callback_stops_run():
    run = TrainingRun(CounterState(0))
    run_steps(increment_step, run, 10, callback=lambda run: run.state.step == 4)
    assert run.state.step == 4


@pytest.mark.parametrize(("progress", "expect_bar"), [(True, True), (None, False), (False, False)])
def test_short_run_shows_progress_bar_only_on_request(capsys, progress, expect_bar):
    run_steps(increment_step, TrainingRun(CounterState(0)), 5, progress=progress)
    has_bar = "5/5" in capsys.readouterr().err
    assert has_bar == expect_bar
