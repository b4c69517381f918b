import pickle
import tracemalloc

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg import input_density
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.density import convert_to_density
from pennylane_symreg.density.build import check_all_samples
from pennylane_symreg.errors import TooLargeError


def compute_reference_density(encoding, samples, wires, device="default.qubit"):
    """Compute Eq. 7 with one QNode call of `encoding` for each of `samples`."""

    @qp.qnode(qp.device(device, wires=wires))
    def circuit(x):
        encoding(x)
        return qp.density_matrix(wires)

    return np.mean([circuit(x) for x in samples], axis=0)


def encode_by_index(x):
    for wire in range(len(x)):
        qp.RY(x[wire], wire)


def encode_with_entanglement(x):
    qp.AngleEmbedding(x, range(3), "X")
    qp.CRZ(x[..., 0] * x[..., 1], [2, 0])
    qp.T(1)


def encode_with_branch(x):
    qp.RY(x[0], 0)
    if x[1] > 0.5:
        qp.CNOT([0, 1])
    qp.RX(x[2], 2)


def encode_normalized(x):
    qp.AngleEmbedding(x / np.linalg.norm(x), range(3))


def encode_centred(x):
    encode_by_index(x - x.mean())


def encode_two_preparations(x):
    qp.RX(x[0], 0)
    qp.AmplitudeEmbedding(x[1:], 1, normalize=True)
    qp.AmplitudeEmbedding(x[:2], 2, normalize=True)


def encode_padded(x):
    qp.AmplitudeEmbedding(x, range(3), pad_with=0.3, normalize=True)


def encode_with_mutation(x):
    x *= 2
    encode_by_index(x)


def encode_iqp(x):
    qp.IQPEmbedding(x, range(3))


@pytest.mark.parametrize("n_samples", [1, 3, 20])
@pytest.mark.parametrize(
    "encoding",
    [
        encode_by_index,
        encode_with_entanglement,
        encode_with_branch,
        encode_normalized,
        encode_centred,
        encode_padded,
        encode_with_mutation,
        encode_iqp,
    ],
)
def test_density_matches_qnode_loop(encoding, n_samples):
    X = np.random.default_rng(1).random((n_samples, 3))
    expected = compute_reference_density(encoding, X.copy(), [0, 1, 2])
    density = input_density(encoding, X, wires=range(3))
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-13)


def test_preparations_on_separate_wires():
    X = np.random.default_rng(1).random((10, 3))
    projectors = []
    for x in X:
        rx_state = [np.cos(x[0] / 2), -1j * np.sin(x[0] / 2)]
        state = np.kron(np.kron(rx_state, x[1:]), x[:2])
        projectors.append(np.outer(state, state.conj()) / np.vdot(state, state))
    expected = np.mean(projectors, axis=0)
    density = input_density(encode_two_preparations, X)
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-13)


def test_square_batch_matches_qnode_loop():
    def encode_sample(x):
        for wire in range(8):
            qp.RY(x[wire] * (wire + 1), wire)

    X = np.random.default_rng(2).random((8, 8))
    expected = compute_reference_density(encode_sample, X, list(range(8)))
    np.testing.assert_allclose(input_density(encode_sample, X).matrix(), expected, atol=1e-13)


@pytest.mark.parametrize("allclose", [np.allclose, qp.math.allclose])
def test_rare_branch_on_interior_sample_matches_qnode_loop(allclose):
    def encode_sample(x):
        qp.AngleEmbedding(x, range(3))
        if allclose(x, 0.5):
            qp.Hadamard(0)

    X = np.random.default_rng(3).random((40, 3))
    X[17] = 0.5
    expected = compute_reference_density(encode_sample, X, [0, 1, 2])
    np.testing.assert_allclose(input_density(encode_sample, X).matrix(), expected, atol=1e-13)


@pytest.mark.parametrize(
    "encoding", [encode_by_index, encode_with_entanglement, encode_padded, encode_iqp]
)
def test_batchable_encoding_avoids_per_sample_calls(encoding):
    calls = []
    X = np.random.default_rng(0).random((500, 3))
    input_density(lambda x: calls.append(encoding(x)), X)
    assert len(calls) < 20


def test_default_wires_include_rarely_used_wires_in_sorted_order():
    def encode_sample(x):
        for wire, bit in zip("cba", x, strict=True):
            if bit:
                qp.X(wire)

    density = input_density(encode_sample, [[1, 0, 0]] * 8 + [[0, 0, 1], [0, 1, 1]])
    assert density.wires == ("a", "b", "c")
    np.testing.assert_allclose(density.matrix(), np.diag([0, 0.8, 0, 0, 0.1, 0, 0.1, 0]))


@pytest.mark.parametrize("n_wires", [3, 10])
def test_basis_states(n_wires):
    bits = np.random.default_rng(0).integers(0, 2, (12, n_wires))
    basis_indices = bits @ 2 ** np.arange(n_wires)[::-1]
    counts = np.bincount(basis_indices, minlength=2**n_wires)
    density = input_density(lambda x: qp.BasisState(x, range(n_wires)), bits.astype(bool))
    np.testing.assert_allclose(density.matrix(), np.diag(counts / 12), atol=1e-14)


def test_wire_order_named_arguments_and_returned_operators():
    def create_operators(scalar, vector):
        with qp.QueuingManager.stop_recording():
            return [qp.RY(scalar, "p"), qp.RX(vector[1], 7)]

    def encode_reference(x):
        qp.RY(x[0], "p")
        qp.RX(x[2], 7)

    rng = np.random.default_rng(4)
    scalars = rng.random(9)
    vectors = rng.random((9, 2))
    wires = [7, "idle", "p"]
    expected = compute_reference_density(
        encode_reference, np.column_stack([scalars, vectors]), wires
    )
    density = input_density(create_operators, {"scalar": scalars, "vector": vectors}, wires=wires)
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-13)


def test_noisy_encoding_matches_mixed_device():
    def encode_sample(x):
        encode_by_index(x)
        qp.CNOT([0, 1])
        qp.AmplitudeDamping(0.3, 1)
        qp.DepolarizingChannel(0.2, 2)

    X = np.random.default_rng(5).random((9, 3))
    expected = compute_reference_density(encode_sample, X, [0, 1, 2], "default.mixed")
    np.testing.assert_allclose(input_density(encode_sample, X).matrix(), expected, atol=1e-13)


def test_mid_circuit_measurement_dephases_wire():
    def encode_sample(x):
        qp.RY(x, 0)
        qp.cond(qp.measure(0), qp.X)(1)

    expected = np.diag([0.75, 0, 0, 0.25])
    np.testing.assert_allclose(
        input_density(encode_sample, [np.pi / 3]).matrix(), expected, atol=1e-13
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(["amplitude", "angle", "dense_angle", "tree"]),
    order=st.permutations(range(4)),
    group_size=st.integers(1, 3),
)
def test_named_encoding_matrix_and_marginals_match_reference(name, order, group_size):
    encoding = Encoding(name, 4)
    X = np.random.default_rng(group_size).normal(size=(4, encoding.n_features))
    expected = compute_reference_density(encoding, X, list(range(4)))
    group = order[:group_size]
    expected_marginal = qp.math.reduce_dm(expected, group)
    density = input_density(encoding, X)
    np.testing.assert_allclose(density.marginals([group])[0], expected_marginal, atol=1e-13)
    np.testing.assert_allclose(density.matrix(), expected, atol=1e-13)
    # With a cached matrix, the marginal comes from a partial trace.
    np.testing.assert_allclose(density.marginals([group])[0], expected_marginal, atol=1e-13)


@pytest.mark.parametrize("encoding", [encode_by_index, Encoding("angle", 100)])
def test_product_encoding_marginals_at_100_wires(encoding):
    X = np.random.default_rng(6).random((30, 100))
    density = input_density(encoding, X)
    vectors = np.stack([np.cos(X / 2), np.sin(X / 2)], axis=-1)
    expected = np.einsum("rwi,rwj->wij", vectors, vectors) / 30
    marginals = density.marginals([wire] for wire in range(100))
    np.testing.assert_allclose(marginals, expected, atol=1e-13)
    assert "0 of 100 marginals" in density.describe()
    with pytest.raises(TooLargeError, match="symmetry='local'"):
        density.matrix()


def test_wide_entangling_encoding_marginals_match_light_cone():
    def encode_cz_chain(x):
        encode_by_index(x)
        for wire in range(len(x) - 1):
            qp.CZ([wire, wire + 1])
        qp.RX(0.4, 2)

    X = np.random.default_rng(7).random((10, 60))
    light_cone_density = compute_reference_density(encode_cz_chain, X[:, :5], list(range(5)))
    density = input_density(encode_cz_chain, X)
    groups = [[2], [3, 2]]
    for group, marginal in zip(groups, density.marginals(groups), strict=True):
        expected = qp.math.reduce_dm(light_cone_density, group)
        np.testing.assert_allclose(marginal, expected, atol=1e-13)
    assert "of 60 marginals" in density.describe()


def test_oversized_light_cone_raises():
    def encode_cnot_ladder(x):
        encode_by_index(x)
        for wire in range(len(x) - 1):
            qp.CNOT([wire, wire + 1])

    with pytest.raises(TooLargeError, match="light cone"):
        input_density(encode_cnot_ladder, np.ones((3, 60))).marginals([[59]])


def test_peak_memory_independent_of_sample_count():
    def encode_sample(x):
        qp.AmplitudeEmbedding(x, range(8), normalize=True)

    pixels = np.random.default_rng(8).integers(1, 256, (42_000, 256), dtype=np.uint8)
    peak_bytes = []
    for n_samples in (4_200, 42_000):
        tracemalloc.start()
        rho = input_density(encode_sample, pixels[:n_samples]).matrix()
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    states = pixels / np.linalg.norm(pixels, axis=1, keepdims=True)
    np.testing.assert_allclose(rho, states.T @ states / len(states), atol=1e-14)
    assert peak_bytes[1] < 1.2 * peak_bytes[0]


@pytest.mark.parametrize(("n_wires", "n_samples"), [(3, 10), (8, 3000), (9, 20_000)])
def test_density_ignores_later_data_mutation(n_wires, n_samples):
    X = np.random.default_rng(9).random((n_samples, n_wires))
    density = input_density(encode_by_index, X)
    expected = np.cos(X[:, 0] / 2) ** 2
    X[:] = 0
    (marginal,) = density.marginals([[0]])
    assert marginal[0, 0] == pytest.approx(expected.mean(), abs=1e-13)


def test_input_containers_and_dtypes_give_equal_density():
    pandas = pytest.importorskip("pandas")
    X = np.random.default_rng(10).integers(100, 256, (9, 3))
    expected = compute_reference_density(encode_with_mutation, X.astype(float), [0, 1, 2])
    for samples in (X.tolist(), pandas.DataFrame(X), X.astype("u1"), X.astype("f4"), iter(X)):
        rho = input_density(encode_with_mutation, samples).matrix()
        np.testing.assert_allclose(rho, expected, atol=1e-13)


def test_complex_amplitude_density_survives_pickling():
    density = input_density(Encoding("amplitude", 1), [[0.6, 0.8j]])
    restored_density = pickle.loads(pickle.dumps(density))
    np.testing.assert_allclose(restored_density.matrix(), [[0.36, -0.48j], [0.48j, 0.64]])


@pytest.mark.parametrize("n_samples", [2, 9000])
@pytest.mark.parametrize(
    "encoding",
    [Encoding("amplitude", 6), lambda x: qp.AmplitudeEmbedding(x, range(6), normalize=True)],
)
def test_zero_sample_error_names_index(encoding, n_samples):
    X = np.ones((n_samples, 64))
    X[-1] = 0
    with pytest.raises(ValueError, match=f"row {n_samples - 1}"):
        input_density(encoding, X)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[0, 1], [np.nan, 1]], r"NaN or infinity, first at index \(1, 0\)"),
        (np.zeros((0, 2)), "empty"),
        ({}, "empty"),
        ([[0, 1], [1]], "rectangular"),
        ([["a", "b"]], "real numbers"),
        (3.0, "one number"),
        (np.ones((4, 2, 3)), "gates of one sample"),
        ({"x": [[0]], "z": [0, 1]}, "same number"),
    ],
)
def test_invalid_data_raises(data, message):
    with pytest.raises(ValueError, match=message):
        input_density(encode_by_index, data)


def test_invalid_encoding_raises():
    with pytest.raises(ValueError, match="queues no gate"):
        input_density(lambda x: None, [[1]])
    with pytest.raises(TypeError, match="Pass a function"):
        input_density("angle", [[1]])
    with pytest.raises(ValueError, match=r"row 0, of shape \(2,\)"):
        input_density(encode_with_branch, [[1, 2]])
    with pytest.raises(ValueError, match="not among"):
        input_density(encode_by_index, [[1, 2]], wires=[0])
    with pytest.raises(ValueError, match="takes rows of 3 features"):
        input_density(Encoding("angle", 3), [[1, 2]])


@pytest.mark.parametrize(
    "matrix", [np.eye(2), np.eye(3) / 3, [[0.5, 1], [0, 0.5]], [[1.5, 0], [0, -0.5]]]
)
def test_invalid_density_matrix_raises(matrix):
    with pytest.raises(ValueError, match="Pass a"):
        convert_to_density(matrix)


def test_check_all_samples_reaches_rare_branch():
    def encode_sample(x):
        if x[0] == 0.5:
            raise KeyError("reached")

    X = np.linspace(0, 1, 101)[:, None]
    with pytest.raises(KeyError, match="reached"):
        check_all_samples(encode_sample, {"x": X})


@pytest.mark.parametrize(
    "transform",
    [
        lambda qnode: qp.noise.insert(qnode, qp.DepolarizingChannel, 0.2),
        lambda qnode: qp.map_wires(qnode, {0: 1, 1: 0}),
    ],
)
def test_density_applies_qnode_transforms(transform):
    @transform
    @qp.qnode(qp.device("default.mixed", wires=2))
    def encode_sample(x):
        qp.RY(x[0], 0)
        qp.RX(x[1], 1)
        return qp.state()

    X = np.random.default_rng(0).uniform(0, 2, (9, 2))
    expected = np.mean([encode_sample(x) for x in X], axis=0)
    np.testing.assert_allclose(input_density(encode_sample, X).matrix(), expected, atol=1e-12)
