"""`twirl` on QNodes, functions and layers, against explicit averages over the group."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.errors import TooLargeError
from tests.groups.common import (
    IMAGES,
    REFERENCE_WEIGHTS,
    SIGNED_GROUP,
    TABULAR_SAMPLES,
    compute_square_orbit,
    compute_twirled_output,
    create_qnode,
    rotate_120_degrees,
)
from tests.guarantees.common import (
    assert_close,
    compute_autodiff_gradient,
    compute_finite_differences,
)


def queue_layer_circuit(inputs, w):
    return create_qnode().func(inputs, w)


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit", "symreg.qubit"])
@pytest.mark.parametrize(
    "X",
    [TABULAR_SAMPLES, TABULAR_SAMPLES[0], TABULAR_SAMPLES[:3], TABULAR_SAMPLES[:1]],
    ids=lambda X: str(X.shape),
)
def test_sample_and_batch_match_reference_average(device, X):
    invariant = sr.twirl(create_qnode(device), SIGNED_GROUP, data="x")
    assert_close(invariant(X, REFERENCE_WEIGHTS), compute_twirled_output(X, REFERENCE_WEIGHTS))
    assert_close(
        invariant(w=REFERENCE_WEIGHTS, x=X.tolist()), compute_twirled_output(X, REFERENCE_WEIGHTS)
    )


@pytest.mark.parametrize("framework", ["autograd", "torch", "jax", "jit"])
def test_weight_and_sample_gradients_match_finite_differences(framework):
    invariant = sr.twirl(create_qnode(), SIGNED_GROUP, data="x")
    point = np.concatenate([TABULAR_SAMPLES[0], REFERENCE_WEIGHTS])
    actual = compute_autodiff_gradient(
        framework, lambda values: invariant(values[:3], values[3:]), point
    )
    expected = compute_finite_differences(
        lambda values: compute_twirled_output(values[:3], values[3:]), point
    )
    assert_close(actual, expected, 1e-7)


def test_single_image_circuit_averages_multiple_results():
    @qp.qnode(qp.device("lightning.qubit", wires=4))
    def circuit(w, image):
        qp.AmplitudeEmbedding(image.ravel(), range(4), normalize=True)
        qp.BasicEntanglerLayers(w, range(4))
        return qp.expval(qp.Z(0)), qp.probs([1, 2])

    w = REFERENCE_WEIGHTS[None, :4]
    actual = sr.twirl(circuit, "rotations+mirror", data="image")(w, IMAGES[0])
    orbit_results = [circuit(w, image) for image in compute_square_orbit(IMAGES[0])]
    assert len(actual) == 2
    for index, output in enumerate(actual):
        expected = np.mean([result[index] for result in orbit_results], axis=0)
        assert_close(output, expected)


def test_plain_function_averages_over_callable_map():
    def run_model(X, w):
        return 2 * create_qnode()(X, w) + 1

    rotated_once = np.array([rotate_120_degrees(x) for x in TABULAR_SAMPLES])
    rotated_twice = np.array([rotate_120_degrees(x) for x in rotated_once])
    expected = np.mean(
        [run_model(X, REFERENCE_WEIGHTS) for X in (TABULAR_SAMPLES, rotated_once, rotated_twice)],
        axis=0,
    )
    assert_close(
        sr.twirl(run_model, sr.FeatureGroup([rotate_120_degrees]))(
            TABULAR_SAMPLES, REFERENCE_WEIGHTS
        ),
        expected,
    )


def test_torch_layer_output_and_gradient_match_reference():
    torch = pytest.importorskip("torch")
    node = create_qnode(function=queue_layer_circuit)
    layer = qp.qnn.TorchLayer(node, {"w": 6}, init_method={"w": torch.tensor(REFERENCE_WEIGHTS)})
    outputs = sr.twirl(layer, SIGNED_GROUP)(torch.tensor(TABULAR_SAMPLES))
    outputs.sum().backward()
    assert_close(
        outputs.detach().numpy(), compute_twirled_output(TABULAR_SAMPLES, REFERENCE_WEIGHTS)
    )
    assert_close(
        layer.w.grad.numpy(),
        compute_finite_differences(
            lambda w: compute_twirled_output(TABULAR_SAMPLES, w).sum(), REFERENCE_WEIGHTS
        ),
        1e-7,
    )


def test_elements_share_shots():
    device = qp.device("default.qubit", wires=3, seed=0)
    node = qp.set_shots(qp.QNode(create_qnode().func, device), 40_000)
    with qp.Tracker(device) as tracker:
        value = sr.twirl(node, SIGNED_GROUP)(TABULAR_SAMPLES[0], REFERENCE_WEIGHTS)
    assert tracker.totals["shots"] == 40_000
    assert_close(value, compute_twirled_output(TABULAR_SAMPLES[0], REFERENCE_WEIGHTS), 0.02)


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="no argument 'X'"):
        sr.twirl(create_qnode(), SIGNED_GROUP, data="X")
    with pytest.raises(ValueError, match="not callable"):
        sr.twirl(None, SIGNED_GROUP)
    with pytest.raises(ValueError, match="feature group"):
        sr.twirl(create_qnode(), "spectral")
    with pytest.raises(TooLargeError, match="too many elements"):
        sr.twirl(np.prod, "permutations", sample_ndim=1)(np.arange(10.0))


def queue_features_first_circuit(x, w):
    qp.RY(x[0] + 2 * x[1] + w[0] * x[2], 0)
    return qp.expval(qp.Z(0))


@pytest.mark.parametrize(
    ("function", "feature_axis"),
    [
        (lambda X, w: np.stack([create_qnode()(X, w), create_qnode()(2 * X, w)]), 1),
        (lambda X, w: [create_qnode()(x, w) for x in X], 1),
        (lambda X, w: create_qnode(function=queue_features_first_circuit)(X, w), 0),
        (create_qnode(function=queue_features_first_circuit), 0),
    ],
)
def test_square_batch_preserves_batch_axis(function, feature_axis):
    X = TABULAR_SAMPLES[:3]
    expected = np.mean(
        [function(X, REFERENCE_WEIGHTS), function(np.flip(X, feature_axis), REFERENCE_WEIGHTS)],
        axis=0,
    )
    assert_close(sr.twirl(function, "reversal")(X, REFERENCE_WEIGHTS), expected)


def test_circuit_may_mutate_and_normalize_data():
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        x *= np.pi
        return create_qnode().func(x / np.linalg.norm(x), w)

    X = TABULAR_SAMPLES[:1].copy()
    expected = (
        circuit(X.copy(), REFERENCE_WEIGHTS) + circuit(X[:, ::-1].copy(), REFERENCE_WEIGHTS)
    ) / 2
    assert_close(sr.twirl(circuit, "reversal")(X, REFERENCE_WEIGHTS), expected)
    assert_close(X, TABULAR_SAMPLES[:1], 0)


def test_twirled_layer_registers_parameters_in_network():
    torch = pytest.importorskip("torch")
    layer = qp.qnn.TorchLayer(create_qnode(function=queue_layer_circuit), {"w": 6})
    network = torch.nn.Sequential(sr.twirl(layer, "shifts"), torch.nn.Tanh())
    X = torch.tensor(TABULAR_SAMPLES, dtype=torch.float32)
    assert list(network.parameters()) == [layer.w]
    assert_close(network(X).detach(), network(X.roll(1, 1)).detach(), 1e-6)


def test_single_precision_map_under_jax_jit():
    jax = pytest.importorskip("jax")
    group = sr.FeatureGroup([jax.numpy.flip, jax.numpy.negative], flips_label=[False, True])
    invariant = jax.jit(sr.twirl(create_qnode("symreg.qubit"), group))
    assert_close(
        invariant(TABULAR_SAMPLES, REFERENCE_WEIGHTS),
        compute_twirled_output(TABULAR_SAMPLES, REFERENCE_WEIGHTS),
        1e-5,
    )


@pytest.mark.parametrize(
    ("measure", "group", "message"),
    [(qp.state, "reversal", "cannot be averaged"), (lambda: qp.probs(0), SIGNED_GROUP, "negates")],
)
def test_unsupported_measurements_raise(measure, group, message):
    def circuit(x, w):
        qp.RY(x[0] * w, 0)
        return measure()

    node = create_qnode(function=circuit)
    with pytest.raises(ValueError, match=message):
        sr.twirl(node, group)(TABULAR_SAMPLES[0], 1.0)
    with pytest.raises(ValueError, match=message):
        sr.symmetry_penalty(node, {"x": TABULAR_SAMPLES}, {"w": 1.0}, symmetry=group)
