"""Batch axis detection, call batching, shot allocation and the probability check in `twirl`."""

import numpy as np
import pennylane as qp
import pytest
from scipy.special import expit, log_softmax, softmax

import pennylane_symreg as sr
from tests.groups.common import (
    FAST_FIT_OPTIONS,
    IMAGES,
    LABELS,
    REFERENCE_WEIGHTS,
    SIGNED_GROUP,
    TABULAR_SAMPLES,
    compute_twirled_output,
    create_qnode,
)
from tests.guarantees.common import (
    assert_close,
    compute_autodiff_gradient,
    compute_finite_differences,
)

X = TABULAR_SAMPLES[:5]
COVARIATE = np.arange(5.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ REFERENCE_WEIGHTS[:3] + COVARIATE,
        lambda x: np.mean((x @ REFERENCE_WEIGHTS[:3] - COVARIATE) ** 2),
        lambda x: np.cumsum(x, axis=1) * COVARIATE[:, None],
        lambda x: np.mean(x[:, 0]),
    ],
)
def test_ambiguous_batch_axis_requires_sample_ndim(function):
    with pytest.raises(ValueError, match=r"sample_ndim=2.*sample_ndim=1"):
        sr.twirl(function, "reversal")(X)
    expected = (function(X) + function(X[:, ::-1])) / 2
    assert_close(sr.twirl(function, "reversal", sample_ndim=1)(X), expected)


def test_multiple_batch_axes_raise():
    with pytest.raises(ValueError, match="sample_ndim"):
        sr.twirl(lambda x: x @ REFERENCE_WEIGHTS[:3], "reversal")(TABULAR_SAMPLES.reshape(4, 3, 3))


def test_image_group_identifies_single_square_sample():
    image = TABULAR_SAMPLES[:3]
    actual = sr.twirl(lambda x: x.ravel() @ np.eye(9)[0], "rotations")(image)
    assert_close(actual, image[::2, ::2].mean())


def test_qnode_accepts_second_batched_argument_in_later_call():
    def circuit(x, w):
        qp.RY(x[..., 0] + w, 0)
        return qp.expval(qp.Z(0))

    invariant = sr.twirl(create_qnode(function=circuit), "reversal", sample_ndim=1)
    for w in (0.3, COVARIATE):
        assert_close(invariant(X, w), (np.cos(X[:, 0] + w) + np.cos(X[:, 2] + w)) / 2)


def queue_flattening_circuit(inputs, w):
    return create_qnode().func(inputs.reshape(len(inputs), -1), w)


def queue_projecting_circuit(inputs, w):
    projection = qp.math.outer(w[:3], w[3:])
    return create_qnode().func(qp.math.dot(inputs, projection), w)


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
@pytest.mark.parametrize(
    "function", [create_qnode().func, queue_flattening_circuit, queue_projecting_circuit]
)
def test_orbit_of_batch_takes_one_device_call(function, framework):
    circuit = create_qnode(function=function)
    invariant = sr.twirl(circuit, "reversal")

    def compute_cost(w):
        data = X
        if framework != "autograd":
            data = qp.math.convert_like(X, w)
        return invariant(data, w).sum()

    with qp.Tracker(circuit.device) as tracker:
        actual = compute_autodiff_gradient(framework, compute_cost, REFERENCE_WEIGHTS)
    assert tracker.totals["batches"] == 1
    expected = compute_finite_differences(
        lambda w: (circuit(X, w) + circuit(X[:, ::-1], w)).sum() / 2, REFERENCE_WEIGHTS
    )
    assert_close(actual, expected, 1e-7)


@pytest.mark.parametrize("sample_count", [1, 3])
def test_orbit_of_flattened_images_takes_one_device_call(sample_count):
    @qp.qnode(qp.device("default.qubit"))
    def circuit(images):
        qp.AmplitudeEmbedding(images.reshape(len(images), -1), range(4))
        return qp.expval(qp.Z(3))

    images = IMAGES[:sample_count]
    images = images / np.linalg.norm(images, axis=(1, 2), keepdims=True)
    with qp.Tracker(circuit.device) as tracker:
        actual = sr.twirl(circuit, "mirror")(images)
    assert tracker.totals["batches"] == 1
    assert_close(actual, (circuit(images) + circuit(images[..., ::-1])) / 2)


def test_torch_layer_orbit_takes_one_device_call():
    torch = pytest.importorskip("torch")
    circuit = create_qnode(function=queue_flattening_circuit)
    layer = qp.qnn.TorchLayer(circuit, {"w": 6}, init_method={"w": torch.tensor(REFERENCE_WEIGHTS)})
    with qp.Tracker(circuit.device) as tracker:
        actual = sr.twirl(layer, SIGNED_GROUP)(torch.tensor(X))
    assert tracker.totals["batches"] == 1
    assert_close(actual.detach().numpy(), compute_twirled_output(X, REFERENCE_WEIGHTS))


@pytest.mark.parametrize("statistic", [np.mean, np.max])
@pytest.mark.parametrize(
    "first_batch",
    [X, X[:1], X[[0, 0]], np.zeros((2, 3))],
    ids=["distinct", "single", "repeated", "zeros"],
)
def test_batch_statistic_excludes_other_elements(first_batch, statistic):
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x):
        qp.RY(x[..., 0] - statistic(x), 0)
        return qp.expval(qp.Z(0))

    invariant = sr.twirl(circuit, sr.FeatureGroup([np.negative]))
    # The second call reuses the layout that the first one cached.
    for batch in (first_batch, X[: len(first_batch)]):
        assert_close(invariant(batch), (circuit(batch) + circuit(-batch)) / 2)


@pytest.mark.parametrize("normalize", [softmax, log_softmax])
def test_negating_function_probabilities_raises(normalize):
    with pytest.raises(ValueError, match="returns probabilities"):
        sr.twirl(lambda x: normalize(x[:, :2], axis=1), SIGNED_GROUP, sample_ndim=1)(X)


@pytest.mark.parametrize("shots", [4, 7, 40_001])
@pytest.mark.parametrize("data", [X, X[0]], ids=["batch", "sample"])
def test_qnode_uses_exact_shot_total(shots, data):
    device = qp.device("default.qubit", wires=3, seed=0)
    circuit = qp.set_shots(qp.QNode(create_qnode().func, device), shots)
    with qp.Tracker(device) as tracker:
        values = sr.twirl(circuit, SIGNED_GROUP)(data, REFERENCE_WEIGHTS)
    sample_count = data.size // 3
    assert tracker.totals["shots"] == shots * sample_count
    assert_close(values, compute_twirled_output(data, REFERENCE_WEIGHTS), 4 / shots**0.5)


def test_fewer_shots_than_elements_raise():
    with pytest.raises(ValueError, match="at least 4"):
        sr.twirl(qp.set_shots(create_qnode(), 3), SIGNED_GROUP)(X, REFERENCE_WEIGHTS)
    model = sr.QNNClassifier(symmetry=SIGNED_GROUP, **FAST_FIT_OPTIONS).fit(TABULAR_SAMPLES, LABELS)
    with pytest.raises(ValueError, match="at least 4"):
        model.set_params(shots=3).predict(X)
    with pytest.raises(ValueError, match="at least 8"):
        model.set_params(shots=7).decision_function(X, return_std=True)


def test_model_uses_exact_shot_total():
    model = sr.QNNClassifier(symmetry=SIGNED_GROUP, **FAST_FIT_OPTIONS).fit(TABULAR_SAMPLES, LABELS)
    expected = model.decision_function(X)
    device = qp.device("default.qubit", seed=0)
    with qp.Tracker(device) as tracker:
        actual = model.set_params(device=device, shots=40_003).decision_function(X)
    assert tracker.totals["shots"] == len(X) * 40_003
    assert_close(actual, expected, 0.02 * abs(model.scale_))


def test_gradient_includes_elements_of_both_shot_counts():
    options = {
        "symmetry": SIGNED_GROUP,
        "optimizer": "gd",
        "learning_rate": 1,
        "init": REFERENCE_WEIGHTS,
        "steps": 1,
    }
    model = sr.QNNClassifier(
        circuit=create_qnode(), weight_shapes={"w": 6}, **FAST_FIT_OPTIONS | options
    )
    expected = model.fit(X, LABELS[:5]).weights_
    actual = model.set_params(device="symreg.qubit", shots=400_002).fit(X, LABELS[:5]).weights_
    assert_close(actual, expected, 0.1 * abs(expected - REFERENCE_WEIGHTS).max())


def test_shots_needed_covers_all_elements():
    model = sr.QNNRegressor(symmetry="permutations", **FAST_FIT_OPTIONS).fit(
        TABULAR_SAMPLES, TABULAR_SAMPLES.sum(axis=1)
    )
    shots = model.shots_needed(X, tolerance=1e9)
    assert shots == 6
    assert model.set_params(shots=shots).predict(X).shape == (5,)


@pytest.mark.parametrize("wrap", [lambda circuit: circuit, sr.jit], ids=["qnode", "jit"])
@pytest.mark.parametrize("data", [X, X[0]], ids=["batch", "sample"])
def test_inner_qnode_uses_exact_shot_total(data, wrap):
    device = qp.device("default.qubit", wires=3, seed=0)
    circuit = wrap(qp.set_shots(qp.QNode(create_qnode().func, device), 40_001))
    original_call = qp.QNode.__call__
    with qp.Tracker(device) as tracker:
        values = sr.twirl(lambda x: 2 * circuit(x, REFERENCE_WEIGHTS), SIGNED_GROUP)(data)
    sample_count = data.size // 3
    assert tracker.totals["shots"] == 40_001 * sample_count
    assert_close(values, 2 * compute_twirled_output(data, REFERENCE_WEIGHTS), 0.04)
    assert qp.QNode.__call__ is original_call


def test_gradient_propagates_through_function_with_shots():
    @qp.qnode(qp.device("default.qubit", seed=0), shots=40_000)
    def circuit(x, w):
        qp.RY(x[:, 0], 0)
        qp.RY(w, 0)
        return qp.expval(qp.Z(0))

    invariant = sr.twirl(lambda x, w: circuit(x, w), "reversal")
    actual = qp.grad(lambda w: invariant(X, w)[0])(qp.numpy.array(0.3))
    assert_close(actual, -np.sin(X[0, ::2] + 0.3).mean(), 0.02)


def test_inner_sampling_qnode_retains_all_shots():
    @qp.qnode(qp.device("default.qubit"), shots=100)
    def circuit(x):
        qp.RY(np.pi * x[0], 0)
        return qp.sample(wires=0)

    assert_close(sr.twirl(lambda x: circuit(x).sum() / 100, "reversal")([1, 0]), 0.5)


def test_layout_probe_supports_noise_and_shots():
    @qp.qnode(qp.device("default.mixed", wires=1, seed=0), shots=20_000)
    def circuit(x):
        qp.RY(x[:, 0], 0)
        qp.BitFlip(0.25, 0)
        return qp.expval(qp.Z(0))

    actual = sr.twirl(lambda x: circuit(x), "reversal")(X)
    assert_close(actual, np.cos(X[:, ::2]).mean(axis=1) / 2, 0.03)


def measure_probabilities(x):
    qp.RY(x[..., 0] + 0.3, 0)
    return qp.probs(0)


PROBABILITY_QNODE = create_qnode(function=measure_probabilities)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: PROBABILITY_QNODE(x)[..., 1],
        lambda x: np.log(sr.jit(PROBABILITY_QNODE, batch="x")(x)[:, 0]),
        lambda x: np.array([PROBABILITY_QNODE(sample)[0] for sample in x]),
        lambda x: (1 + create_qnode()(x, REFERENCE_WEIGHTS)) / 2,
        lambda x: expit(create_qnode()(x, REFERENCE_WEIGHTS)),
    ],
)
def test_negating_single_probability_raises(function):
    with pytest.raises(ValueError, match="returns probabilities"):
        sr.twirl(function, SIGNED_GROUP)(X)


@pytest.mark.parametrize("data", [X, np.full(3, -0.3), np.zeros(3)])
def test_positive_probability_difference_accepts_label_flip(data):
    actual = sr.twirl(lambda x: PROBABILITY_QNODE(x) @ [1, -1], SIGNED_GROUP)(data)
    assert_close(actual, -np.sin(0.3) * np.sin(data[..., ::2]).mean(axis=-1))
