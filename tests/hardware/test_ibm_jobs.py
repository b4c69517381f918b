"""The jobs that IBM's runtime receives, on a fake backend."""

from types import SimpleNamespace

import numpy as np
import pennylane as qp
import pytest
from scipy.stats import unitary_group

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route, providers
from tests.hardware.providers import Y_THREE_CLASSES, X, Y, add_zne, fit_classifier

plugin = pytest.importorskip("pennylane_qiskit")
runtime = pytest.importorskip("qiskit_ibm_runtime")
aer = pytest.importorskip("qiskit_aer")
fake_provider = pytest.importorskip("qiskit_ibm_runtime.fake_provider")

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*IBMFractionalTranslationPlugin:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:.*no effect in local testing mode"),
]
SECONDS_PER_JOB = 2
SECONDS_PER_SHOT = 0.00035


def create_device(backend=None, **options):
    if backend is None:
        backend = fake_provider.FakeManilaV2()
    return qp.device(
        "qiskit.remote",
        wires=3,
        backend=backend,
        simulator={"seed_simulator": 1},
        seed_transpiler=0,
        **options,
    )


def create_noisy_device():
    noise_model = aer.noise.NoiseModel()
    noise_model.add_all_qubit_quantum_error(aer.noise.depolarizing_error(0.1, 2), ["cx"])
    return create_device(aer.AerSimulator(noise_model=noise_model))


@pytest.fixture
def jobs(monkeypatch):
    """A list that receives the primitive and the PUBs of each job."""
    recorded_jobs = []
    for primitive_class in (runtime.EstimatorV2, runtime.SamplerV2):

        def record_and_run(primitive, pubs, original_run=primitive_class.run, **options):
            recorded_jobs.append(SimpleNamespace(primitive=primitive, pubs=pubs))
            return original_run(primitive, pubs, **options)

        monkeypatch.setattr(primitive_class, "run", record_and_run)
    return recorded_jobs


@pytest.mark.parametrize("labels", [Y, Y_THREE_CLASSES])
def test_fit_submits_two_jobs_per_step_and_transpiles_once(jobs, labels, mocker):
    device = create_device(initial_layout=[4, 3, 2])
    compile_spy = mocker.spy(device, "compile_circuits")
    model = sr.QNNClassifier(1, steps=2, batch_size=3, device=device, shots=20, random_state=0)
    planned = sr.plan(model.fit, X, labels)
    assert not jobs
    with sr.budget(jobs=4) as spent:
        model.fit(X, labels)

    assert planned.jobs == spent.jobs == len(jobs) == 4
    expected_seconds = 4 * SECONDS_PER_JOB + planned.shots * SECONDS_PER_SHOT
    assert planned.qpu_seconds == pytest.approx(expected_seconds)
    assert compile_spy.call_count == 1
    assert [len(job.pubs) for job in jobs] == [1] * 4
    circuit = jobs[0].pubs[0][0]
    assert circuit.layout.initial_index_layout()[:3] == [4, 3, 2]
    assert planned.two_wire_gates == circuit.num_nonlocal_gates()
    assert planned.depth == circuit.depth()
    with pytest.raises(sr.errors.BudgetExceededError, match="jobs"), sr.budget(jobs=0):
        model.predict(X)


def test_search_and_penalties_submit_batched_jobs(jobs):
    def circuit(x, w):
        qp.AngleEmbedding(x, [0, 1], "Y")
        qp.CRX(w[0], [0, 1])
        return qp.expval(qp.Z(1))

    device = create_device(aer.AerSimulator())
    search = sr.QCNNSearch(
        2,
        random_state=0,
        n_particles=1,
        n_iterations=0,
        steps=1,
        refit_steps=0,
        batch_size=2,
        device=device,
        shots=10,
    )
    search.fit(X, Y)
    assert len(jobs) == 3

    w = np.ones(1)
    for options in ({"symmetry": "product", "method": "measured"}, {"symmetry": "reversal"}):
        penalty = sr.symmetry_penalty(
            circuit, {"x": X}, {"w": w}, device=device, shots=10, **options
        )
        jobs.clear()
        penalty(w)
        assert len(jobs) == 1


def test_plan_of_plain_qnode_counts_plugin_jobs_and_routing_gates(jobs):
    @qp.qnode(create_device(initial_layout=[0, 2, 4]), shots=10)
    def circuit(x):
        qp.RY(x, 0)
        qp.CNOT([0, 2])
        return qp.expval(qp.Z(2))

    angles = np.array([0.1, 0.2, 0.3])
    planned = sr.plan(circuit, angles)
    circuit(angles)
    assert planned.jobs == len(jobs) == 3
    assert planned.two_wire_gates > 1


def test_job_uses_device_session_and_options(jobs):
    device = create_device(resilience_level=2)
    model = fit_classifier().set_params(device=device, shots=100)
    with plugin.qiskit_session(device) as session:
        model.decision_function(X[:2], return_std=True)
    (job,) = jobs
    assert isinstance(job.primitive, runtime.EstimatorV2)
    assert job.primitive.mode == session
    assert job.primitive.options.resilience_level == 2
    planned = sr.plan(model.predict, X[:2])
    assert planned.qpu_seconds == pytest.approx(SECONDS_PER_JOB + 3 * 200 * SECONDS_PER_SHOT)
    assert "Not counted: zero-noise" in repr(planned)


@pytest.mark.parametrize(("level", "primitive_name"), [(0, "SamplerV2"), (1, "EstimatorV2")])
def test_resilience_level_selects_primitive_for_probabilities(jobs, level, primitive_name):
    model = sr.QNNClassifier(1, steps=20, random_state=0).fit(X, Y_THREE_CLASSES)
    expected = model.decision_function(X[:1])
    model.set_params(device=create_device(aer.AerSimulator(), resilience_level=level), shots=200)
    samples = X[:1].repeat(150, axis=0)
    values_without_errors = model.decision_function(samples)
    values, errors = model.decision_function(samples, return_std=True)

    assert [type(job.primitive).__name__ for job in jobs] == [primitive_name] * 2
    np.testing.assert_allclose(values, values_without_errors, atol=1e-9)
    np.testing.assert_allclose(values.std(axis=0), errors.mean(axis=0), rtol=0.2)
    error_of_mean = errors.mean(axis=0) / len(samples) ** 0.5
    assert np.all(abs(values.mean(axis=0) - expected) < 4 * error_of_mean)


@pytest.mark.parametrize("measurement", ["expval", "probs"])
@pytest.mark.parametrize("phase", [1, 1j])
def test_values_match_default_qubit(measurement, phase):
    matrix = unitary_group.rvs(4, random_state=0)

    def circuit(x, w):
        qp.StatePrep(x[:4] + phase * x[4:], [2, 0], normalize=True)
        qp.QubitUnitary(matrix, [1, 0])
        qp.CRY(w[0], [0, 2])
        qp.Rot(w[0], w[1], 0.3, 1)
        qp.GlobalPhase(0.2)
        qp.RZ(w[1], 2)
        qp.Identity([0, 1])
        qp.adjoint(qp.GlobalPhase(w[0], wires=0))
        if measurement == "probs":
            return qp.probs([2, 1])
        return qp.expval(qp.X(0) @ qp.Y(1) - 0.5 * qp.Z(2)), qp.expval(qp.Z(0))

    samples = np.random.default_rng(0).normal(size=(3, 8))
    weights = np.array([0.7, -1.2])
    expected = Route(circuit, "default.qubit")(samples, weights)
    route = Route(circuit, create_device(aer.AerSimulator()), shots=20_000)
    values, errors = route.estimate(samples, weights)
    np.testing.assert_allclose(route(samples, weights), expected, atol=0.03)
    assert np.all(abs(values - expected) < 4.5 * errors)


def test_submission_splits_at_ten_million_shots():
    model = fit_classifier().set_params(device=create_device(), shots=10**6)
    assert sr.plan(model.predict, X[:25]).jobs == 3
    with pytest.raises(sr.errors.TooLargeError, match="nothing was sent"):
        model.set_params(shots=10**7 + 1).predict(X)


def test_transpiler_preserves_device_zne_folding():
    device = create_noisy_device()
    model = fit_classifier()
    exact_values = model.decision_function(X[:6])
    noisy_values = model.set_params(device=device, shots=20_000).decision_function(X[:6])
    model.set_params(device=add_zne(device))
    values, errors = model.decision_function(X[:6], return_std=True)

    assert abs(values - exact_values).mean() < abs(noisy_values - exact_values).mean() / 2
    assert abs(model.decision_function(X[:6]) - values).max() < 4 * errors.max()


def test_transpiler_preserves_qnode_zne_folding():
    @qp.qnode(create_noisy_device(), shots=20_000)
    def circuit(x, w):
        qp.RY(x[0] + w[0], 0)
        qp.CNOT([0, 1])
        return qp.expval(qp.Z(1))

    route = Route(add_zne(circuit))
    assert route(np.zeros((1, 1)), np.zeros(1)) > 0.96


def test_options_distinguish_backends_as_dictionary_or_object():
    resilience = {"zne_mitigation": True, "zne": {"noise_factors": [1, 2, 3, 4, 5]}}
    resilience_object = runtime.options.ResilienceOptionsV2(**resilience)
    devices = [
        create_device(),
        create_device(optimization_level=0),
        create_device(resilience=resilience),
    ]
    assert len({str(providers.get_backend_settings(device)) for device in devices}) == 3
    assert providers.get_backend_settings(create_device()) == providers.get_backend_settings(
        devices[0]
    )

    model = fit_classifier().set_params(
        device=create_device(resilience=resilience_object), shots=100
    )
    planned = sr.plan(model.predict, X[:2])
    assert planned.qpu_seconds == pytest.approx(SECONDS_PER_JOB + 5 * 200 * SECONDS_PER_SHOT)
