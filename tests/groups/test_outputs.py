"""Tests of `symmetry_penalty` for a feature group, enforced on the outputs or on the unitary."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.errors import BudgetExceededError, CutError
from tests.groups.common import (
    REFERENCE_QNODE,
    REFERENCE_WEIGHTS,
    SIGNED_GROUP,
    TABULAR_SAMPLES,
    compute_output_penalty,
    create_qnode,
)
from tests.guarantees.common import (
    assert_close,
    build_classifier_circuit,
    compute_autodiff_gradient,
    compute_finite_differences,
    enable_jax_float64,
)

# Large enough that each call of the penalty draws a random subset of (sample, element) pairs.
LARGE_DATASET = np.random.default_rng(0).uniform(-1, 1, (200, 3))
LAYER_WEIGHTS = REFERENCE_WEIGHTS.reshape(2, 3)


def build_penalty(circuit, samples=TABULAR_SAMPLES, *, symmetry=SIGNED_GROUP, **options):
    return sr.symmetry_penalty(
        circuit, {"x": samples}, {"w": REFERENCE_WEIGHTS}, symmetry=symmetry, **options
    )


def build_unitary_penalty(quantum_function, samples, symmetry):
    circuit = create_qnode(function=quantum_function)
    return sr.symmetry_penalty(
        circuit, {"x": samples}, {"w": LAYER_WEIGHTS}, symmetry=symmetry, enforce="unitary"
    )


def compute_expected_gradient():
    return compute_finite_differences(
        lambda w: compute_output_penalty(TABULAR_SAMPLES, w), REFERENCE_WEIGHTS
    )


@pytest.mark.parametrize("device_name", ["default.qubit", "lightning.qubit", "symreg.qubit"])
@pytest.mark.parametrize("framework", ["autograd", "torch", "jax", "jit"])
def test_value_and_gradient_match_reference_without_cut(device_name, framework):
    penalty = build_penalty(create_qnode(device_name))
    assert_close(
        penalty(REFERENCE_WEIGHTS), compute_output_penalty(TABULAR_SAMPLES, REFERENCE_WEIGHTS)
    )
    actual_gradient = compute_autodiff_gradient(framework, penalty, REFERENCE_WEIGHTS)
    assert_close(actual_gradient, compute_expected_gradient(), tolerance=1e-7)
    assert penalty.standard_error == 0


def test_cut_error_suggests_output_penalty():
    with pytest.raises(CutError, match="enforce='outputs'"):
        build_penalty(create_qnode(), symmetry="spectral")


def test_random_pairs_seeding_mean_and_standard_error():
    call_count = 300
    penalty = build_penalty(create_qnode("symreg.qubit"), LARGE_DATASET)
    values = np.empty(call_count)
    standard_errors = np.empty(call_count)
    for index in range(call_count):
        values[index] = penalty(REFERENCE_WEIGHTS)
        standard_errors[index] = penalty.standard_error

    expected = compute_output_penalty(LARGE_DATASET, REFERENCE_WEIGHTS)
    assert_close(values.mean(), expected, tolerance=4 * values.std() / call_count**0.5)
    assert standard_errors.mean() == pytest.approx(values.std(), rel=0.15)

    same_seed_penalty = build_penalty(create_qnode(), LARGE_DATASET)
    assert_close(same_seed_penalty(REFERENCE_WEIGHTS), values[0])


def test_jitted_penalty_resamples_pairs():
    call_count = 200
    with enable_jax_float64() as jax:
        jitted_penalty = jax.jit(build_penalty(create_qnode(), LARGE_DATASET))
        values = np.array(
            [jitted_penalty(REFERENCE_WEIGHTS + 1e-5 * step) for step in range(call_count)]
        )
    assert values.std() > 0.01 * values.mean()

    expected = compute_output_penalty(LARGE_DATASET, REFERENCE_WEIGHTS)
    assert_close(values.mean(), expected, tolerance=4 * values.std() / call_count**0.5)


def test_sample_dependent_branch_matches_closed_form():
    def circuit(x, w):
        if x[0] > x[2]:
            qp.RY(w[0] * x[0], 0)
        else:
            qp.RY(w[0] * (x[1] + 1), 0)
        return qp.expval(qp.Z(0))

    def compute_outputs(X):
        features = np.where(X[:, 0] > X[:, 2], X[:, 0], X[:, 1] + 1)
        return np.cos(REFERENCE_WEIGHTS[0] * features)

    penalty = build_penalty(create_qnode(function=circuit), symmetry="reversal")
    residuals = compute_outputs(TABULAR_SAMPLES[:, ::-1]) - compute_outputs(TABULAR_SAMPLES)
    assert_close(penalty(REFERENCE_WEIGHTS), np.mean(residuals**2) / 2)


def test_regularize_and_symmetry_loss_match_reference():
    expected = compute_output_penalty(TABULAR_SAMPLES, REFERENCE_WEIGHTS)

    cost = sr.regularize(lambda w: 1.0, build_penalty(create_qnode()), strength=0.5)
    assert_close(cost(REFERENCE_WEIGHTS), 1 + 0.5 * expected)

    default_strength_cost = sr.regularize(lambda w: 1.0, build_penalty(create_qnode()))
    assert_close(default_strength_cost(REFERENCE_WEIGHTS), 1 + 4 * expected)

    loss = sr.symmetry_loss(
        create_qnode(),
        data={"x": TABULAR_SAMPLES},
        weights={"w": REFERENCE_WEIGHTS},
        symmetry=SIGNED_GROUP,
    )
    assert_close(loss(TABULAR_SAMPLES[0], REFERENCE_WEIGHTS), expected)


def test_numpy_samples_with_torch_weights_match_reference():
    torch = pytest.importorskip("torch")
    weights = torch.tensor(REFERENCE_WEIGHTS, requires_grad=True)
    penalty = sr.symmetry_penalty(
        create_qnode(), {"x": TABULAR_SAMPLES}, {"w": weights}, symmetry=SIGNED_GROUP
    )
    assert_close(
        penalty(weights).item(), compute_output_penalty(TABULAR_SAMPLES, REFERENCE_WEIGHTS)
    )


def test_torch_layer_value_and_gradient_match_reference():
    torch = pytest.importorskip("torch")
    circuit = create_qnode(function=lambda inputs, w: REFERENCE_QNODE.func(inputs, w))
    layer = qp.qnn.TorchLayer(circuit, {"w": 6}, init_method={"w": torch.tensor(REFERENCE_WEIGHTS)})
    penalty = sr.symmetry_penalty(layer, torch.tensor(TABULAR_SAMPLES), symmetry=SIGNED_GROUP)
    value = penalty()
    value.backward()
    assert_close(value.item(), compute_output_penalty(TABULAR_SAMPLES, REFERENCE_WEIGHTS))
    assert_close(layer.w.grad.numpy(), compute_expected_gradient(), tolerance=1e-7)


def test_plan_and_budget_count_penalty_circuits():
    circuit = qp.set_shots(create_qnode(), 10)
    compute_gradient = qp.grad(build_penalty(circuit, TABULAR_SAMPLES[:2]))
    weights = qp.numpy.array(REFERENCE_WEIGHTS)
    plan = sr.plan(compute_gradient, weights)
    with qp.Tracker(circuit.device) as tracker:
        compute_gradient(weights)

    pair_count = 2 * 3  # 2 samples, 3 non-identity group elements.
    circuits_per_output = 1 + 2 * 6  # The value, and 2 parameter shifts for each of 6 weights.
    assert plan.circuits == 2 * pair_count * circuits_per_output
    assert plan.circuits == tracker.totals["executions"]
    assert plan.shots == tracker.totals["shots"]
    with pytest.raises(BudgetExceededError), sr.budget(circuits=100):
        compute_gradient(weights)


def test_unitary_penalty_uses_group_representation():
    penalty = build_unitary_penalty(build_classifier_circuit(), TABULAR_SAMPLES, "reversal")
    unitary = qp.matrix(qp.BasicEntanglerLayers(LAYER_WEIGHTS, range(3)))
    swap = qp.matrix(qp.SWAP([0, 2]), wire_order=range(3))
    assert_close(penalty(LAYER_WEIGHTS), np.linalg.norm(swap @ unitary @ swap - unitary))


def test_unitary_penalty_without_group_representation_raises():
    circuit = build_classifier_circuit(lambda x: qp.RY(x[..., 0] + x[..., 1] ** 2, 0))
    with pytest.raises(ValueError, match="No unitary S"):
        build_unitary_penalty(circuit, TABULAR_SAMPLES, "shifts")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enforce": "twirl"}, "is not a penalty"),
        ({"normalize": True}, "no effect"),
        ({"symmetry": "spectral", "enforce": "outputs"}, "no finite group"),
    ],
)
def test_inapplicable_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        build_penalty(create_qnode(), **options)


@pytest.mark.parametrize("postselect", [None, 1])
def test_mixed_shape_measurements_match_sample_loop(postselect):
    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        qp.AngleEmbedding(x, range(3), "Y")
        qp.BasicEntanglerLayers(w.reshape(2, 3), range(3))
        qp.measure(1, postselect=postselect)
        return qp.expval(qp.Z(0)), qp.probs([0, 2])

    residuals = []
    for sample in TABULAR_SAMPLES:
        outputs = np.hstack(circuit(sample, REFERENCE_WEIGHTS))
        transformed_outputs = np.hstack(circuit(sample[::-1], REFERENCE_WEIGHTS))
        residuals.append(outputs - transformed_outputs)

    penalty = build_penalty(circuit, symmetry="reversal")
    assert_close(penalty(REFERENCE_WEIGHTS), np.mean(np.square(residuals)) / 2)


def test_group_representation_extends_beyond_sample_span():
    circuit = build_classifier_circuit(lambda x: qp.StatePrep(x, range(3)))
    states = np.array([[1, 0, 0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0, 1, 0]]) / 2**0.5
    penalty = build_unitary_penalty(circuit, states, "reversal")
    unitary = qp.matrix(qp.BasicEntanglerLayers(LAYER_WEIGHTS, range(3)))
    assert_close(penalty(LAYER_WEIGHTS), np.linalg.norm(unitary[::-1, ::-1] - unitary))


def test_discovery_without_cut_suggests_explicit_group():
    with pytest.raises(CutError, match="State a `FeatureGroup`"):
        build_penalty(create_qnode(), symmetry="discover", enforce="outputs")
