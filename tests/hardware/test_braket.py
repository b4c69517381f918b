import asyncio

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route
from pennylane_symreg.hardware.journal import cache_prediction_jobs
from tests.hardware.mock_http import CloudChecks, compute_expected_decisions, install_service
from tests.hardware.providers import ProviderChecks, X, fit_classifier

pytest.importorskip("braket.pennylane_plugin")
mock_braket = pytest.importorskip("tests.hardware.mock_braket")

pytestmark = pytest.mark.filterwarnings("ignore:'count' is passed as positional:DeprecationWarning")


class TestLocalSimulator(ProviderChecks):
    @pytest.fixture
    def device(self):
        return qp.device("braket.local.qubit", wires=["p", "q", "r"])


def test_local_simulator_plans_one_task_per_circuit():
    model = fit_classifier().set_params(device=qp.device("braket.local.qubit", wires=2), shots=10)
    assert sr.plan(model.predict, X).jobs == len(X)


@pytest.fixture
def service(monkeypatch):
    return install_service(monkeypatch, mock_braket.BraketService())


class TestProgramSets(CloudChecks):
    client_errors = mock_braket.CLIENT_ERRORS

    @pytest.fixture
    def device(self, service, monkeypatch):
        return mock_braket.create_device(monkeypatch)


class TestCloudDevice(ProviderChecks):
    @pytest.fixture
    def device(self, service, monkeypatch):
        return mock_braket.create_device(monkeypatch, wires=3)


class TestParallelTasks(TestProgramSets):
    jobs_per_call = 2

    @pytest.fixture
    def device(self, service, monkeypatch):
        service.has_program_sets = False
        return mock_braket.create_device(monkeypatch, parallel=True, max_parallel=2)


def test_task_size_follows_device_limits(service, monkeypatch):
    model = fit_classifier().set_params(device=mock_braket.create_device(monkeypatch))
    samples = np.tile(X, (3, 1))
    for shots, circuit_counts in [(10, [100, 20]), (2500, [80, 40])]:
        service.jobs.clear()
        model.set_params(shots=shots)
        planned = sr.plan(model.predict, samples)
        model.predict(samples)
        expected_shots = [count * shots for count in circuit_counts]
        assert [job["request"]["shots"] for job in service.jobs] == expected_shots
        assert planned.jobs == len(service.jobs)
        assert "run time" in repr(planned)


def test_sequential_tasks_resume_after_outage(service, monkeypatch, tmp_path):
    service.has_program_sets = False
    device = mock_braket.create_device(monkeypatch)
    model = fit_classifier().set_params(device=device, shots=400, checkpoint=tmp_path)
    service.failures["results"] = [None, 403]
    with pytest.raises(mock_braket.CLIENT_ERRORS):
        model.predict(X[:3])
    assert model.decision_function(X[:3]) == compute_expected_decisions(model, 3)
    assert len(service.jobs) == 3


@pytest.fixture
def close_event_loops(monkeypatch):
    """Close the event loops that the SDK creates in its polling threads and leaves open."""
    loops = []
    create_loop = asyncio.new_event_loop

    def record_loop():
        loop = create_loop()
        loops.append(loop)
        return loop

    monkeypatch.setattr(asyncio, "new_event_loop", record_loop)
    yield
    for loop in loops:
        loop.close()


@pytest.fixture
def parallel_model(service, monkeypatch, close_event_loops):
    service.has_program_sets = False
    device = mock_braket.create_device(
        monkeypatch, parallel=True, poll_timeout_seconds=0.01, poll_interval_seconds=0.001
    )
    return fit_classifier().set_params(device=device, shots=400)


def test_poll_timeout_does_not_resubmit_parallel_task(service, parallel_model, tmp_path):
    parallel_model.set_params(checkpoint=tmp_path)
    service.queued_job_indices = {1}
    with pytest.raises(RuntimeError, match="failed to complete"):
        parallel_model.predict(X[:3])
    service.queued_job_indices.clear()
    assert parallel_model.decision_function(X[:3]) == compute_expected_decisions(parallel_model, 3)
    assert len(service.jobs) == 3


def test_resume_reuses_replacement_of_failed_parallel_task(service, parallel_model, tmp_path):
    parallel_model.set_params(checkpoint=tmp_path)
    service.failed_job_indices = {0}
    service.queued_job_indices = {1}
    with pytest.raises(RuntimeError, match="failed to complete"):
        parallel_model.predict(X[:3])
    service.queued_job_indices.clear()
    assert parallel_model.decision_function(X[:3]) == compute_expected_decisions(parallel_model, 3)
    assert len(service.jobs) == 4


@pytest.mark.parametrize("n_weights", [1, 2])
def test_resume_reuses_stored_adjoint_results(service, monkeypatch, tmp_path, n_weights):
    def circuit(x, weights):
        qp.RY(x[0], 0)
        for index in range(n_weights):
            qp.RY((index + 1) * weights[index], 0)
        return qp.expval(qp.Z(0))

    service.has_adjoint_method = True
    route = Route(circuit, mock_braket.create_device(monkeypatch), diff_method="adjoint")
    samples = np.array([[0.3], [1.2], [2.0]])
    weights = np.full(n_weights, 0.4)
    service.failures["results"] = [None, 403]
    with pytest.raises(mock_braket.CLIENT_ERRORS), cache_prediction_jobs(tmp_path):
        route.linearize(samples, weights)
    with pytest.raises(KeyboardInterrupt), cache_prediction_jobs(tmp_path):
        route.linearize(samples, weights)
        raise KeyboardInterrupt
    service.request_counts.clear()
    with cache_prediction_jobs(tmp_path):
        values, pullback = route.linearize(samples, weights)
        gradient = pullback(np.ones(3))

    factors = np.arange(1, n_weights + 1)
    angles = samples[:, 0] + factors @ weights
    np.testing.assert_allclose(values, np.cos(angles))
    np.testing.assert_allclose(gradient, -np.sin(angles).sum() * factors, atol=1e-7)
    assert not service.request_counts
    assert ["adjoint_gradient" in job["request"]["action"] for job in service.jobs] == [True] * 3
