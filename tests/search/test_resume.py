import multiprocessing
import os
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import FitFailedWarning

import pennylane_symreg as sr
from pennylane_symreg._core.storage import read_file
from pennylane_symreg.errors import CheckpointError
from pennylane_symreg.search import candidates
from pennylane_symreg.search.rounds import Search

FIXTURES = Path(__file__).parents[1] / "fixtures"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and limits")


def count_saved_rounds(directory):
    state_path = directory / "state.npz"
    if not state_path.exists():
        return 0
    return len(read_file(state_path)["state"].rounds)


@contextmanager
def run_in_subprocess(search, data):
    """Fit `search` to `data` without end. Yield the process once it has saved a new round."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pennylane_symreg.estimators"])
    initial_round_count = count_saved_rounds(search.checkpoint)
    search.set_params(n_iterations=10**6)
    process = context.Process(target=search.fit, args=data)
    process.start()
    try:
        while count_saved_rounds(search.checkpoint) == initial_round_count:
            assert process.is_alive()
            time.sleep(0.005)
        yield process
    finally:
        process.kill()
        process.join()


def assert_resumes_exactly(create_search, data, directory, get_results):
    n_iterations = count_saved_rounds(directory) + 1
    resumed = create_search(n_iterations=n_iterations, checkpoint=directory).fit(*data)
    expected = create_search(n_iterations=n_iterations).fit(*data)
    assert get_results(resumed) == get_results(expected)
    assert {file.name for file in directory.iterdir()} <= {"lock", "state.npz"}


@linux_only
def test_resume_after_sigkill_and_sigint(create_search, digits, get_results, tmp_path):
    delays = np.random.default_rng(0).uniform(0, 0.05, 6)
    for delay, signal_number in zip(delays, [signal.SIGKILL, signal.SIGINT] * 3, strict=True):
        with run_in_subprocess(create_search(checkpoint=tmp_path), digits) as process:
            time.sleep(delay)
            round_count = count_saved_rounds(tmp_path)
            for _ in range(10):  # Python drops a Ctrl-C that arrives in a garbage collection hook.
                if process.is_alive():
                    os.kill(process.pid, signal_number)
                    process.join(3)
            assert not process.is_alive()
            assert count_saved_rounds(tmp_path) >= round_count
    assert_resumes_exactly(create_search, digits, tmp_path, get_results)


@linux_only
def test_failed_write_preserves_last_round(create_search, digits, get_results, tmp_path):
    import resource

    with run_in_subprocess(create_search(checkpoint=tmp_path), digits) as process:
        max_file_size = (tmp_path / "state.npz").stat().st_size + 5000
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
        process.join()
        assert process.exitcode == 1
    assert_resumes_exactly(create_search, digits, tmp_path, get_results)


@linux_only
def test_locked_checkpoint_raises(create_search, digits, tmp_path):
    with run_in_subprocess(create_search(checkpoint=tmp_path), digits) as process:
        with pytest.raises(CheckpointError, match="Another run holds"):
            create_search(checkpoint=tmp_path).fit(*digits)
        assert process.is_alive()


@pytest.mark.parametrize(
    "options", [{}, {"preset": "paper"}, {"method": "random"}], ids=["default", "paper", "random"]
)
def test_resume_with_any_round_count_matches_uninterrupted_run(
    create_search, digits, get_results, tmp_path, options
):
    for n_iterations in (0, 3, 1, 3):
        resumed = create_search(n_iterations=n_iterations, checkpoint=tmp_path, **options).fit(
            *digits
        )
        expected = create_search(n_iterations=n_iterations, **options).fit(*digits)
        assert get_results(resumed) == get_results(expected)


def test_finished_search_resumes_without_training(
    create_search, digits, get_results, tmp_path, monkeypatch
):
    original = create_search(checkpoint=tmp_path, random_state=None).fit(*digits)
    monkeypatch.setattr(candidates, "_CandidateTrainer", None)
    resumed = create_search(checkpoint=tmp_path, random_state=None).fit(*digits)
    assert get_results(resumed) == get_results(original)


def test_time_limit_stops_between_rounds(create_search, digits, get_results, tmp_path):
    stopped_search = create_search(time_limit=0, checkpoint=tmp_path).fit(*digits)
    assert stopped_search.stop_reason_ == "time_limit"
    assert get_results(stopped_search) == get_results(create_search(n_iterations=0).fit(*digits))
    resumed = create_search(checkpoint=tmp_path).fit(*digits)
    assert get_results(resumed) == get_results(create_search().fit(*digits))


@pytest.mark.parametrize(
    "change",
    [{"n_gates": 5}, {"random_state": 1}, {"gate_cost": 0.1}, {"batch_size": 5}, {"strength": 0.1}],
    ids=lambda change: next(iter(change)),
)
def test_changed_settings_raise_and_preserve_checkpoint(create_search, digits, tmp_path, change):
    create_search(checkpoint=tmp_path).fit(*digits)
    content = (tmp_path / "state.npz").read_bytes()
    with pytest.raises(CheckpointError, match=next(iter(change))):
        create_search(checkpoint=tmp_path, **change).fit(*digits)
    assert (tmp_path / "state.npz").read_bytes() == content


def test_changed_data_raises(create_search, digits, tmp_path):
    X, y = digits
    create_search(checkpoint=tmp_path).fit(X, y)
    X_changed = X.copy()
    X_changed[5] += 1
    X_unlabeled = X[:3]
    for data in [(X_changed, y), (X, y[::-1]), (X, y, X_unlabeled)]:
        with pytest.raises(CheckpointError, match="other data"):
            create_search(checkpoint=tmp_path).fit(*data)


def test_failed_rounds_not_saved(create_search, digits, get_results, tmp_path, monkeypatch):
    create_search(n_iterations=0, checkpoint=tmp_path).fit(*digits)
    with monkeypatch.context() as patch, pytest.warns(FitFailedWarning):
        patch.setattr(candidates, "train_circuit", None)
        create_search(checkpoint=tmp_path).fit(*digits)
    resumed = create_search(checkpoint=tmp_path).fit(*digits)
    assert get_results(resumed) == get_results(create_search().fit(*digits))


def test_warm_start_after_interrupt_and_load(
    create_search, digits, get_results, tmp_path, monkeypatch
):
    search = create_search(n_iterations=1, warm_start=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Search, "refit_finalists", lambda *_: signal.raise_signal(signal.SIGINT))
        search.fit(*digits)
    with monkeypatch.context() as patch:
        patch.setattr(Search, "run_round", None)
        search.fit(*digits).save(tmp_path / "search.npz")
    loaded = sr.load(tmp_path / "search.npz")
    assert repr(loaded.leaderboard_) == repr(search.leaderboard_)
    loaded.set_params(n_iterations=2).fit(*digits)
    assert get_results(loaded) == get_results(create_search().fit(*digits))
    with pytest.raises(ValueError, match="warm_start=False"):
        loaded.set_params(steps=11).fit(*digits)


def test_format_1_search_loads_and_predicts(digits):
    search = sr.load(FIXTURES / "search_v1.npz")
    model = search.best_estimator_
    X, _ = digits
    qnode = sr.qcnn_qnode(((5, 0), (7, 1), (11, 1), (13, 1)), n_wires=4)
    expected = model.scale_ * qnode(model.prepare(X[:3]), model.weights_) + model.offset_
    np.testing.assert_allclose(search.decision_function(X[:3]), expected, atol=1e-9)
    np.testing.assert_allclose(expected, [-1.7108245, -1.0570928, -7.5069547], atol=1e-6)
    assert len(search.history_) == 8


def test_format_1_checkpoint_resumes(create_search, digits, tmp_path):
    directory = shutil.copytree(FIXTURES / "search_checkpoint_v1", tmp_path / "run")
    search = create_search(n_iterations=2, checkpoint=directory).fit(*digits)
    stored_history = sr.load(FIXTURES / "search_v1.npz").history_
    stored_columns = list(stored_history[0])
    first_rows = [{name: row[name] for name in stored_columns} for row in search.history_[:8]]
    assert first_rows == stored_history
    assert count_saved_rounds(directory) == 3


def test_equal_settings_with_different_types_resume(create_search, digits, tmp_path):
    create_search(n_iterations=0, checkpoint=tmp_path).fit(*digits)
    equal_settings = {"gate_cost": 0, "rotation_bias": 10, "early_dropping": np.True_}
    create_search(n_iterations=1, checkpoint=tmp_path, **equal_settings).fit(*digits)
    assert count_saved_rounds(tmp_path) == 2


def test_invalid_refit_restores_previous_search(create_search, digits, get_results):
    X, y = digits
    search = create_search(n_iterations=1).fit(X, y)
    expected_results = get_results(search)
    expected_feature_count = search.n_features_in_

    with pytest.raises(ValueError, match="y"):
        search.fit(X[:, :-1], y[:-1])

    assert search.n_features_in_ == expected_feature_count
    assert get_results(search) == expected_results


def test_interrupted_refit_restores_previous_search(
    create_search, digits, get_results, monkeypatch
):
    search = create_search(n_iterations=1).fit(*digits)
    expected_results = get_results(search)
    expected_resume_point = search.resume_point_

    monkeypatch.setattr(Search, "refit_finalists", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        search.fit(*digits)

    assert search.resume_point_ is expected_resume_point
    assert get_results(search) == expected_results
