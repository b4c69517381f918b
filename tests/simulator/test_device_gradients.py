"""Derivatives on the device, in every framework."""

import warnings
from functools import cache
from itertools import count

import numpy as np
import pennylane as qp
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import unitary_group

from pennylane_symreg.simulator.device import simulation

RNG = np.random.default_rng(1)
X = RNG.normal(size=(4, 4))
WEIGHTS = RNG.normal(size=(2, 2, 3))
UNITARY = unitary_group.rvs(4, random_state=0)


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    # Callbacks run on other threads, which a context manager's setting does not reach.
    was_enabled = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", was_enabled)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def compute_autograd_gradients(loss, *arrays):
    gradients = qp.grad(loss)(*map(qp.numpy.array, arrays))
    if len(arrays) == 1:
        return (gradients,)
    return gradients


@pytest.fixture(params=["autograd", "torch", "jax"])
def compute_gradients(request):
    """A function from a loss and NumPy arrays to the gradient of each array, in one framework."""
    if request.param == "autograd":
        return compute_autograd_gradients
    framework = request.getfixturevalue(request.param)

    def compute_torch_gradients(loss, *arrays):
        tensors = [framework.tensor(np.asarray(array), requires_grad=True) for array in arrays]
        gradients = framework.autograd.grad(loss(*tensors), tensors)
        # PyTorch's complex gradients are the conjugates of autograd's and JAX's.
        return [tensor.numpy(force=True).conj() for tensor in gradients]

    def compute_jax_gradients(loss, *arrays):
        return framework.jit(framework.grad(loss, argnums=range(len(arrays))))(*arrays)

    if request.param == "torch":
        return compute_torch_gradients
    return compute_jax_gradients


def build_qnode(circuit, device_name="symreg.qubit", **options):
    return qp.QNode(circuit, qp.device(device_name), **options)


def reduce_to_scalar(results):
    """Return a real linear combination of the real and imaginary parts of all `results`."""
    if not isinstance(results, tuple):
        results = (results,)
    outputs = qp.math.hstack([qp.math.reshape(result, (-1,)) + 0j for result in results])
    phases = np.exp(1j * np.arange(1, len(outputs) + 1) ** 1.5)
    return qp.math.real(qp.math.sum(outputs * qp.math.convert_like(phases, outputs)))


def compute_finite_differences(loss, *arrays):
    def evaluate_shifted_loss(argnum, offset):
        shifted_arrays = list(arrays)
        shifted_arrays[argnum] = arrays[argnum] + offset
        return loss(*shifted_arrays)

    def compute_directional_derivative(argnum, direction):
        upper = evaluate_shifted_loss(argnum, 1e-6 * direction)
        lower = evaluate_shifted_loss(argnum, -1e-6 * direction)
        return (upper - lower) / 2e-6

    gradients = []
    for argnum, array in enumerate(arrays):
        derivatives = []
        for basis_vector in np.eye(np.size(array)):
            direction = basis_vector.reshape(np.shape(array))
            derivative = compute_directional_derivative(argnum, direction)
            if np.iscomplexobj(array):
                derivative -= 1j * compute_directional_derivative(argnum, 1j * direction)
            derivatives.append(derivative)
        gradients.append(np.reshape(derivatives, np.shape(array)))
    return gradients


def assert_all_close(actual_arrays, expected_arrays, atol=1e-10):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def assert_same_gradients(qnode, reference, *arrays):
    actual = compute_autograd_gradients(lambda *args: reduce_to_scalar(qnode(*args)), *arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)  # From `default.qubit`.
        expected = compute_autograd_gradients(
            lambda *args: reduce_to_scalar(reference(*args)), *arrays
        )
    assert_all_close(actual, expected, 1e-8)


def layered_circuit(x, w):
    qp.AngleEmbedding(x[..., :2], [0, 1])
    qp.StronglyEntanglingLayers(w, [0, 1])
    qp.IsingXY(x[..., 2] * w[0, 0, 0], [1, 0])
    return qp.expval(qp.Y(0) @ qp.Z(1)), qp.probs([1]), qp.var(qp.X(0) + qp.Y(1))


def amplitude_circuit(x, w):
    qp.AmplitudeEmbedding(x, [2, 0], normalize=True)
    qp.StronglyEntanglingLayers(w, [0, 1])
    return qp.expval(qp.Z(0))


def shared_state_circuit(x, w):
    qp.StatePrep(w[0, :, :2].reshape(4), [0, 1])
    qp.CRX(x[:, 0], [0, 1])
    return qp.expval(qp.Hermitian(UNITARY + UNITARY.conj().T, [1, 0]))


def complex_state_circuit(x, w):
    qp.StatePrep(x[0] + 1j * x[1], [0, 1])
    qp.Rot(*w[0, 0], 1)
    qp.GlobalPhase(w[1, 0, 0])
    return qp.state(), qp.purity([0])


def trainable_observable_circuit(x, w):
    qp.RX(x[:, 0], 0)
    return qp.expval(qp.Hamiltonian(w[0, 0, :2], [qp.Z(0), qp.Y(0)]))


def trainable_matrix_circuit(x, w):
    qp.RX(x[0, 0], 0)
    qp.QubitUnitary(qp.Rot.compute_matrix(*w[0, 0]), 0)
    return qp.expval(qp.Y(0))


def exponential_circuit(x, w):
    qp.RX(x[0, 0], 0)
    qp.exp(qp.X(0) @ qp.Y(1), 1j * w[0, 0, 0])
    return qp.expval(qp.Y(0))


def conditional_circuit(x, w):
    qp.RY(x[0, 0], 0)
    qp.cond(qp.measure(0, reset=True), qp.RX)(w[0, 0, 0], 1)
    return qp.expval(qp.Z(1))


@cache
def compute_reference_gradients(circuit):
    reference = build_qnode(circuit, "default.qubit")
    return compute_finite_differences(lambda x, w: reduce_to_scalar(reference(x, w)), X, WEIGHTS)


@pytest.mark.parametrize(
    "circuit",
    [
        layered_circuit,
        amplitude_circuit,
        shared_state_circuit,
        complex_state_circuit,
        trainable_observable_circuit,
        trainable_matrix_circuit,
        exponential_circuit,
        conditional_circuit,
    ],
)
def test_gradients_match_finite_differences_of_default_qubit(circuit, compute_gradients):
    actual = compute_gradients(
        lambda x, w: reduce_to_scalar(build_qnode(circuit)(x, w)), X, WEIGHTS
    )

    assert_all_close(actual, compute_reference_gradients(circuit), 1e-7)


def test_amplitude_encoded_batch_gradient(compute_gradients):
    samples = np.array([[3.0, 4], [1, 0]])

    @build_qnode
    def circuit(angle):
        qp.AmplitudeEmbedding(samples, 0, normalize=True)
        qp.RY(angle, 0)
        return qp.expval(qp.Z(0))

    assert circuit(np.pi / 2) == pytest.approx([-0.96, 0])
    (derivative,) = compute_gradients(lambda angle: circuit(angle).sum(), np.pi / 2)
    assert derivative == pytest.approx(-0.72)


def two_rotation_circuit(x, w):
    qp.RY(x, 0)
    qp.RY(w, 0)
    return qp.expval(qp.Z(0))


def test_trainable_batch_and_shared_weight(compute_gradients):
    circuit = build_qnode(two_rotation_circuit)
    x = np.array([0, np.pi / 3, np.pi / 2])

    actual = compute_gradients(lambda x, w: circuit(x, w).sum(), x, np.pi / 6)

    assert circuit(x, np.pi / 6) == pytest.approx([0.866025, 0, -0.5], abs=1e-6)
    assert_all_close(actual, ([-0.5, -1, -0.866025], -2.366025), 1e-6)


def test_jacobian_of_probs_takes_one_simulation():
    @build_qnode
    def circuit(angle):
        qp.RY(angle, 0)
        return qp.probs(0)

    with qp.Tracker(circuit.device) as tracker:
        jacobian = qp.jacobian(circuit)(qp.numpy.array(np.pi / 3))

    assert jacobian == pytest.approx([-0.433013, 0.433013], abs=1e-6)
    assert tracker.totals["simulations"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "adjoint"},
        {"diff_method": "backprop"},
        {"diff_method": "device"},
        {"diff_method": "parameter-shift"},
        {"device_vjp": True},
    ],
    ids=str,
)
def test_gradient_options_match_closed_form(options, compute_gradients):
    actual = compute_gradients(build_qnode(two_rotation_circuit, **options), 0.3, 0.4)

    assert_all_close(actual, [-np.sin(0.7)] * 2)


def test_shots_fall_back_to_parameter_shift(compute_gradients):
    circuit = qp.QNode(two_rotation_circuit, qp.device("symreg.qubit", seed=0), shots=20_000)

    actual = compute_gradients(circuit, 0.3, 0.4)

    assert_all_close(actual, [-np.sin(0.7)] * 2, 0.02)
    assert actual[0] != actual[1]


def test_compute_vjp_matches_closed_form():
    operations = [qp.RY(0.3, 0), qp.RY(np.array([0.1, 0.2]), 0), qp.RZ(1.0, 0)]
    tape = qp.tape.QuantumScript(operations, [qp.expval(qp.Z(0))], trainable_params=[0, 1])
    derivatives = -np.sin([0.4, 0.5]) * [1, 2]

    actual = qp.device("symreg.qubit").compute_vjp(tape, np.array([1.0, 2.0]))

    assert_all_close(actual, [derivatives.sum(), derivatives])


@pytest.mark.parametrize("modify", [lambda op: op, qp.adjoint, lambda op: qp.ctrl(op, 2)])
def test_evolved_sum_matches_scipy(modify):
    # Under autograd, `default.qubit` computes a wrong value and a wrong gradient for this circuit.
    def build_hamiltonian(coefficient):
        return qp.X(0) + qp.s_prod(coefficient, qp.Z(0) @ qp.Z(1)) + 0.3 * qp.Y(1)

    def circuit(build_gate):
        qp.Hadamard(2)
        modify(build_gate())
        return qp.expval(qp.Z(0) @ qp.X(1) + qp.Y(0))

    def evolve_with_scipy(time, coefficient):
        matrix = expm(-1j * time * qp.matrix(build_hamiltonian(coefficient)))
        return build_qnode(circuit, "default.qubit")(lambda: qp.QubitUnitary(matrix, [0, 1]))

    def evolve_on_device(time, coefficient):
        return build_qnode(circuit)(lambda: qp.evolve(build_hamiltonian(coefficient), time))

    value = evolve_on_device(qp.numpy.array(7.0), 0.5)
    assert value == pytest.approx(evolve_with_scipy(7.0, 0.5), abs=1e-12)
    expected = compute_finite_differences(evolve_with_scipy, 7.0, 0.5)
    assert_all_close(compute_autograd_gradients(evolve_on_device, 7.0, 0.5), expected, 1e-7)


def test_wide_batch_gradient_on_default_qubit_fallback():
    # Without the workaround, `default.qubit` returns values in the hundreds for these two samples.
    def circuit(x, w):
        qp.AngleEmbedding(x, range(12), "Y")
        qp.RY(w, 0)
        return qp.expval(qp.Z(0))

    x = np.linspace(0, 2, 24).reshape(2, 12)

    actual = qp.jacobian(build_qnode(circuit, max_diff=2))(x, qp.numpy.array(0.3))

    assert actual == pytest.approx(-np.sin(x[:, 0] + 0.3))


def test_template_with_list_of_trainable_values():
    def circuit(w):
        qp.AngleEmbedding([w[0], 2 * w[1]], [0, 1])
        return qp.expval(qp.Z(0) @ qp.Z(1))

    actual = compute_autograd_gradients(build_qnode(circuit), X[0])

    assert_all_close(
        actual, compute_finite_differences(build_qnode(circuit, "default.qubit"), X[0]), 1e-8
    )


def test_gradient_with_constant_pennylane_numpy_matrix():
    def circuit(angle):
        qp.RX(angle, 0)
        qp.QubitUnitary(qp.numpy.array(UNITARY), [0, 1])
        return qp.expval(qp.Z(0))

    actual = compute_autograd_gradients(build_qnode(circuit), 0.4)

    assert_all_close(
        actual, compute_finite_differences(build_qnode(circuit, "default.qubit"), 0.4), 1e-8
    )


@pytest.mark.parametrize("circuit", [layered_circuit, amplitude_circuit, shared_state_circuit])
@pytest.mark.parametrize("max_residual_bytes", [0, 2**20])
def test_chunked_batch_gradient_matches_default_qubit(monkeypatch, circuit, max_residual_bytes):
    monkeypatch.setattr(simulation, "CHUNK_BYTES", 200)
    monkeypatch.setattr(simulation, "MAX_RESIDUAL_BYTES", max_residual_bytes)

    assert_same_gradients(build_qnode(circuit), build_qnode(circuit, "default.qubit"), X, WEIGHTS)


@pytest.fixture(params=["autograd", "torch", "jax"])
def compute_second_derivative(request):
    """A function from a scalar function and a point to its second derivative, in one framework."""
    if request.param == "autograd":
        return lambda f, x: qp.grad(qp.grad(f))(qp.numpy.array(x))
    framework = request.getfixturevalue(request.param)
    if request.param == "jax":
        return lambda f, x: framework.jit(framework.hessian(f))(x)
    return lambda f, x: framework.autograd.functional.hessian(f, framework.tensor(x, dtype=float))


def test_second_derivative_requires_max_diff_2(compute_second_derivative):
    with pytest.raises(qp.exceptions.QuantumFunctionError, match="max_diff=2"):
        compute_second_derivative(lambda x: build_qnode(two_rotation_circuit)(x, 0.4), 0.3)

    actual = compute_second_derivative(
        lambda x: build_qnode(two_rotation_circuit, max_diff=2)(x, 0.4), 0.3
    )
    assert float(actual) == pytest.approx(-np.cos(0.7))


@pytest.mark.parametrize("transform", ["jvp", "jacfwd", "jit of jvp"])
def test_forward_mode_requires_max_diff_2(jax, transform):
    def compute_derivative(qnode):
        def jvp(x, w):
            _, tangent = jax.jvp(qnode, (x, w), (1.0, 0.0))
            return tangent

        functions = {"jvp": jvp, "jacfwd": jax.jacfwd(qnode), "jit of jvp": jax.jit(jvp)}
        return functions[transform](0.3, 0.4)

    with pytest.raises(qp.exceptions.QuantumFunctionError, match="max_diff=2"):
        compute_derivative(build_qnode(two_rotation_circuit))

    assert compute_derivative(build_qnode(two_rotation_circuit, max_diff=2)) == pytest.approx(
        -np.sin(0.7)
    )


# Each entry takes a framework's vmap, grad and jacrev, and transforms a function `f(x, w)`.
TRANSFORMATIONS = {
    "samples": lambda vmap, grad, jacrev, f: vmap(f, (0, None)),
    "ensemble": lambda vmap, grad, jacrev, f: (
        lambda x, w: vmap(f, (None, 3))(x, qp.math.stack([w, 2 * w, -w], axis=3))
    ),
    "grad of vmap": lambda vmap, grad, jacrev, f: grad(
        lambda x, w: reduce_to_scalar(vmap(f, (0, None))(x, w)), (0, 1)
    ),
    "vmap of grad": lambda vmap, grad, jacrev, f: vmap(
        grad(lambda x, w: reduce_to_scalar(f(x, w)), (0, 1)), (0, None)
    ),
    "jacobian": lambda vmap, grad, jacrev, f: jacrev(f, (0, 1)),
    "nested": lambda vmap, grad, jacrev, f: (
        lambda x, w: jacrev(vmap(vmap(f, (0, None)), (None, 0)), 1)(x, qp.math.stack([w, -w]))
    ),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_jax_and_torch_transformations(jax, torch, name):
    @build_qnode
    def circuit(x, w):
        qp.StatePrep(x[..., :2], 0)
        qp.RY(x[..., 2], 0)
        qp.RY(w[0, 0, 0], 0)
        return qp.expval(qp.Z(0)), qp.probs(0)

    def compute_closed_form(x, w):
        half_angle = (x[..., 2] + w[0, 0, 0]) / 2
        cos = torch.cos(half_angle)
        sin = torch.sin(half_angle)
        amplitude_0 = cos * x[..., 0] - sin * x[..., 1]
        amplitude_1 = sin * x[..., 0] + cos * x[..., 1]
        return amplitude_0**2 - amplitude_1**2, torch.stack([amplitude_0, amplitude_1], -1) ** 2

    transform = TRANSFORMATIONS[name]

    def evaluate_with_torch(function):
        transformed = transform(torch.vmap, torch.func.grad, torch.func.jacrev, function)
        return jax.tree.leaves(transformed(torch.tensor(X), torch.tensor(WEIGHTS)))

    jax_results = jax.jit(transform(jax.vmap, jax.grad, jax.jacrev, circuit))(X, WEIGHTS)

    expected = evaluate_with_torch(compute_closed_form)
    assert_all_close(jax.tree.leaves(jax_results), expected)
    assert_all_close(evaluate_with_torch(circuit), expected)


def test_jax_without_jit(jax):
    value, derivatives = jax.value_and_grad(build_qnode(two_rotation_circuit), (0, 1))(0.3, 0.4)

    assert isinstance(value, jax.Array)
    assert_all_close((value, *derivatives), (np.cos(0.7), -np.sin(0.7), -np.sin(0.7)))


def test_jax_in_single_precision(jax):
    jax.config.update("jax_enable_x64", False)

    value, derivative = jax.jit(jax.value_and_grad(build_qnode(two_rotation_circuit)))(0.3, 0.4)

    assert value.dtype == derivative.dtype == np.float32
    assert_all_close((value, derivative), (np.cos(0.7), -np.sin(0.7)), 1e-6)


@pytest.mark.parametrize("embedding", ["angle", "amplitude"])
def test_hybrid_torch_network_matches_default_qubit(torch, embedding):
    def circuit(inputs, w):
        if embedding == "angle":
            qp.AngleEmbedding(inputs, range(4))
        else:
            qp.AmplitudeEmbedding(inputs, range(2), normalize=True)
        qp.StronglyEntanglingLayers(w, range(2))
        return [qp.expval(qp.Z(wire)) for wire in range(2)]

    def compute_network_gradients(device_name):
        torch.manual_seed(0)
        layer = qp.qnn.TorchLayer(build_qnode(circuit, device_name), {"w": WEIGHTS.shape})
        network = torch.nn.Sequential(torch.nn.Linear(4, 4), layer, torch.nn.Linear(2, 1))
        network(torch.tensor(X, dtype=torch.float32)).square().sum().backward()
        return [parameter.grad for parameter in network.parameters()]

    actual = compute_network_gradients("symreg.qubit")
    assert_all_close(actual, compute_network_gradients("default.qubit"), 1e-5)


GATES = [
    getattr(qp, name)
    for names in (
        "Hadamard PauliY S T SX CNOT CY CZ SWAP ISWAP ECR Toffoli CSWAP RX RY RZ PhaseShift Rot U2",
        "U3 CRX CRY CRZ CRot ControlledPhaseShift IsingXX IsingYY IsingZZ IsingXY PSWAP",
        "SingleExcitation SingleExcitationPlus DoubleExcitation OrbitalRotation FermionicSWAP",
    )
    for name in names.split()
]
WIRE_LABELS = ["a", 3, 0, "b", -1]
MEASUREMENTS = [
    lambda a, b: qp.expval(qp.Z(a)),
    lambda a, b: qp.expval(qp.X(a) @ qp.Y(b) - 0.3 * qp.Y(a) + 0.2 * qp.Z(b)),
    lambda a, b: qp.expval(qp.Hermitian(UNITARY + UNITARY.conj().T, [a, b])),
    lambda a, b: qp.var(qp.Y(a) @ qp.Z(b) + qp.X(b)),
    lambda a, b: qp.probs([a, b]),
    lambda a, b: qp.state(),
]
wire_orders = st.permutations(WIRE_LABELS)
gate_specs = st.tuples(
    st.sampled_from(GATES),
    wire_orders,
    st.sampled_from(["plain", "plain", "adjoint", "controlled"]),
    st.booleans(),
)


@settings(max_examples=30, derandomize=True, deadline=None, phases=[Phase.generate])
@given(
    gates=st.lists(gate_specs, min_size=1, max_size=12),
    measurements=st.lists(
        st.tuples(st.sampled_from(MEASUREMENTS), wire_orders), min_size=1, max_size=3
    ),
    device_wires=wire_orders,
    preparation_wires=wire_orders,
    n_samples=st.sampled_from([2, 3, 17]),
    seed=st.integers(0, 2**16),
)
def test_random_circuits_match_default_qubit(
    gates, measurements, device_wires, preparation_wires, n_samples, seed
):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(n_samples, 36))
    weights = 3 * rng.normal(size=36)
    initial_state = rng.normal(size=(2, 8))

    def circuit(x, w, state):
        qp.StatePrep(state[0] + 1j * state[1], preparation_wires[:3])
        angle_indices = count()
        for gate, wires, modifier, is_batched in gates:
            all_angles = w
            if is_batched and gate.__name__ != "OrbitalRotation":
                all_angles = x.T
            angles = [all_angles[next(angle_indices)] for _ in range(gate.num_params)]
            op = gate(*angles, wires[: gate.num_wires])
            if modifier == "adjoint":
                qp.adjoint(op)
            elif modifier == "controlled":
                qp.ctrl(op, wires[-1], control_values=seed % 2)
        return tuple(measure(wires[0], wires[1]) for measure, wires in measurements)

    qnode = qp.QNode(circuit, qp.device("symreg.qubit", wires=device_wires))
    reference = qp.QNode(circuit, qp.device("default.qubit", wires=device_wires))

    expected = reference(samples, weights, initial_state)
    assert_all_close(qnode(samples, weights, initial_state), expected, 1e-9)
    assert_same_gradients(qnode, reference, samples, weights, initial_state)
