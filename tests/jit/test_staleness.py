"""`jit` matches the plain QNode when the state or the control flow of a circuit changes."""

import copy
import itertools
import math
import pickle
import random
import time
from collections import UserDict
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.jit.common import (
    TRACED_MESSAGE,
    assert_close,
    compute_finite_differences,
    compute_gradients,
    create_qnode_pair,
    measure_rotation,
)

SCALE = 1.0


def apply_global_scale(w):
    return SCALE * w


def globally_scaled_circuit(w):
    return measure_rotation(apply_global_scale(w))


def test_changed_global_of_helper_invalidates_trace(monkeypatch):
    jitted, _ = create_qnode_pair(globally_scaled_circuit)
    assert jitted(0.3) == pytest.approx(np.cos(0.3))
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert jitted(0.3) == pytest.approx(np.cos(0.6))
    assert jitted.explain() == TRACED_MESSAGE


class ScaledModel:
    class_scale = 1.0

    def __init__(self):
        self.instance_scale = 1.0
        self.history = []
        self.rng = np.random.default_rng(0)

    @property
    def scale(self):
        return self.instance_scale * self.class_scale

    def circuit(self, w):
        return measure_rotation(self.scale * w)


@dataclass
class ScaleRecord:
    scale: float


def create_mutation_cases():
    """Return pairs of a circuit that reads a scale of 1, and a function that sets it to 2."""
    array = np.ones(2)
    nested = {"scales": [1.0]}
    namespace = SimpleNamespace(scale=1.0)
    model = ScaledModel()
    subclass_model = type("Subclass", (ScaledModel,), {})()
    closure_scale = 1.0
    config = type("Config", (UserDict,), {"__module__": __name__})(scale=1.0)
    record = ScaleRecord(1.0)

    def rebind_closure():
        nonlocal closure_scale
        closure_scale = 2.0

    def circuit_with_default(w, scales=array):
        return measure_rotation(scales[1] * w)

    mutate_array = partial(array.__setitem__, 1, 2.0)
    return {
        "closure": (lambda w: measure_rotation(closure_scale * w), rebind_closure),
        "array": (lambda w: measure_rotation(array[1] * w), mutate_array),
        "default": (circuit_with_default, mutate_array),
        "nested": (
            lambda w: measure_rotation(nested["scales"][0] * w),
            lambda: nested["scales"].insert(0, 2.0),
        ),
        "user dict": (
            lambda w: measure_rotation(config["scale"] * w),
            lambda: config.update(scale=2.0),
        ),
        "dataclass": (
            lambda w: measure_rotation(record.scale * w),
            lambda: setattr(record, "scale", 2.0),
        ),
        "namespace": (
            lambda w: measure_rotation(namespace.scale * w),
            lambda: setattr(namespace, "scale", 2.0),
        ),
        "attribute": (model.circuit, lambda: setattr(model, "instance_scale", 2.0)),
        "shadow": (model.circuit, lambda: setattr(model, "class_scale", 2.0)),
        "class": (
            subclass_model.circuit,
            lambda: setattr(type(subclass_model), "class_scale", 2.0),
        ),
        "getattr": (
            lambda w: measure_rotation(getattr(namespace, "SCALE".lower()) * w),
            lambda: setattr(namespace, "scale", 2.0),
        ),
    }


@pytest.mark.parametrize("name", create_mutation_cases())
def test_mutated_state_invalidates_trace(name):
    circuit, mutate_state = create_mutation_cases()[name]
    jitted, _ = create_qnode_pair(circuit)
    assert jitted(0.3) == pytest.approx(np.cos(0.3))
    mutate_state()
    assert jitted(0.3) == pytest.approx(np.cos(0.6))
    assert jitted.explain() == TRACED_MESSAGE


def test_dynamic_gate_lookup_in_helper_module_uses_trace():
    helpers = ModuleType("helpers")
    source = "import time, pennylane as qp\ndef queue_gate(name, w): getattr(qp, name)(w, 0)"
    exec(source, vars(helpers))

    def circuit(w):
        helpers.queue_gate("RY", w)
        return measure_rotation(0.0)

    jitted, _ = create_qnode_pair(circuit)
    assert jitted(0.3) == pytest.approx(np.cos(0.3))
    assert jitted.explain() == TRACED_MESSAGE


def test_unread_state_does_not_invalidate_trace():
    model = ScaledModel()
    jitted, _ = create_qnode_pair(model.circuit)
    for step in range(100):
        model.history.append(jitted(0.3) + step)
    assert jitted.explain() == TRACED_MESSAGE


def test_static_and_object_arguments_match_plain_qnode():
    def circuit(w, settings, gate=qp.RY, repeats=1):
        for _ in range(repeats):
            gate(settings.scale * w["a"] + w["b"][1], 0)
        return qp.expval(qp.Y(0) + qp.Z(0))

    jitted, plain = create_qnode_pair(circuit)
    settings = SimpleNamespace(scale=1.0)
    for scale, gate, repeats in itertools.product((1.0, 2.0), (qp.RX, qp.RY), (1, 2)):
        settings.scale = scale
        w = {"a": 0.3, "b": [0.1, scale / 7]}
        assert_close(jitted(w, settings, gate, repeats=repeats), plain(w, settings, gate, repeats))
        assert jitted.explain() == TRACED_MESSAGE


def test_constantly_changing_closure_exhausts_recording_budget():
    state = {"scale": 0.0}
    runs = []

    def circuit(w):
        runs.append(0)
        return measure_rotation(state["scale"] * w)

    jitted, _ = create_qnode_pair(circuit)
    for step in range(200):
        state["scale"] = step / 100
        assert jitted(1.0) == pytest.approx(np.cos(step / 100))
    assert "too often" in jitted.explain()
    assert len(runs) < 200 + 40 * 4  # At most 40 recordings, of four runs each.


def create_varying_sources():
    rng = np.random.default_rng(0)
    counter = itertools.count()
    clock = [0]

    def advance_clock():
        clock[0] += 1
        return clock[0]

    return {
        "generator": lambda: rng.normal(),
        "rare": lambda: float(rng.uniform() < 0.2),
        "global": lambda: np.random.rand(),  # noqa: NPY002
        "python": lambda: random.gauss(0, 1),
        "iterator": lambda: next(counter),
        "counter": advance_clock,
        "time": lambda: time.perf_counter() * 1e3,
    }


@pytest.mark.parametrize("name", create_varying_sources())
def test_varying_value_prevents_tracing(name):
    draw_offset = create_varying_sources()[name]
    jitted, _ = create_qnode_pair(lambda w: measure_rotation(w + draw_offset()))
    assert len({float(jitted(0.3)) for _ in range(30)}) > 1
    assert jitted.explain() != TRACED_MESSAGE


def test_unseeded_random_layers_vary_between_calls():
    def circuit(w):
        qp.RandomLayers(w, range(3), seed=None)
        return qp.probs()

    jitted, _ = create_qnode_pair(circuit)
    assert len({jitted(np.ones((2, 6))).tobytes() for _ in range(5)}) > 1


def test_changed_global_of_custom_decomposition_invalidates_trace(monkeypatch):
    class ScaledRotation(qp.operation.Operation):
        @staticmethod
        def compute_decomposition(angle, wires):
            return [qp.RY(apply_global_scale(angle), wires)]

    def circuit(w):
        ScaledRotation(w, 0)
        return measure_rotation(0.0)

    jitted, _ = create_qnode_pair(circuit)
    assert jitted(0.3) == pytest.approx(np.cos(0.3))
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert jitted(0.3) == pytest.approx(np.cos(0.6))
    assert jitted.explain() == TRACED_MESSAGE


def test_data_dependent_branches_match_plain_qnode():
    def circuit(x, w):
        if x[0] > 0.5 and w[0] < 0.5:
            qp.RX(w[0] * x[1], 0)
        for _ in range(int(3 * x[1])):
            qp.RY(w[1], 0)
        return measure_rotation(max(w[0], x[0]))

    jitted, plain = create_qnode_pair(circuit)
    rng = np.random.default_rng(0)
    for _ in range(12):
        arrays = [rng.uniform(size=2), rng.uniform(size=2)]
        assert_close(jitted(*arrays), plain(*arrays))
        assert jitted.explain() == TRACED_MESSAGE
        actual = compute_gradients(jitted, arrays)[1]
        assert_close(actual, compute_finite_differences(plain, arrays)[1], atol=1e-7)


def mutate_argument(w):
    w *= 2
    return measure_rotation(w[0])


def catch_conversion_error(w):
    try:
        angle = float(w[0])
    except Exception:
        angle = 0.25
    return measure_rotation(angle)


def branch_on_type(w):
    if isinstance(w, np.ndarray):
        return measure_rotation(w[0])
    return measure_rotation(0.0)


def queue_matrix_gate(w):
    qp.QubitUnitary(qp.RX.compute_matrix(w[0]), 0)
    return measure_rotation(0.1)


def measure_scaled_observable(w):
    qp.RY(0.3, 0)
    return qp.expval(w[0] * qp.Z(0))


def postselect_wire(w):
    qp.RY(w[0], 1)
    qp.measure(1, postselect=1)
    return measure_rotation(w[0])


UNTRACEABLE_CIRCUITS = {
    "math": lambda w: measure_rotation(math.sin(w[0])),
    "type": branch_on_type,
    "matrix": queue_matrix_gate,
    "observable": measure_scaled_observable,
    "postselect": postselect_wire,
    "in place": mutate_argument,
    "caught": catch_conversion_error,
}


@pytest.mark.parametrize("name", UNTRACEABLE_CIRCUITS)
def test_untraceable_circuit_falls_back_to_plain_qnode(name):
    jitted, plain = create_qnode_pair(UNTRACEABLE_CIRCUITS[name])
    for angle in (0.25, 0.8):
        assert_close(jitted(np.array([angle])), plain(np.array([angle])))
        assert jitted.explain().startswith("The QNode runs as usual, because ")


@pytest.mark.parametrize("framework", ["autograd", "torch"])
def test_detached_value_gets_no_gradient(framework):
    pytest.importorskip(framework)
    jitted, _ = create_qnode_pair(lambda w: measure_rotation(w[0] + qp.math.detach(w[0])))
    (actual,) = compute_gradients(jitted, [np.array([0.3])], framework)
    assert_close(actual, np.array([-np.sin(0.6) * np.cos(0.3)]))


def test_closure_weights_get_gradient():
    torch = pytest.importorskip("torch")
    w = torch.tensor(0.3, dtype=torch.double, requires_grad=True)
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(x * w))
    for _ in range(2):
        (actual,) = torch.autograd.grad(jitted(torch.tensor(2.0).double()), w)
        assert actual.item() == pytest.approx(-2 * np.sin(0.6))

    state = {}
    jitted, _ = create_qnode_pair(lambda x: measure_rotation(x * state["w"]))

    def compute_cost(w):
        state["w"] = w
        return jitted(2.0)

    assert compute_cost(0.3) == pytest.approx(np.cos(0.6))
    assert qp.grad(compute_cost)(qp.numpy.array(0.3)) == pytest.approx(-2 * np.sin(0.6))


def test_gradient_at_zero_angle_matches_plain_qnode():
    def circuit(w):
        qp.H(0)
        qp.H(1)
        qp.simplify(qp.Rot(w[0], w[1], w[2], 0))
        qp.RY(w[3], 1)
        return qp.expval(qp.Z(0) + qp.Y(0) + qp.Z(1))

    jitted, plain = create_qnode_pair(circuit)
    w = np.array([0.0, 0.0, 0.0, 0.4])
    assert_close(compute_gradients(jitted, [w]), [np.asarray(compute_gradients(plain, [w])[0])])


def test_circuit_errors_propagate():
    def circuit(x):
        qp.AmplitudeEmbedding(x, 0)
        return qp.expval(qp.Z(0))

    jitted, _ = create_qnode_pair(circuit)
    assert jitted(np.array([0.6, 0.8])) == pytest.approx(-0.28)
    with pytest.raises(ValueError, match="norm 1"):
        jitted(np.array([3.0, 4.0]))
    assert jitted(np.array([0.8, 0.6])) == pytest.approx(0.28)
    assert jitted.explain() == TRACED_MESSAGE


def test_copies_and_pickles_preserve_batch_and_retrace():
    jitted, _ = create_qnode_pair(globally_scaled_circuit, batch="w")
    jitted([0.3])
    for clone in (copy.copy(jitted), copy.deepcopy(jitted), pickle.loads(pickle.dumps(jitted))):
        assert_close(clone([0.3, 0.4]), np.cos([0.3, 0.4]))
        assert clone.explain() == TRACED_MESSAGE
    estimates = qp.set_shots(jitted, 10)([0.3, 0.4])
    assert estimates.shape == (2,)
    assert np.allclose(estimates * 5, np.round(estimates * 5))  # Means of 10 shots.
    assert sr.jit(jitted.update(diff_method="adjoint")).batch == ("w",)


def test_argument_overwritten_before_backward_pass_preserves_gradient():
    jitted, _ = create_qnode_pair(lambda x, w: measure_rotation(x[0] * w[0]))
    values = np.array([0.3, 1.2, 2.0])
    buffer = np.empty(1)

    def compute_cost(w):
        total = 0
        for value in values:
            buffer.fill(value)
            total = total + jitted(buffer, w)
        return total

    gradient = qp.grad(compute_cost)(qp.numpy.array([0.8]))
    assert gradient[0] == pytest.approx(-values @ np.sin(0.8 * values))


def scale_if_uint8(x):
    if x.dtype == np.uint8:
        return x[0] / 255
    return x[0]


def scale_if_ndarray(x):
    if isinstance(x, np.ndarray):
        return 3 * x[0]
    return x[0]


@pytest.mark.parametrize(
    ("compute_angle", "dtype", "samples"),
    [
        (lambda x: 1.0 * (x[0] > 0.1) + (x[0] - 0.3 > 0), "f4", [[0.5], [0.1], [0.3]]),
        (lambda x: np.floor(x[0] * 10), "f4", [[0.5], [0.7], [0.9]]),
        (lambda x: (x[0] - x[1]) / 80, "u1", [[5, 1], [1, 5]]),
        (scale_if_uint8, "u1", [[0], [200]]),
        (scale_if_ndarray, "f8", [[0], [0.5]]),
        (lambda x: np.nan_to_num(x)[0], "f8", [[0.5], [np.nan]]),
    ],
)
def test_dtype_dependent_angle_matches_plain_qnode(compute_angle, dtype, samples):
    jitted, plain = create_qnode_pair(lambda x: measure_rotation(compute_angle(x)))
    with np.errstate(over="ignore"):
        for x in np.array(samples, dtype):
            assert_close(jitted(x), plain(x), atol=1e-6)


class StatefulModel:
    step_count = 0
    run_count = 0

    @property
    def scale(self):
        if self.step_count <= 5:
            return 1
        return 2

    def run_schedule(self, w):
        self.step_count += 1
        if self.step_count <= 5:
            return measure_rotation(w)
        return measure_rotation(2 * w)

    def count_run(self, w):
        self.run_count += 1
        return measure_rotation(w)

    def log_argument(self, w):
        self.last_argument = w
        return measure_rotation(w)


def test_self_mutating_circuit_matches_current_state():
    model = StatefulModel()
    jitted, _ = create_qnode_pair(model.run_schedule)
    for _ in range(8):
        assert jitted(0.5) == pytest.approx(np.cos(0.5 * model.scale))

    jitted, _ = create_qnode_pair(model.log_argument)
    for w in (0.1, 0.2):
        jitted(w)
        assert model.last_argument == w

    jitted, _ = create_qnode_pair(model.count_run)
    for _ in range(5):
        jitted(0.5)
    assert model.run_count == 4 + 4  # Four runs to record, and one for each later call.
    assert jitted.explain() == TRACED_MESSAGE


def test_torch_gradient_at_zero_weights_matches_plain_qnode():
    torch = pytest.importorskip("torch")

    def mutate_through_view(x, w):
        view = x[0]
        view += w[0]
        return measure_rotation(x[0] + torch.linalg.norm(w) + 0.3)

    def rotate_by_norm(x, w):
        qp.RX(w[0] + 0.2, 0)
        return measure_rotation(torch.norm(w) + 0.3)

    x = np.ones(1)

    def compute_weight_gradient(qnode, w):
        return compute_gradients(lambda w: qnode(torch.tensor(x), w), [w], "torch")

    for circuit in (mutate_through_view, rotate_by_norm):
        jitted, plain = create_qnode_pair(circuit)
        for w in (np.zeros(2), np.full(2, 0.4)):
            assert_close(compute_weight_gradient(jitted, w), compute_weight_gradient(plain, w))
    assert jitted.explain() == TRACED_MESSAGE


def test_changed_module_attribute_invalidates_trace():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = 2.0
            self.w = torch.nn.Parameter(torch.tensor(0.3))
            self.unused = torch.nn.Parameter(torch.tensor(1.0))
            self.qnode, _ = create_qnode_pair(self.circuit, device="default.qubit")

        def circuit(self, w, unused):
            return measure_rotation(self.scale * w.to(torch.float32))

        def forward(self):
            return self.qnode(self.w, self.unused)

    model = Model()
    for scale in (2.0, 3.0):
        model.scale = scale
        assert model().item() == pytest.approx(np.cos(0.3 * model.scale))
        assert model.qnode.explain() == TRACED_MESSAGE
    model().backward()
    assert model.unused.grad is None
    assert model().dtype == torch.double
