"""Job limits, retries and stored results, on a mock provider."""

import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route, providers, route
from tests.hardware.providers import Y_THREE_CLASSES, X, Y, add_zne, fit_classifier


class MockProvider(qp.devices.DefaultQubit):
    """A mock provider that records its jobs and returns exact values, so that runs are comparable.

    Args:
        failing_calls: The numbers, from 1, of the calls of `execute` that raise `error`.
        error: The exception class to raise.
        name: The device name, which selects the provider's job limits.
    """

    def __init__(self, failing_calls=(), error=ConnectionError, name="mock.provider"):
        super().__init__()
        self.failing_calls = failing_calls
        self.error = error
        self.short_name = name
        self.call_count = 0
        self.jobs = []

    def preprocess_transforms(self, execution_config=None):
        gate_set = {"RX", "RY", "RZ", "CRX", "CRZ", "CNOT", "CZ", "X"}
        decompose = qp.transforms.decompose(gate_set=gate_set)
        return qp.CompilePipeline(qp.transforms.broadcast_expand, decompose)

    def execute(self, circuits, execution_config=None):
        self.call_count += 1
        if self.call_count in self.failing_calls:
            raise self.error
        self.jobs.append(circuits)
        return qp.device("symreg.qubit").execute([tape.copy(shots=None) for tape in circuits])

    @property
    def billed_circuit_count(self):
        return sum(map(len, self.jobs))


def list_outage_calls(first_call):
    """Return the numbers of the call `first_call` and of all its retries."""
    return range(first_call, first_call + len(providers.RETRY_DELAYS) + 1)


def create_small_search(**options):
    return sr.QCNNSearch(
        2,
        batch_size=1,
        optimizer="spsa",
        random_state=0,
        n_particles=2,
        n_iterations=1,
        steps=20,
        refit_steps=4,
        n_finalists=1,
        **options,
    )


def test_jobs_respect_ionq_limits():
    device = MockProvider(name="ionq.qpu")
    model = sr.QNNClassifier(20, n_wires=4, steps=1, batch_size=3, random_state=0)
    expected_weights = clone(model).fit(X, Y).weights_
    model.set_params(device=device, shots=10)
    planned = sr.plan(model.fit, X, Y)
    model.fit(X, Y)

    gate_counts = [sum(len(tape.operations) for tape in job) for job in device.jobs]
    assert max(gate_counts) <= 150_000 < sum(gate_counts)
    assert planned.jobs == len(device.jobs)
    assert planned.circuits == device.billed_circuit_count
    assert "Not counted" in repr(planned)
    np.testing.assert_allclose(model.weights_, expected_weights, atol=1e-6)


def test_split_preserves_order_and_fills_jobs():
    limits = providers.JobLimits(circuits=4, gates=20, shots=300)
    sizes = np.random.default_rng(0).integers(1, [12, 150], (60, 2)).tolist()
    tapes = [
        qp.tape.QuantumScript([qp.X(0)] * gate_count, [qp.probs(0)], shots=shots)
        for gate_count, shots in sizes
    ]
    jobs = limits.split_tapes(tapes)

    def is_within_limits(job):
        gate_count = sum(len(tape.operations) for tape in job)
        shot_count = sum(tape.shots.total_shots for tape in job)
        return len(job) <= 4 and gate_count <= 20 and shot_count <= 300

    assert [tape for job in jobs for tape in job] == tapes
    assert all(map(is_within_limits, jobs))
    assert not any(is_within_limits(job + next_job[:1]) for job, next_job in pairwise(jobs))


def test_oversized_circuit_raises_before_submission(monkeypatch):
    monkeypatch.setattr(providers, "get_job_limits", lambda _: providers.JobLimits(gates=5))
    device = MockProvider()
    with pytest.raises(sr.errors.TooLargeError, match="nothing was sent"):
        sr.QNNClassifier(device=device, shots=10).fit(X, Y)
    assert not device.call_count


def test_connection_error_retries_with_exponential_backoff(monkeypatch):
    monkeypatch.undo()  # Restore the retry delays, which `conftest.py` sets to 0.
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    model = fit_classifier()
    expected = model.decision_function(X)
    model.set_params(device=MockProvider({1, 2, 3}), shots=10)
    np.testing.assert_allclose(model.decision_function(X), expected)
    assert delays == [0.5, 1, 2]


def test_timeout_on_unknown_device_retries_only_once():
    model = fit_classifier().set_params(device=MockProvider({1}, TimeoutError), shots=10)
    np.testing.assert_array_equal(model.predict(X), fit_classifier().predict(X))
    device = MockProvider(list_outage_calls(1), TimeoutError)
    with pytest.raises(TimeoutError):
        model.set_params(device=device).predict(X)
    assert device.call_count == 2


def test_permanent_error_raises_without_retry():
    device = MockProvider({1}, PermissionError)
    with pytest.raises(PermissionError):
        fit_classifier().set_params(device=device, shots=10).predict(X)
    assert device.call_count == 1


@pytest.mark.parametrize("return_std", [False, True])
def test_prediction_resumes_and_repeat_draws_new_shots(tmp_path, monkeypatch, return_std):
    monkeypatch.setattr(route, "MAX_SAMPLES_PER_SUBMISSION", 10)
    device = qp.device("default.qubit", seed=0)
    model = fit_classifier().set_params(device=device, shots=10, checkpoint=tmp_path)
    with qp.Tracker(device) as tracker:
        with pytest.raises(sr.errors.BudgetExceededError), sr.budget(circuits=25):
            model.decision_function(X, return_std=return_std)
        resumed_values = model.decision_function(X, return_std=return_std)
    assert tracker.totals["executions"] == len(X)
    assert not list(tmp_path.iterdir())
    repeated_values = model.decision_function(X, return_std=return_std)
    assert not np.array_equal(resumed_values, repeated_values)


def test_changed_weights_ignore_stored_results(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "MAX_SAMPLES_PER_SUBMISSION", 10)
    device = MockProvider(list_outage_calls(3))
    model = fit_classifier().set_params(device=device, shots=10, checkpoint=tmp_path)
    with pytest.raises(ConnectionError):
        model.predict(X)
    model.weights_ = model.weights_ + 0.3
    values = model.decision_function(X)
    expected = model.set_params(device=None, shots=None).decision_function(X)
    np.testing.assert_allclose(values, expected)


def run_fit(**options):
    model = sr.QNNClassifier(1, steps=3, batch_size=2, random_state=0, **options)
    return model.fit(X, Y).weights_


def run_search(**options):
    return create_small_search(**options).fit(X, Y).best_estimator_.weights_


def run_strength_study(checkpoint=None, **options):
    study = sr.choose_strength(
        sr.QNNClassifier(1, steps=1, batch_size=1, **options),
        X[:12],
        Y[:12],
        strengths=[0.1],
        controls=[],
        n_folds=2,
        n_repeats=1,
        checkpoint=checkpoint,
    )
    return study.baseline


@pytest.mark.parametrize("run", [run_fit, run_search, run_strength_study])
def test_resume_after_outage_bills_circuits_once(run, tmp_path):
    reference_device = MockProvider()
    failing_device = MockProvider(list_outage_calls(4))
    expected = run(device=reference_device, shots=10)
    with pytest.raises(ConnectionError):
        run(device=failing_device, shots=10, checkpoint=tmp_path)
    resumed_result = run(device=failing_device, shots=10, checkpoint=tmp_path)

    np.testing.assert_array_equal(resumed_result, expected)
    assert failing_device.billed_circuit_count == reference_device.billed_circuit_count
    assert not list(tmp_path.glob("unfinished*"))


@pytest.mark.parametrize("shots", [None, 10])
def test_search_progresses_with_budget_below_candidate_cost(tmp_path, shots):
    reference_device = MockProvider()
    reference_search = create_small_search(device=reference_device, shots=shots).fit(X, Y)
    device = MockProvider()
    search = None
    for _ in range(30):
        with suppress(sr.errors.BudgetExceededError), sr.budget(circuits=33):
            search = create_small_search(device=device, shots=shots, checkpoint=tmp_path).fit(X, Y)
            break
    assert search.history_ == reference_search.history_
    assert device.billed_circuit_count == reference_device.billed_circuit_count


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_device_error_does_not_mark_candidate_failed(tmp_path, error):
    search = create_small_search(device=MockProvider({6}, error), shots=10, checkpoint=tmp_path)
    with pytest.raises(error, match="call resumes"):
        search.fit(X, Y)
    search.fit(X, Y)
    assert "failed" not in {record["status"] for record in search.history_}


@pytest.mark.parametrize("labels", [Y, Y_THREE_CLASSES])
@pytest.mark.parametrize("encoding", ["angle", "amplitude"])
def test_zne_reduces_bias_of_fitted_model(labels, encoding):
    model = sr.QNNClassifier(encoding=encoding, steps=30, random_state=0).fit(X, labels)
    channel = qp.noise.partial_wires(qp.DepolarizingChannel, 0.005)
    noise_model = qp.NoiseModel({qp.noise.op_in(["RY", "CZ"]): channel})
    noisy_device = qp.add_noise(qp.device("default.mixed", wires=2, seed=0), noise_model)
    mitigated_device = add_zne(noisy_device, scale_factors=[1, 3, 5])

    exact_values = model.decision_function(X[:3])
    noisy_values = model.set_params(device=noisy_device).decision_function(X[:3])
    mitigated_values = model.set_params(device=mitigated_device).decision_function(X[:3])
    assert abs(mitigated_values - exact_values).max() < abs(noisy_values - exact_values).max() / 3

    sampled_values, errors = model.set_params(shots=2000).decision_function(X[:3], return_std=True)
    assert np.all(abs(sampled_values - mitigated_values) < 4.5 * errors)
    assert sr.plan(model.predict, X[:3]).circuits == 9


def test_new_process_reuses_stored_results(tmp_path):
    def count_billed_circuits(circuit_limit):
        script = f"""
import contextlib
import numpy as np
import pennylane_symreg as sr

X = np.random.default_rng(0).normal(size=(600, 2))
model = sr.QNNClassifier(1, steps=0, random_state=0).fit(X, X[:, 0] > 0)
model.set_params(device="default.qubit", shots=10, checkpoint={str(tmp_path)!r})
with contextlib.suppress(RuntimeError), sr.budget(circuits={circuit_limit}) as spent:
    model.predict(X)
print(spent.circuits)
"""
        process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        return int(process.stdout)

    assert count_billed_circuits(circuit_limit=550) == 500
    assert count_billed_circuits(circuit_limit=1000) == 100


def test_stored_results_persist_per_backend_across_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "MAX_SAMPLES_PER_SUBMISSION", 10)
    ideal_device = MockProvider(list_outage_calls(3))
    noisy_device = MockProvider()
    noisy_device.noise_model = "aria-1"
    model = fit_classifier().set_params(device=ideal_device, shots=10, checkpoint=tmp_path)
    with pytest.raises(ConnectionError):
        model.predict(X)
    assert sr.plan(model.predict, X).upper_bound
    model.set_params(device=noisy_device).predict(X)
    model.set_params(device=ideal_device).predict(X)
    assert ideal_device.billed_circuit_count == noisy_device.billed_circuit_count == len(X)


def test_resume_repeats_interrupted_early_stopping_check(tmp_path):
    reference_model = sr.QNNClassifier(
        1,
        steps=20,
        device=MockProvider(),
        optimizer="spsa",
        batch_size=1,
        early_stopping=True,
        random_state=0,
    ).fit(X, Y)
    model = clone(reference_model)
    model.set_params(device=MockProvider({21}, RuntimeError), checkpoint=tmp_path)
    with pytest.raises(RuntimeError):
        model.fit(X, Y)
    model.fit(X, Y)
    np.testing.assert_array_equal(
        model.history_["validation_loss"], reference_model.history_["validation_loss"]
    )


def test_zne_folds_products_and_evolutions():
    def circuit(x, w):
        qp.prod(qp.RY(x[0], 0), qp.RX(w[0], 1))
        qp.evolve(qp.X(0) @ qp.Y(1), w[0])
        return qp.expval(qp.Z(1))

    device = add_zne(qp.device("default.mixed", wires=2))
    values = Route(circuit, device)(X[:2], np.ones(1))
    expected = Route(circuit, "default.qubit")(X[:2], np.ones(1))
    np.testing.assert_allclose(values, expected)


def test_twirled_qnode_retries_transient_error():
    device = MockProvider([2])

    @qp.qnode(device, shots=100)
    def circuit(x, w):
        qp.RY(x[0] * w, 0)
        return qp.expval(qp.Z(0))

    sample = np.array([0.3, 2.5])
    twirled = sr.twirl(circuit, "reversal")

    assert twirled(sample, 1.0) == pytest.approx(np.cos(sample).mean())
    assert device.billed_circuit_count == 2
    gradient = qp.grad(twirled, argnums=1)(sample, qp.numpy.array(1.0))
    assert gradient == pytest.approx(-np.mean(sample * np.sin(sample)))
