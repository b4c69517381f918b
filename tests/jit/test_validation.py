"""Each call validates its trace, and only floating-point arithmetic is replayed."""

import operator
from functools import cache
from types import SimpleNamespace

import autograd
import networkx as nx
import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.guarantees.common import FAST_FIT_PARAMS, X, enable_jax_float64, y
from tests.jit.common import (
    TRACED_MESSAGE,
    assert_close,
    compute_gradients,
    create_qnode_pair,
    measure_rotation,
)


@pytest.mark.parametrize(("validate", "expected_run_count"), [(True, 5), (False, 0)])
def test_function_runs_once_per_call_only_with_validation(validate, expected_run_count):
    runs = []

    def circuit(w):
        runs.append(0)
        return measure_rotation(w.sum())

    jitted, _ = create_qnode_pair(circuit, validate=validate)
    jitted(np.zeros(2))
    runs.clear()
    for angle in np.arange(5) / 10:
        assert jitted(np.full(2, angle)) == pytest.approx(np.cos(2 * angle))
    assert len(runs) == expected_run_count
    assert jitted.explain() == TRACED_MESSAGE


def test_non_boolean_validate_raises():
    with pytest.raises(ValueError, match="`validate` is 'no'"):
        create_qnode_pair(measure_rotation, validate="no")


def double_above_bound(x, bound):
    if x > bound:
        return 2 * x
    return x


def clip_if_bound_small(x, bound):
    if bound > 1:
        return x
    return np.minimum(x, bound)


BOUNDED_ANGLES = {
    "branch": double_above_bound,
    "where": lambda x, bound: np.where(x > bound, 2 * x, x),
    "clip": lambda x, bound: np.clip(x, -bound, bound),
    "new clip": clip_if_bound_small,
}


@pytest.mark.parametrize("name", BOUNDED_ANGLES)
def test_changed_bound_beyond_recorded_sample_invalidates_trace(name):
    state = SimpleNamespace(bound=2.0)
    jitted, plain = create_qnode_pair(
        lambda x: measure_rotation(BOUNDED_ANGLES[name](x, state.bound)), batch="x"
    )
    samples = np.array([0.01, 0.9])
    for bound in (2.0, 0.5):
        state.bound = bound
        assert_close(jitted(samples), np.array([plain(x) for x in samples]))
        assert jitted.explain() == TRACED_MESSAGE


def test_changed_scale_at_zero_weights_invalidates_trace():
    state = SimpleNamespace(scale=1.0)
    jitted, plain = create_qnode_pair(lambda w: measure_rotation(state.scale * w[0] + 0.5))
    for scale in (1.0, 3.0):
        state.scale = scale
        assert_close(
            compute_gradients(jitted, [np.zeros(1)]), compute_gradients(plain, [np.zeros(1)])
        )


def test_mutated_library_object_invalidates_trace():
    graph = nx.Graph([(0, 1)])

    def circuit(x):
        qp.RY(x, 0)
        for edge in graph.edges:
            qp.CNOT(edge)
        return qp.expval(qp.Z(2))

    jitted, _ = create_qnode_pair(circuit)
    assert jitted(0.4) == pytest.approx(1)
    graph.add_edge(1, 2)
    assert jitted(0.4) == pytest.approx(np.cos(0.4))


def test_mutated_observable_invalidates_trace():
    matrix = np.diag([1.0, -1.0])

    def circuit(x):
        qp.RY(x, 0)
        return qp.expval(qp.Hermitian(matrix, 0))

    jitted, _ = create_qnode_pair(circuit)
    jitted(0.4)
    matrix *= 2
    assert jitted(0.4) == pytest.approx(2 * np.cos(0.4))


def test_changed_state_of_template_block_invalidates_trace():
    state = SimpleNamespace(scale=1.0)

    def queue_block(weights, wires):
        qp.RY(state.scale * weights[0], wires[0])

    def circuit(w):
        qp.MPS(range(2), 2, queue_block, 1, w)
        return qp.expval(qp.Z(0))

    jitted, _ = create_qnode_pair(circuit)
    for scale in (1.0, 2.0):
        state.scale = scale
        assert jitted(np.array([[0.4]])) == pytest.approx(np.cos(0.4 * state.scale))


def test_patched_library_function_invalidates_trace(monkeypatch):
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(np.tanh(x)))
    jitted(0.4)
    monkeypatch.setattr(np, "tanh", np.arctan)
    assert jitted(0.4) == pytest.approx(np.cos(np.arctan(0.4)))


def test_penalties_and_twirl_use_current_state():
    state = SimpleNamespace(scale=1.0)

    @qp.qnode(qp.device("default.qubit"))
    def circuit(x, w):
        for layer in range(2):
            qp.RY(x[0] + 2 * x[1], 0)
            qp.RX(state.scale**layer * w[layer], 0)
        return qp.expval(qp.Z(0))

    samples = X[:4, :2]
    w = np.array([0.3, 0.5])
    options = {"data": {"x": samples}, "weights": {"w": w}}
    unitary_penalty = sr.symmetry_penalty(circuit, symmetry="Z", per_block=True, **options)
    output_penalty = sr.symmetry_penalty(circuit, symmetry="reversal", **options)
    twirled = sr.twirl(circuit, "reversal")
    for scale in (1.0, 3.0):
        state.scale = scale
        angles = np.array([w[0], state.scale * w[1]])
        expected_penalty = np.mean(2 * np.sqrt(2) * np.sin(angles / 2))
        assert unitary_penalty(w) == pytest.approx(expected_penalty)
        rebuilt_penalty = sr.symmetry_penalty(circuit, symmetry="reversal", **options)
        assert output_penalty(w) == pytest.approx(rebuilt_penalty(w))
        expected = (circuit(samples[0], w) + circuit(samples[0, ::-1], w)) / 2
        assert twirled(samples[0], w) == pytest.approx(expected)


def test_prediction_uses_current_state():
    state = SimpleNamespace(scale=1.0)
    _, plain = create_qnode_pair(lambda x, w: measure_rotation(state.scale * x[0] + w[0]))
    model = sr.QNNClassifier(circuit=plain, weight_shapes={"w": 1}, strength=0, **FAST_FIT_PARAMS)
    model.fit(X, y)
    state.scale = 2.0
    outputs = np.cos(2 * X[:, 0] + model.weights_[0])
    assert_close(model.decision_function(X), outputs * model.scale_ + model.offset_)


@pytest.mark.parametrize("framework", ["autograd", "torch"])
def test_weight_frozen_after_recording_gets_no_gradient(framework):
    pytest.importorskip(framework)
    state = SimpleNamespace(is_frozen=False)

    def circuit(w):
        if state.is_frozen:
            return measure_rotation(w[0] + qp.math.detach(w[1]))
        return measure_rotation(w[0] + w[1])

    jitted, _ = create_qnode_pair(circuit)
    trainable_gradient = compute_gradients(jitted, [np.array([0.3, 0.2])], framework)[0]
    state.is_frozen = True
    frozen_gradient = compute_gradients(jitted, [np.array([0.3, 0.2])], framework)[0]
    assert trainable_gradient[0] == trainable_gradient[1] != 0
    assert_close(frozen_gradient, np.array([trainable_gradient[0], 0]))


def test_custom_vjp_determines_gradient():
    straight_through = autograd.extend.primitive(np.floor)
    autograd.extend.defvjp(straight_through, lambda *_: lambda cotangent: cotangent)
    jitted, _ = create_qnode_pair(lambda w: measure_rotation(straight_through(w)))
    assert qp.grad(jitted)(qp.numpy.array(1.3)) == pytest.approx(-np.sin(1))


def test_disabled_grad_mode_inside_circuit_matches_plain_qnode():
    torch = pytest.importorskip("torch")

    def circuit(w):
        with torch.no_grad():
            offset = 2 * w[0]
        return measure_rotation(w[0] + offset)

    jitted, plain = create_qnode_pair(circuit)
    with torch.no_grad():
        jitted(torch.tensor([0.3], dtype=torch.double, requires_grad=True))
    arrays = [np.array([0.3])]
    assert_close(
        compute_gradients(jitted, arrays, "torch"), compute_gradients(plain, arrays, "torch")
    )


def test_closure_parameter_gets_gradient_after_no_grad_call():
    torch = pytest.importorskip("torch")
    weight = torch.tensor(0.3, dtype=torch.double, requires_grad=True)
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(x + 2 * weight))
    x = torch.tensor(0.1, dtype=torch.double)
    with torch.no_grad():
        jitted(x)
    assert torch.autograd.grad(jitted(x), weight)[0].item() == pytest.approx(-2 * np.sin(0.7))


def test_rare_random_gate_prevents_tracing():
    rng = np.random.default_rng(0)
    jitted, _ = create_qnode_pair(
        lambda x: measure_rotation(x + np.pi * (rng.random() < 0.05)), batch="x"
    )
    assert 0.02 < np.mean(jitted(np.zeros(400)) < 0) < 0.09
    assert "random numbers" in jitted.explain()


def test_logged_argument_has_float_type():
    log = []

    def circuit(x):
        log.append(x)
        return measure_rotation(x)

    jitted, _ = create_qnode_pair(circuit)
    jitted(0.1)
    log.clear()
    jitted(0.2)
    assert [type(x) for x in log] == [float]


def test_cached_helper_returns_numbers():
    double_angle = cache(lambda x: 2 * x)
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(double_angle(x)))
    assert_close([jitted(x) for x in (1.0, 0.5, 1.0)], list(np.cos([2.0, 1.0, 2.0])))


def test_argument_changed_in_place_reaches_caller():
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(operator.iadd(x, 1)))
    x = np.array(0.5)
    assert jitted(x) == pytest.approx(np.cos(1.5))
    assert x == 1.5


DISCRETE_ANGLES = {
    "count": (lambda x: np.sum([entry > 0.5 for entry in x]), [[0.9, 0.1], [0.9, 0.8]]),
    "cumulative count": (lambda x: np.cumsum(x > 0)[1], [[1.0, -1.0], [1.0, 1.0]]),
    "narrow norm": (lambda x: np.linalg.norm(x), np.array([[1, 2], [16, 200]], np.uint8)),
    "narrow product": (lambda x: 0.1 * (x @ x), np.array([[1, 2], [16, 200]], np.uint8)),
    "bit string": (lambda x: 1.0 * ("".join(map(str, x)) == "11"), [[0, 1], [1, 1]]),
    "list text": (lambda x: 1.0 * (str(x.tolist()) == "[1, 1]"), [[0, 1], [1, 1]]),
    "formatted float": (lambda x: 1.0 * (f"{x[0]:.1f}" == "0.5"), [[0.1], [0.5]]),
    "large integer": (lambda x: 1.0 * (x[0] % 2), [[2**60], [2**60 + 1]]),
}


@pytest.mark.parametrize("name", DISCRETE_ANGLES)
def test_integer_boolean_and_text_operations_match_plain_qnode(name):
    compute_angle, samples = DISCRETE_ANGLES[name]
    jitted, plain = create_qnode_pair(lambda x: measure_rotation(compute_angle(x)))
    for x in np.asarray(samples):
        assert_close(jitted(x), plain(x))


def test_comparisons_of_python_floats_add_as_integers():
    jitted, _ = create_qnode_pair(lambda a, b: measure_rotation((a > 0) + (b > 0)))
    assert_close([jitted(1.0, -1.0), jitted(1.0, 1.0)], list(np.cos([1.0, 2.0])))
    assert jitted.explain() == TRACED_MESSAGE


def test_scaled_pixels_need_one_trace():
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(np.pi * x[0] / 255), batch="x")
    pixels = np.arange(256, dtype=np.uint8)[:, None]
    assert_close(jitted(pixels), np.cos(np.pi * np.arange(256) / 255))
    assert jitted.explain() == TRACED_MESSAGE


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integer_product_uses_trace_with_overflow_guard(dtype):
    jitted, plain = create_qnode_pair(
        lambda x: measure_rotation(0.01 * (x[0] * x[1] + 1)), batch="x"
    )
    samples = np.array([*np.ndindex(15, 15), (16, 16), (200, 3)], dtype)
    with np.errstate(over="ignore"):
        assert_close(jitted(samples), np.cos(0.01 * (samples[:, 0] * samples[:, 1] + 1)))
        assert jitted(samples)[-1] == pytest.approx(plain(samples[-1]))
    assert jitted.explain() == TRACED_MESSAGE


def test_branch_on_argument_type_matches_plain_qnode():
    def circuit(x):
        if isinstance(x, np.ndarray):
            x = np.clip(x, -1, 1)
        return measure_rotation(x[0])

    jitted, _ = create_qnode_pair(circuit)
    assert_close([jitted(np.array([x])) for x in (0.3, 3.0)], list(np.cos([0.3, 1.0])))
    assert "type of an argument" in jitted.explain()


def test_conversion_enabled_after_recording_stops_gradient():
    state = SimpleNamespace(is_frozen=False)

    def circuit(w):
        if state.is_frozen:
            return measure_rotation(w[0] + qp.math.toarray(w)[1])
        return measure_rotation(w[0] + w[1])

    jitted, _ = create_qnode_pair(circuit)
    qp.grad(jitted)(qp.numpy.array([0.3, 0.2]))
    state.is_frozen = True
    assert_close(qp.grad(jitted)(qp.numpy.array([0.3, 0.2])), np.array([-np.sin(0.5), 0]))


def test_seeded_draws_match_plain_qnode_when_enabled_after_recording():
    def collect_results(wrap_qnode):
        rng = np.random.default_rng(0)
        state = SimpleNamespace(rate=0)

        def circuit(x):
            if state.rate:
                x = x + (rng.random() < state.rate)
            return measure_rotation(x)

        _, plain = create_qnode_pair(circuit)
        qnode = wrap_qnode(plain)
        results = []
        for rate in (0, 0.5, 0.5, 0.5, 0.5, 0.5):
            state.rate = rate
            results.append(qnode(0.1))
        return results

    # The validation that detects the new branch consumes one draw.
    assert_close(collect_results(sr.jit)[1:5], collect_results(lambda qnode: qnode)[2:])


def test_seeded_draws_match_plain_qnode():
    def collect_results(wrap_qnode):
        rng = np.random.default_rng(0)
        _, plain = create_qnode_pair(lambda x: measure_rotation(x + rng.normal()))
        qnode = wrap_qnode(plain)
        return [qnode(0.1) for _ in range(3)]

    assert_close(collect_results(sr.jit), collect_results(lambda qnode: qnode))


def test_running_mean_in_user_state_stays_numeric():
    state = SimpleNamespace(mean=0.4)

    def circuit(x):
        state.mean = 0.9 * state.mean + 0.1 * x.mean()
        return measure_rotation(state.mean)

    jitted, _ = create_qnode_pair(circuit)
    assert jitted(np.array([0.3, 0.5])) == pytest.approx(np.cos(0.4))
    assert isinstance(state.mean, float)


def test_list_argument_changed_in_place_reaches_caller():
    jitted, _ = create_qnode_pair(lambda angles: measure_rotation(angles.pop()))
    angles = [0.1, 0.6, 0.7]
    assert_close([jitted(angles), jitted(angles)], list(np.cos([0.7, 0.6])))


def test_circuit_without_array_argument_uses_trace():
    def circuit(wire):
        qp.H(wire)
        return qp.state()

    jitted, plain = create_qnode_pair(circuit)
    assert_close(jitted(1), plain(1))
    assert jitted.explain() == TRACED_MESSAGE


def test_clamped_operand_of_arccos_has_zero_gradient():
    torch = pytest.importorskip("torch")
    jitted, _ = create_qnode_pair(lambda w: measure_rotation(torch.acos(w.clamp(-1, 1))[0] + 0.3))
    compute_gradients(jitted, [np.array([0.3])], "torch")
    assert_close(compute_gradients(jitted, [np.array([1.5])], "torch"), [np.zeros(1)])
    assert jitted.explain() == TRACED_MESSAGE


def test_comparison_within_rounding_error_of_sum_falls_back():
    torch = pytest.importorskip("torch")
    jitted, plain = create_qnode_pair(
        lambda x: measure_rotation(torch.where(x > x.mean(), 0.3, 0.0).sum())
    )
    tied = torch.tensor([0.8, 0.4, 0.7, 0.1, 0.7, 0.3, 0, 0.3, 0.3], dtype=torch.double)
    for x, is_traced in ((tied, False), (tied**2, True), (tied, False)):
        assert jitted(x).item() == pytest.approx(plain(x).item(), abs=1e-6)
        assert (jitted.explain() == TRACED_MESSAGE) == is_traced


def test_argmax_of_nan_matches_numpy():
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(0.7 * np.argmax(x)))
    jitted(np.array([0.9, 0.5, 0.1]))
    assert jitted(np.array([0.9, np.nan, 0.1])) == pytest.approx(np.cos(0.7))


def test_normalization_of_unit_amplitudes_uses_trace():
    def circuit(w):
        qp.AmplitudeEmbedding(w, [0, 1], normalize=True)
        return qp.expval(qp.X(0))

    jitted, _ = create_qnode_pair(circuit)
    assert_close(qp.grad(jitted)(qp.numpy.array([0.5] * 4)), np.zeros(4))  # A maximum of <X>.
    assert jitted.explain() == TRACED_MESSAGE


def test_cut_refuses_rare_random_gate():
    rng = np.random.default_rng(1)

    def circuit(w):
        qp.RY(w, 0)
        if rng.random() < 0.02:
            qp.X(0)

    with pytest.raises(sr.errors.CutError, match="differs between calls"):
        sr.symmetry_penalty(circuit, weights={"w": 0.3}, symmetry="Z")


def test_in_place_relu_mutates_operand():
    torch = pytest.importorskip("torch")

    def circuit(x):
        hidden = 2 * x
        torch.nn.functional.relu(hidden, inplace=True)
        return measure_rotation(hidden.sum())

    jitted, _ = create_qnode_pair(circuit)
    for x, expected in (([0.3, 0.2], 1.0), ([0.3, -0.9], 0.6)):
        assert jitted(torch.tensor(x)).item() == pytest.approx(np.cos(expected), abs=1e-6)


def test_gradient_at_clamp_bound_comes_from_plain_qnode():
    pytest.importorskip("torch")
    jitted, plain = create_qnode_pair(lambda w: measure_rotation(w.clamp(-0.5, 0.5).sum()))
    for w, is_traced in (([0.5, 0.2], False), ([0.4, 0.7], True), ([0.1, -0.5], False)):
        arrays = [np.array(w)]
        assert_close(
            compute_gradients(jitted, arrays, "torch"), compute_gradients(plain, arrays, "torch")
        )
        assert (jitted.explain() == TRACED_MESSAGE) == is_traced


def test_fractional_power_follows_device():
    def circuit(x, w):
        qp.H(0)
        qp.adjoint(qp.pow(qp.PhaseShift(x[0], 0), 0.5))
        qp.RZ(w[0], 0)
        return qp.expval(qp.X(0))

    jitted, plain = create_qnode_pair(circuit, device="default.qubit")
    samples = np.array([[0.5], [4.0], [5.0]])
    assert_close([jitted(x, [0.1]) for x in samples], [plain(x, [0.1]) for x in samples])
    model = sr.QNNRegressor(circuit=plain, weight_shapes={"w": 1}, strength=0, **FAST_FIT_PARAMS)
    model.fit(samples, samples[:, 0])
    outputs = np.array([plain(x, model.weights_) for x in samples])
    assert_close(model.predict(samples), outputs * model.scale_ + model.offset_)


def test_device_result_mismatch_prevents_tracing(monkeypatch):
    jitted, plain = create_qnode_pair(measure_rotation, device="default.qubit")
    monkeypatch.setattr(np, "sin", np.cos)  # default.qubit computes RY with it.
    assert jitted(0.4) == pytest.approx(plain(0.4))
    assert "different results" in jitted.explain()


def test_mottonen_gradient_at_zero_amplitude_under_jax_jit():
    @qp.qnode(qp.device("symreg.qubit"))
    def circuit(amplitudes, is_wire_used):
        if is_wire_used:
            qp.RY(0.3, 0)
        qp.MottonenStatePreparation(amplitudes / qp.math.norm(amplitudes), [0])
        return qp.expval(qp.X(0))

    with enable_jax_float64() as jax:
        gradient = jax.jit(jax.grad(circuit), static_argnums=1)
        # On a new wire the output is 2ab / (a^2 + b^2).
        assert_close(gradient(np.array([1.0, 0.0]), False), np.array([0.0, 2.0]))
        with pytest.raises(jax.errors.JaxRuntimeError, match="have no derivative"):
            gradient(np.array([1.0, 0.0]), True).block_until_ready()
        assert np.isfinite(gradient(np.array([0.6, 0.8]), True)).all()
