"""IonQ's real plugin and client, on a mock of its HTTP service."""

import json

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route
from tests.hardware.mock_http import DISCONNECT, SHOTS, CloudChecks, MockService, install_service
from tests.hardware.providers import X, fit_classifier

api_client = pytest.importorskip("pennylane_ionq.api_client")

GATES = {
    "x": qp.X,
    "y": qp.Y,
    "z": qp.Z,
    "h": qp.H,
    "s": qp.S,
    "cnot": qp.CNOT,
    "rx": qp.RX,
    "ry": qp.RY,
    "rz": qp.RZ,
}


def compute_histogram(gates, n_wires):
    """Return the exact probabilities after `gates`, with wire 0 as the least significant bit."""
    operations = []
    for gate in gates:
        wires = [gate[key] for key in ("control", "target") if key in gate]
        gate_class = GATES[gate["gate"]]
        if "rotation" in gate:
            operations.append(gate_class(gate["rotation"], wires=wires))
        else:
            operations.append(gate_class(wires=wires))
    tape = qp.tape.QuantumScript(operations, [qp.probs(range(n_wires)[::-1])])
    probabilities = qp.devices.qubit.simulate(tape.map_to_standard_wires())
    return {str(index): float(value) for index, value in enumerate(probabilities)}


class IonQService(MockService):
    def __init__(self):
        super().__init__()
        self.failure_status = "failed"
        self.histograms = None

    def get_endpoint(self, method, path):
        if path == "/jobs" and method == "POST":
            return "submit"
        if path == "/jobs":
            return "list"
        if path.endswith("/probabilities"):
            return "results"
        return "status"

    def get_status(self, index):
        if index in self.failed_job_indices:
            return self.failure_status
        return "completed"

    def handle_submit(self, path, query, body):
        self.jobs.append(json.loads(body))
        return {"id": str(len(self.jobs) - 1), "status": "submitted"}

    def handle_list(self, path, query, body):
        if "next" not in query:  # The first page has only an unrelated job, to test pagination.
            return {"jobs": [{"id": "other", "status": "ready", "metadata": None}], "next": "1"}
        records = [
            {"id": str(index), "status": self.get_status(index), "metadata": job["metadata"]}
            for index, job in enumerate(self.jobs)
        ]
        return {"jobs": records, "next": None}

    def handle_status(self, path, query, body):
        job_id = path.split("/")[2]
        record = {"id": job_id, "status": self.get_status(int(job_id))}
        if record["status"] == "completed":
            record["results"] = {"probabilities": {"url": f"{path}/results/probabilities"}}
        return record

    def handle_results(self, path, query, body):
        index = int(path.split("/")[2])
        job = self.jobs[index]["input"]
        circuits = job.get("circuits", [job])
        histograms = self.histograms
        if histograms is None:
            histograms = [
                compute_histogram(circuit["circuit"], job["qubits"]) for circuit in circuits
            ]
        if index in self.corrupt_job_indices:
            histograms = histograms[:-1]
        if len(circuits) == 1:
            return histograms[0]
        return {f"child-{i}": histogram for i, histogram in enumerate(histograms)}


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(api_client.APIClient, "BASE_URL", "https://ionq.invalid")
    return install_service(monkeypatch, IonQService())


def create_device(**options):
    return qp.device("ionq.qpu", wires=2, api_key="mock", **options)


class TestQPU(CloudChecks):
    # The client raises a plain `Exception` for an error response.
    client_errors = (Exception,)

    @pytest.fixture
    def device(self, service):
        return create_device()


def measure_parity(x, weights):
    qp.RY(x[..., 0], 0)
    return qp.expval(qp.Z(0) @ qp.Z(1))


@pytest.mark.parametrize("broadcast", [False, True])
def test_standard_error_with_sample_counts_other_than_shots(service, broadcast):
    # The plugin rounds these to 999 and 1,001 samples.
    service.histograms = [
        {"0": 0.3334, "1": 0.3333, "3": 0.3333},
        {"0": 0.1006, "1": 0.7996, "3": 0.0998},
    ]
    route = Route(measure_parity, create_device(), shots=1000, broadcast=broadcast)
    values, errors = route.estimate(X[:2], np.zeros(1))
    expected = np.array([333 / 999, -599 / 1001])
    np.testing.assert_allclose(values, expected)
    np.testing.assert_allclose(values, route(X[:2], np.zeros(1)))
    np.testing.assert_allclose(errors, np.sqrt((1 - expected**2) / 1000), rtol=0.002)


def test_surplus_histogram_raises(service):
    service.histograms = [{"0": 1.0}] * 3
    with pytest.raises(RuntimeError, match="3 histograms for 2 circuits"):
        Route(measure_parity, create_device(), shots=10)(X[:2], np.zeros(1))


def test_canceled_job_raises(service):
    service.failure_status = "canceled"
    service.failed_job_indices = {0}
    with pytest.raises(RuntimeError, match="canceled"):
        fit_classifier().set_params(device=create_device(), shots=SHOTS).predict(X[:2])


def test_tagging_preserves_user_metadata_and_skips_plain_qnode(service):
    device = create_device(metadata={"project": "a"})
    service.failures["accepted"] = [DISCONNECT]
    fit_classifier().set_params(device=device, shots=SHOTS).predict(X[:2])
    qp.QNode(measure_parity, device, shots=10)(X[0], None)
    assert [job["metadata"]["project"] for job in service.jobs] == ["a", "a"]
    assert service.jobs[1]["metadata"] == {"project": "a"}


@pytest.mark.parametrize(
    ("shots", "settings", "expected"),
    [(499, None, False), (500, None, True), (500, {"debiasing": False}, False)],
)
def test_plan_lists_debiasing(service, shots, settings, expected):
    model = fit_classifier().set_params(
        device=create_device(error_mitigation=settings), shots=shots
    )
    planned = sr.plan(model.predict, X[:2])
    assert ("debiasing" in repr(planned)) == expected


def test_qpu_seconds_without_estimate_raise(service):
    model = fit_classifier().set_params(device=create_device(), shots=10)
    with pytest.raises(ValueError, match="cannot limit ionq"), sr.budget(qpu_seconds=100):
        model.predict(X[:2])
    with pytest.raises(ValueError, match="`qpu_seconds` is None"):
        sr.plan(model.predict, X[:2]).price(per_qpu_second=1)
    assert not service.jobs
