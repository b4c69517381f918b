"""`jit` as a replacement for a QNode, over a batch, and inside this package's features."""

import random

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.guarantees.common import FAST_FIT_PARAMS, X, enable_jax_float64, y
from tests.jit.common import (
    TRACED_MESSAGE,
    assert_close,
    compute_finite_differences,
    compute_gradients,
    create_qnode_pair,
    measure_rotation,
)

WEIGHTS = np.random.default_rng(0).normal(size=(2, 3))


def single_sample_circuit(inputs, w):
    for wire in range(3):
        qp.RY(inputs[wire] * w[0, wire], wire)
    qp.BasicEntanglerLayers(w, range(3))
    return qp.expval(qp.Z(0)), qp.probs(wires=[1, 2])


def map_over_samples(qnode):
    """Return the oracle for `batch=`: a loop that runs `qnode` on each sample."""

    def call_in_loop(samples, w):
        results = [qnode(x, w) for x in samples]
        return [np.array(values) for values in zip(*results, strict=True)]

    return call_in_loop


@pytest.mark.parametrize("device", ["symreg.qubit", "lightning.qubit", "default.qubit"])
@pytest.mark.parametrize("framework", ["autograd", "torch"])
def test_batched_call_matches_sample_loop(device, framework):
    pytest.importorskip(framework)
    jitted, plain = create_qnode_pair(single_sample_circuit, device=device, batch="inputs")
    for samples in (X[:3], X[:1], X[3:5]):
        assert_close(jitted(samples, WEIGHTS), map_over_samples(plain)(samples, WEIGHTS))
        expected = compute_finite_differences(map_over_samples(plain), [samples, WEIGHTS])
        assert_close(compute_gradients(jitted, [samples, WEIGHTS], framework), expected, atol=1e-7)
        assert jitted.explain() == TRACED_MESSAGE


def test_batch_accepts_lists_data_frames_and_narrow_dtypes():
    jitted, plain = create_qnode_pair(single_sample_circuit, batch="inputs")
    pixels = np.array([[200, 3, 77], [5, 255, 0]])
    frame = pytest.importorskip("pandas").DataFrame(pixels)
    for samples in (pixels.tolist(), frame, pixels.astype("u1"), list(pixels.astype("f4"))):
        assert_close(jitted(samples, WEIGHTS), map_over_samples(plain)(1.0 * pixels, WEIGHTS))


def branching_circuit(inputs, w):
    qp.BasisState((inputs > 0).astype(int), range(3))
    if inputs[0] > 0.5:
        qp.RX(inputs[1], 1)
    return single_sample_circuit(inputs, w)


def broadcasting_circuit(inputs, w):
    qp.RX(inputs[0], 0)
    qp.RY(w[0] * inputs[1], 0)
    qp.RZ(w[1, 0], 0)
    qp.RX(w[1], 0)
    return qp.expval(qp.Z(0)), qp.probs(0)


def sample_independent_circuit(inputs, w):
    return single_sample_circuit(w[1], w)


def untraceable_circuit(inputs, w):
    return single_sample_circuit([float(qp.math.toarray(inputs[0]))] * 3, w)


@pytest.mark.parametrize(
    "circuit",
    [branching_circuit, broadcasting_circuit, sample_independent_circuit, untraceable_circuit],
)
def test_irregular_circuit_matches_sample_loop(circuit):
    jitted, plain = create_qnode_pair(circuit, batch="inputs")
    assert_close(jitted(X[:8], WEIGHTS), map_over_samples(plain)(X[:8], WEIGHTS))
    expected = compute_finite_differences(lambda w: map_over_samples(plain)(X[:8], w), [WEIGHTS])
    assert_close(compute_gradients(lambda w: jitted(X[:8], w), [WEIGHTS]), expected, atol=1e-7)
    assert (jitted.explain() == TRACED_MESSAGE) == (circuit is not untraceable_circuit)


def test_multiple_batched_arguments_match_sample_loop():
    jitted, plain = create_qnode_pair(single_sample_circuit, batch=["inputs", "w"])
    weights = np.stack([WEIGHTS, 2 * WEIGHTS])
    expected = np.array([plain(x, w)[0] for x, w in zip(X[:2], weights, strict=True)])
    assert_close(jitted(X[:2], weights)[0], expected)
    with pytest.raises(ValueError, match="numbers of samples differ"):
        jitted(X[:3], weights)


def test_jax_gradient_matches_sample_loop():
    jitted, plain = create_qnode_pair(single_sample_circuit, batch="inputs")
    with enable_jax_float64() as jax:
        actual = jax.jit(jax.grad(lambda w: jitted(X[:4], w)[0].sum()))(WEIGHTS)
        expected = jax.grad(lambda w: sum(plain(x, w)[0] for x in X[:4]))(WEIGHTS)
    assert_close(actual, np.asarray(expected))


def test_torch_layer_matches_plain_layer():
    torch = pytest.importorskip("torch")
    jitted, plain = create_qnode_pair(
        lambda inputs, w: list(single_sample_circuit(inputs, w)), batch="inputs"
    )
    jitted_layer = qp.qnn.TorchLayer(jitted, {"w": (2, 3)}, {"w": torch.tensor(WEIGHTS)})
    plain_layer = qp.qnn.TorchLayer(plain, {"w": (2, 3)}, {"w": torch.tensor(WEIGHTS)})
    samples = torch.tensor(X[:4], dtype=torch.float)

    actual = jitted_layer(samples)
    expected = torch.stack([plain_layer(x) for x in samples])
    assert actual.dtype == torch.float
    assert jitted.explain() == TRACED_MESSAGE
    torch.testing.assert_close(actual, expected)

    (actual_gradient,) = torch.autograd.grad((actual**2).sum(), jitted_layer.w)
    (expected_gradient,) = torch.autograd.grad((expected**2).sum(), plain_layer.w)
    torch.testing.assert_close(actual_gradient, expected_gradient, atol=1e-5, rtol=0)

    wrapped_layer = sr.jit(plain_layer, batch="inputs")
    assert next(wrapped_layer.parameters()) is plain_layer.w
    assert type(plain_layer.qnode) is qp.QNode
    torch.testing.assert_close(wrapped_layer(samples), expected)
    torch.testing.assert_close(wrapped_layer(samples[0]), expected[0])


@pytest.mark.parametrize(
    ("configure", "reason"),
    [
        (lambda qnode: qp.set_shots(qnode, 7), "shots"),
        (lambda qnode: qnode.update(device=qp.device("default.mixed")), "device"),
        (lambda qnode: qnode.update(diff_method="finite-diff"), "diff_method"),
        (lambda qnode: qp.noise.insert(qnode, qp.RX, 0.3), "transform"),
        (lambda qnode: qnode.update(device=qp.noise.insert(qnode.device, qp.RX, 0.3)), "device"),
    ],
)
def test_unsupported_setting_falls_back_to_plain_qnode(configure, reason):
    def create_qnode():
        return qp.QNode(single_sample_circuit, qp.device("symreg.qubit", wires=3, seed=0))

    jitted = configure(sr.jit(create_qnode()))
    plain = configure(create_qnode())
    assert_close(jitted(X[0], WEIGHTS), plain(X[0], WEIGHTS))
    assert reason in jitted.explain()


def test_second_derivative_falls_back_to_plain_qnode():
    jitted, _ = create_qnode_pair(measure_rotation, device="default.qubit")
    assert qp.grad(qp.grad(jitted))(qp.numpy.array(0.3)) == pytest.approx(-np.cos(0.3))


def test_tracker_and_budget_count_every_call():
    jitted, _ = create_qnode_pair(single_sample_circuit, device="lightning.qubit")
    jitted(X[0], WEIGHTS)
    with qp.Tracker(jitted.device) as tracker:
        jitted(X[0], WEIGHTS)
    assert tracker.totals["simulations"] == 1
    with pytest.raises(sr.errors.BudgetExceededError), sr.budget(circuits=1):
        for _ in range(2):
            jitted(X[0], WEIGHTS)


def test_invalid_arguments_raise():
    with pytest.raises(TypeError, match="Put `@sr"):
        sr.jit(single_sample_circuit)
    with pytest.raises(ValueError, match="`batch` names 'x'"):
        create_qnode_pair(single_sample_circuit, batch="x")
    jitted, _ = create_qnode_pair(single_sample_circuit, batch="inputs")
    with pytest.raises(ValueError, match="at least one sample"):
        jitted([], WEIGHTS)
    with pytest.raises(ValueError, match="nan in row 1"):
        jitted([[0, 0, 0], [0, np.nan, 0]], WEIGHTS)


def create_counting_qnode(queue_gates, queue_measurements=lambda: qp.expval(qp.Z(0))):
    """Return a QNode of `queue_gates`, and a list that gains one entry for each run."""
    runs = []

    def circuit(x, w):
        runs.append(0)
        queue_gates(x, w)
        return queue_measurements()

    return qp.QNode(circuit, qp.device("default.qubit", wires=3)), runs


def queue_angle_model(x, w):
    qp.AngleEmbedding(x, range(3), "Y")
    qp.BasicEntanglerLayers(w, range(3))
    qp.RY(0.4, 0)


def queue_amplitude_model(x, w):
    qp.AmplitudeEmbedding(x, range(3), pad_with=0.5)
    qp.H(1)
    qp.BasicEntanglerLayers(2 * w, range(3), qp.RY)


def queue_basis_model(x, w):
    qp.BasisState((x > 0).astype(int), range(3))
    qp.BasicEntanglerLayers(w, range(3))


def queue_reuploading_model(x, w):
    for layer in range(2):
        queue_angle_model(x, w[layer : layer + 1])


@pytest.mark.parametrize(
    ("queue_gates", "queue_measurements", "options"),
    [
        (queue_angle_model, lambda: qp.expval(qp.Z(0)), {"symmetry": "XXI", "strength": 0.3}),
        (queue_angle_model, lambda: (qp.probs([2, 0]), qp.expval(qp.Z(1))), {"strength": 0.3}),
        (
            queue_angle_model,
            lambda: qp.expval(qp.X(0)),
            {"symmetry": "reversal", "enforce": "outputs"},
        ),
        (queue_angle_model, lambda: qp.expval(qp.Z(0)), {"symmetry": "reversal", "batch_size": 5}),
        (queue_amplitude_model, lambda: qp.probs(), {"strength": 0.3, "penalty_method": "sampled"}),
        (queue_basis_model, lambda: qp.expval(qp.Z(0)), {"strength": 0}),
        (
            queue_reuploading_model,
            lambda: qp.expval(qp.Z(0)),
            {"penalty_options": {"per_block": True}},
        ),
    ],
)
def test_estimator_training_from_trace_matches_untraced_training(
    queue_gates, queue_measurements, options
):
    qnode, runs = create_counting_qnode(queue_gates, queue_measurements)
    model = sr.QNNClassifier(circuit=qnode, weight_shapes=(2, 3), **FAST_FIT_PARAMS | options)

    def count_runs(steps):
        runs.clear()
        model.set_params(steps=steps).fit(X, y)
        return len(runs)

    count_runs(3)
    assert count_runs(3) == count_runs(6)
    traced_weights = model.weights_
    traced_outputs = model.decision_function(X)

    circuit = qnode.func

    def draw_and_run_circuit(x, w):  # The random draw prevents tracing.
        random.random()
        return circuit(x, w)

    qnode.func = draw_and_run_circuit
    count_runs(3)
    assert count_runs(3) + 3 <= count_runs(6)
    assert_close(traced_weights, model.weights_, atol=1e-7)
    assert_close(traced_outputs, model.decision_function(X), atol=1e-7)


def test_state_changed_by_callback_invalidates_trace():
    def fit_weights(device):
        state = {"scale": 1.0}
        qnode, _ = create_counting_qnode(lambda x, w: queue_angle_model(state["scale"] * x, w))
        options = {"strength": 0, "device": device, "steps": 4}
        options["callbacks"] = lambda *_: state.update(scale=2.0)
        model = sr.QNNClassifier(circuit=qnode, weight_shapes=(2, 3), **FAST_FIT_PARAMS | options)
        return model.fit(X, y).weights_

    assert_close(fit_weights(None), fit_weights("default.qubit"), atol=1e-8)


def test_penalties_and_twirl_run_function_once_per_call():
    qnode, runs = create_counting_qnode(queue_angle_model)
    options = {"data": {"x": X}, "weights": {"w": WEIGHTS}}
    twirled = sr.twirl(qnode, "reversal")
    for function in (
        sr.symmetry_penalty(qnode, symmetry="XXI", **options),
        sr.symmetry_penalty(qnode, symmetry="reversal", **options),
        lambda w: twirled(X[0], w),
    ):
        compute_gradients(function, [WEIGHTS])
        runs.clear()
        compute_gradients(function, [2 * WEIGHTS])
        assert len(runs) == 1


def test_twirl_of_batched_qnode_matches_sample_loop():
    jitted, plain = create_qnode_pair(single_sample_circuit, batch="inputs")
    results = map_over_samples(plain)(X[:3], WEIGHTS)
    reversed_results = map_over_samples(plain)(X[:3, ::-1], WEIGHTS)
    expected = [(a + b) / 2 for a, b in zip(results, reversed_results, strict=True)]
    assert_close(sr.twirl(jitted, "reversal")(X[:3], WEIGHTS), expected)


def test_twirl_preserves_second_derivatives_on_default_qubit():
    torch = pytest.importorskip("torch")
    qnode, _ = create_counting_qnode(queue_angle_model)
    x = torch.tensor(X[0])
    w = torch.tensor(WEIGHTS)
    twirled = sr.twirl(qnode, "reversal")
    actual = torch.autograd.functional.hessian(lambda w: twirled(x, w), w)
    expected = torch.autograd.functional.hessian(
        lambda w: (qnode(x, w) + qnode(x.flip(0), w)) / 2, w
    )
    torch.testing.assert_close(actual, expected)
