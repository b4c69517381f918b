"""IBM's real client, on a mock of its HTTP service."""

import json
from math import ceil

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route, providers
from tests.hardware.mock_http import (
    DISCONNECT,
    SHOTS,
    CloudChecks,
    MockService,
    compute_expected_decisions,
    install_service,
)
from tests.hardware.providers import Y_THREE_CLASSES, X, fit_classifier

pytest.importorskip("pennylane_qiskit")
runtime = pytest.importorskip("qiskit_ibm_runtime")
primitives = pytest.importorskip("qiskit.primitives")
aer = pytest.importorskip("qiskit_aer")
fake_provider = pytest.importorskip("qiskit_ibm_runtime.fake_provider")

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*IBMFractionalTranslationPlugin:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:The RuntimeOptions class:DeprecationWarning"),
]
DEFAULT_RETRY_DELAYS = providers.RETRY_DELAYS
SAMPLES = np.array([[0.3], [1.2]])
WEIGHTS = np.array([0.4])
SECONDS_PER_JOB = 2
SECONDS_PER_SHOT = 0.00035


class IBMService(MockService):
    def __init__(self):
        super().__init__()
        self.running_poll_count = 1

    def get_endpoint(self, method, path):
        if path == "/jobs" and method == "POST":
            return "submit"
        if path == "/jobs":
            return "list"
        if not path.startswith("/jobs/"):
            return "account"
        if path.endswith("/results"):
            return "results"
        return "status"

    def handle_account(self, *_):
        return {"state": True, "status": "active", "length_queue": 0, "id": "session"}

    def handle_submit(self, path, query, body):
        request = json.loads(body, cls=runtime.RuntimeDecoder)
        primitive_class = primitives.BackendSamplerV2
        if request["program_id"] == "estimator":
            primitive_class = primitives.BackendEstimatorV2
        pubs = [tuple(pub) for pub in request["params"]["pubs"]]
        backend = aer.AerSimulator(seed_simulator=len(self.jobs))
        result = primitive_class(backend=backend).run(pubs).result()
        job_id = str(len(self.jobs))
        record = {"id": job_id, "program": {"id": request["program_id"]}, "tags": request["tags"]}
        self.jobs.append({"record": record, "result": result, "poll_count": 0})
        return {"id": job_id, "backend": request["backend"]}

    def handle_list(self, path, query, body):
        tag = query["tags"][0]
        records = [job["record"] for job in self.jobs if tag in job["record"]["tags"]]
        return {"jobs": records, "count": len(records)}

    def handle_status(self, path, query, body):
        index = int(path.split("/")[2])
        self.jobs[index]["poll_count"] += 1
        if index in self.failed_job_indices:
            return {"state": {"status": "Failed", "reason": "mock failure"}}
        if self.jobs[index]["poll_count"] <= self.running_poll_count:
            return {"state": {"status": "Running"}}
        return {"state": {"status": "Completed"}}

    def handle_results(self, path, query, body):
        index = int(path.split("/")[2])
        result = self.jobs[index]["result"]
        if index in self.corrupt_job_indices:
            result = primitives.PrimitiveResult([])
        return json.dumps(result, cls=runtime.RuntimeEncoder)


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("USAGE_DATA_OPT_OUT", "True")  # Otherwise each request inspects the stack.
    return install_service(monkeypatch, IBMService())


def create_device(wires=2, **options):
    """Return `qiskit.remote` on the real client. Only the login is skipped."""
    client = object.__new__(runtime.api.clients.RuntimeClient)
    client._session = runtime.api.session.RetrySession("https://ibm.invalid")
    client._api = runtime.api.rest.runtime.Runtime(client._session)
    client._instance = None
    account = object.__new__(runtime.QiskitRuntimeService)
    account._active_api_client = client
    account._channel = "ibm_quantum_platform"
    fake_backend = fake_provider.FakeManilaV2()
    backend = runtime.IBMBackend(fake_backend.configuration(), account, client)
    backend._properties = fake_backend.properties()
    return qp.device("qiskit.remote", wires=wires, backend=backend, **options)


def measure_expectation(x, weights):
    qp.RY(x[0] + weights[0], 0)
    qp.CNOT([0, 1])
    return qp.expval(qp.Z(1))


def measure_probabilities(x, weights):
    qp.RY(x[0] + weights[0], 0)
    return qp.probs([0]), qp.probs([1])


def plan_circuit(circuit=measure_expectation, shots=100, **options):
    return sr.plan(Route(circuit, create_device(**options), shots=shots), SAMPLES, WEIGHTS)


class TestEstimator(CloudChecks):
    client_errors = (runtime.exceptions.IBMError, runtime.RuntimeJobFailureError)

    @pytest.fixture
    def device(self, service):
        return create_device()


class TestSampler(TestEstimator):
    @pytest.fixture
    def model(self, service, device):
        model = sr.QNNClassifier(1, steps=5, random_state=0).fit(X, Y_THREE_CLASSES)
        yield model.set_params(device=device, shots=SHOTS)
        assert all(job["record"]["program"]["id"] == "sampler" for job in service.jobs)


def test_retries_span_rate_limit_window(service, monkeypatch):
    delays = []

    def record_delay(seconds):
        delays.append(seconds)
        if sum(delays) >= 60:
            service.outages.clear()

    monkeypatch.setattr(providers, "RETRY_DELAYS", DEFAULT_RETRY_DELAYS)
    monkeypatch.setattr("time.sleep", record_delay)
    service.outages["submit"] = 429
    Route(measure_expectation, create_device(), shots=10)(SAMPLES, WEIGHTS)
    assert len(service.jobs) == 1


def test_retry_count_resets_per_poll(service):
    service.running_poll_count = 20
    service.failures["status"] = [429, None] * 20
    model = fit_classifier().set_params(device=create_device(), shots=SHOTS)
    assert model.decision_function(X[:2]) == compute_expected_decisions(model)


@pytest.mark.parametrize("endpoint", ["account", "list"])
def test_account_and_list_requests_retry(service, endpoint):
    service.failures["accepted"] = [DISCONNECT]
    service.failures[endpoint] = [429] * 3
    Route(measure_expectation, create_device(), shots=10)(SAMPLES, WEIGHTS)
    assert len(service.jobs) == 1


def test_submission_restores_client_retries(service):
    device = create_device()
    Route(measure_expectation, device, shots=10)(SAMPLES, WEIGHTS)
    adapter = device.service._active_api_client._session.adapters["https://"]
    assert 503 in adapter.max_retries.status_forcelist


def test_invalid_sampler_option_raises_before_estimator_job(service):
    def circuit(x, weights):
        qp.RY(x[0], 0)
        return qp.expval(qp.X(0)), qp.probs([1])

    device = create_device(execution={"meas_type": "classified"})
    with pytest.raises(ValueError, match="meas_type"):
        Route(circuit, device, shots=10)(SAMPLES, WEIGHTS)
    assert not service.jobs


@pytest.mark.parametrize("shots", [2, 7, 49, 1000, 2000])
def test_estimator_runs_requested_shots(service, shots):
    Route(measure_expectation, create_device(), shots=shots)(SAMPLES, WEIGHTS)
    assert service.jobs[0]["result"][0].metadata["shots"] == shots


@pytest.mark.parametrize(
    ("shots", "options", "expected_shots"),
    [
        (100, {}, 128),
        (128, {}, 128),
        (10_000, {}, 32 * ceil(10_000 / 32)),
        (100, {"resilience_level": 0}, 100),
        (100, {"twirling": {"num_randomizations": 7}}, 105),
        (100, {"twirling": {"shots_per_randomization": 30}}, 120),
    ],
)
def test_plan_counts_twirled_shots(service, shots, options, expected_shots):
    planned = plan_circuit(shots=shots, **options)
    expected_seconds = SECONDS_PER_JOB + len(SAMPLES) * expected_shots * SECONDS_PER_SHOT
    assert planned.qpu_seconds == pytest.approx(expected_seconds)
    assert ("twirling" in repr(planned)) == (expected_shots > shots)


def test_sampler_twirls_only_on_request(service):
    assert not plan_circuit(measure_probabilities).left_out
    assert "twirling" in repr(plan_circuit(measure_probabilities, twirling={"enable_gates": True}))


@pytest.mark.parametrize("rep_delay", [0, 0.0005])
def test_plan_counts_rep_delay(service, rep_delay):
    planned = plan_circuit(shots=128, execution={"rep_delay": rep_delay})
    assert planned.qpu_seconds == pytest.approx(SECONDS_PER_JOB + 256 * (rep_delay + 0.0001))


def test_plan_counts_duration_of_deep_circuit(service):
    def circuit(x, weights):
        for _ in range(1000):
            qp.CNOT([0, 1])
            qp.Barrier([0, 1])
        return qp.expval(qp.Z(1))

    gate_seconds = fake_provider.FakeManilaV2().properties().gate_length("cx", [0, 1])
    planned = plan_circuit(circuit, shots=128, initial_layout=[0, 1])
    default_rep_delay = 0.00025
    seconds_per_shot = default_rep_delay + 1000 * gate_seconds
    assert planned.qpu_seconds == pytest.approx(SECONDS_PER_JOB + 256 * seconds_per_shot)


def test_plan_lists_noise_learning_and_session(service):
    assert "learn the noise" in repr(plan_circuit(resilience={"pec_mitigation": True}))
    device = create_device()
    device.update_session(runtime.Session(device.backend, create_new=False))
    planned = sr.plan(Route(measure_expectation, device, shots=64), SAMPLES, WEIGHTS)
    assert "session" in repr(planned)


def test_disabled_mitigation_allows_probabilities(service):
    resilience = {"measure_mitigation": False}
    assert plan_circuit(measure_probabilities, resilience=resilience, resilience_level=1).jobs == 1
    with pytest.raises(ValueError, match="mitigates only expectation values"):
        plan_circuit(measure_probabilities, resilience=resilience, resilience_level=2)


def test_price_and_budget_take_qpu_seconds(service):
    seconds = SECONDS_PER_JOB + 256 * SECONDS_PER_SHOT
    assert plan_circuit(shots=128).price(per_qpu_second=1.5) == pytest.approx(1.5 * seconds)
    route = Route(measure_expectation, create_device(), shots=128)
    with sr.budget(qpu_seconds=5) as spent:
        route(SAMPLES, WEIGHTS)
        route(SAMPLES, WEIGHTS)
        with pytest.raises(sr.errors.BudgetExceededError, match="qpu_seconds"):
            route(SAMPLES, WEIGHTS)
    assert len(service.jobs) == 2
    assert spent.qpu_seconds == pytest.approx(2 * seconds)
