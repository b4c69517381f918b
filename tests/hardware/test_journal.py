"""Validation of stored jobs, and concurrent predictions on one checkpoint."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg._core.storage.files import read_file, write_file
from pennylane_symreg.hardware import Route
from pennylane_symreg.hardware.journal import cache_prediction_jobs, current_journal
from tests.hardware.providers import X, Y, fit_classifier
from tests.hardware.test_paid_results import MockProvider

CORRUPTIONS = {
    "nan": lambda results: (np.nan, *results[1:]),
    "infinity": lambda results: (*results[:-1], np.inf),
    "none": lambda results: (None, *results[1:]),
    "missing": lambda results: results[:-1],
    "surplus": lambda results: (*results, results[0]),
    "shape": lambda results: tuple(np.array([value, value]) for value in results),
    "text": lambda results: ("error", *results[1:]),
    "complex": lambda results: (0.5j, *results[1:]),
    "out_of_range": lambda results: (*results[:-1], 1e6),
    "no_sequence": lambda results: 0.5,
}
TAPES = [qp.tape.QuantumScript([qp.X(0)], [qp.expval(qp.Z(0))], shots=10)]


class CorruptProvider(MockProvider):
    def __init__(self, job_number, corrupt):
        super().__init__()
        self.job_number = job_number
        self.corrupt = corrupt

    def execute(self, circuits, execution_config=None):
        results = super().execute(circuits, execution_config)
        if self.call_count == self.job_number:
            return self.corrupt(results)
        return results


def fit_weights(device, checkpoint=None):
    model = sr.QNNClassifier(
        1, steps=2, batch_size=2, random_state=0, device=device, shots=10, checkpoint=checkpoint
    )
    return model.fit(X, Y).weights_


@pytest.mark.parametrize("job_number", [1, 4])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_resumed_fit_repeats_only_invalid_job(tmp_path, corruption, job_number):
    reference_device = MockProvider()
    expected = fit_weights(reference_device)
    device = CorruptProvider(job_number, CORRUPTIONS[corruption])
    with pytest.raises(RuntimeError, match="cannot be trusted"):
        fit_weights(device, tmp_path)
    np.testing.assert_array_equal(fit_weights(device, tmp_path), expected)
    assert device.call_count == reference_device.call_count + 1


@pytest.mark.parametrize("corruption", [*CORRUPTIONS, "truncated_file"])
def test_release_0_2_jobs_reused_unless_invalid(tmp_path, monkeypatch, corruption):
    monkeypatch.setattr("pennylane_symreg.hardware.route.MAX_SAMPLES_PER_SUBMISSION", 10)
    model = fit_classifier()
    expected = model.decision_function(X)
    model.set_params(device=MockProvider({4}, RuntimeError), shots=10, checkpoint=tmp_path)
    with pytest.raises(RuntimeError):
        model.predict(X)
    # That release stored unvalidated results directly in this directory.
    jobs_directory = tmp_path / "unfinished-outputs"
    paths = [
        path.rename(jobs_directory / path.name) for path in sorted(jobs_directory.glob("*/*.npz"))
    ]
    result_path = next(path for path in paths if "results" in read_file(path))
    if corruption == "truncated_file":
        result_path.write_bytes(result_path.read_bytes()[:50])
    else:
        corrupt = CORRUPTIONS[corruption]
        write_file(result_path, {"results": corrupt(read_file(result_path)["results"])})
    device = MockProvider()
    np.testing.assert_allclose(model.set_params(device=device).decision_function(X), expected)
    assert device.call_count == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("probabilities", [[0.0, 0.0], [30.0, 70.0], [-1.0, 2.0]])
def test_impossible_probabilities_raise(probabilities):
    def circuit(x, weights):
        qp.RY(x[0], 0)
        return qp.probs([0])

    device = CorruptProvider(1, lambda _: (np.array(probabilities),))
    route = Route(circuit, device, shots=10)
    assert sr.plan(route, X[:1], np.zeros(1)).circuits == 1
    with pytest.raises(RuntimeError, match="impossible"):
        route(X[:1], np.zeros(1))


def test_non_eigenvalue_samples_raise():
    device = MockProvider()
    device.execute = lambda circuits, *_, **__: tuple(np.zeros(10) for _ in circuits)
    route = Route(lambda x, weights: qp.expval(qp.Z(0)), device, shots=10)
    with pytest.raises(RuntimeError, match="impossible"):
        route.estimate(X[:1], np.zeros(1))


def test_nan_parameter_raises_before_submission():
    def circuit(x, weights):
        qp.RY(x[0] + weights[0], 0)
        return qp.expval(qp.Z(0))

    device = MockProvider()
    with pytest.raises(FloatingPointError, match="nothing was sent"):
        Route(circuit, device, shots=10)(np.array([[0.1], [np.nan]]), np.zeros(1))
    assert not device.call_count


def test_counts_raise_before_submission():
    device = MockProvider()
    with pytest.raises(ValueError, match="nothing was sent"):
        Route(lambda x, weights: qp.counts(wires=[0]), device, shots=10)(X[:1], np.zeros(1))
    assert not device.call_count


def run_job(value):
    """Return the stored result of `TAPES`, or store and return `value`."""
    return current_journal.get().get_results("backend", TAPES, lambda _: value, lambda _: None)


def test_concurrent_calls_claim_each_interrupted_job_once(tmp_path):
    barrier = Barrier(4, timeout=60)

    def predict(value, is_interrupted):
        with suppress(InterruptedError), cache_prediction_jobs(tmp_path):
            barrier.wait()
            results = [run_job(value), run_job(value + 1)]
            barrier.wait()
            if is_interrupted:
                raise InterruptedError
        return results

    with ThreadPoolExecutor(4) as executor:
        first_results = list(executor.map(predict, [0, 2, 4, 6], [True, True, False, False]))
        second_results = list(executor.map(predict, [100, 200, 300, 400], [False] * 4))
    assert first_results == [[0, 1], [2, 3], [4, 5], [6, 7]]
    claimed_values = [value for results in second_results for value in results if value < 100]
    assert sorted(claimed_values) == [0, 1, 2, 3]
    assert not list(tmp_path.iterdir())


def test_jobs_of_other_process_claimed_only_after_kill(tmp_path):
    script = f"""
import pennylane as qp
from pennylane_symreg.hardware.journal import current_journal, cache_prediction_jobs
tapes = [qp.tape.QuantumScript([qp.X(0)], [qp.expval(qp.Z(0))], shots=10)]
with cache_prediction_jobs({str(tmp_path)!r}):
    result = current_journal.get().get_results("backend", tapes, lambda _: 1, lambda _: None)
    print(result, flush=True)
    input()
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == 1
        with cache_prediction_jobs(tmp_path):
            assert run_job(2) == 2
        process.kill()
        process.wait()
    with cache_prediction_jobs(tmp_path):
        assert run_job(3) == 1
    assert not list(tmp_path.iterdir())
