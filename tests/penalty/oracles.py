"""The penalty from dense matrices and finite differences, with none of the package's code."""

import numpy as np
import pennylane as qp
from hypothesis import strategies as st

ROTATIONS = ("RX", "RY", "RZ", "PhaseShift", "CRX", "CRY", "CRZ", "IsingXX", "IsingXY", "IsingZZ")
FIXED_GATES = ("Hadamard", "S", "T", "PauliY", "CNOT", "CZ", "CY", "SWAP")


def compute_circuit_matrix(function, wires, *args):
    """Return the unitary on `wires` of the gates that `function(*args)` queues."""
    tape = qp.tape.make_qscript(function)(*args)
    return qp.matrix(qp.tape.QuantumScript(tape.operations), wire_order=list(wires))


def compute_commutator_norm(S, W):
    """Return the Frobenius norm of `S @ W @ S† - W`."""
    return np.linalg.norm(S @ W @ S.conj().T - W)


def compute_finite_differences(function, weights, step=1e-5):
    """Return the gradient of `function` at `weights`, from central differences."""
    shifts = step * np.eye(np.size(weights)).reshape(-1, *np.shape(weights))
    changes = [function(weights + shift) - function(weights - shift) for shift in shifts]
    return np.reshape(changes, np.shape(weights)) / (2 * step)


def compute_mean_density(encoding, wires, samples):
    """Return the mean density matrix that `encoding` prepares on `wires` for `samples`."""

    @qp.qnode(qp.device("default.mixed", wires=wires))
    def circuit(sample):
        encoding(sample)
        return qp.density_matrix(wires)

    return np.mean([circuit(sample) for sample in samples], axis=0)


def queue_layers(w):
    """Queue layers of RZ, RY and a CZ chain, for weights of shape `(depth, 2, n_wires)`."""
    depth, _, n_wires = qp.math.shape(w)
    for layer in range(depth):
        for wire in range(n_wires):
            qp.RZ(w[layer, 1, wire], wire)
            qp.RY(w[layer, 0, wire], wire)
        for wire in range(n_wires - 1):
            qp.CZ([wire, wire + 1])


@st.composite
def gate_lists(draw, n_wires, n_weights, max_size=12):
    """Draw up to `max_size` tuples `(name, wires, weight_index)`, with complex gates among them.

    Rotations share the `n_weights` weights, and a fixed gate has the weight index None.
    """
    name_lists = st.lists(st.sampled_from(ROTATIONS + FIXED_GATES), min_size=3, max_size=max_size)
    gates = []
    for name in draw(name_lists):
        wire_order = draw(st.permutations(range(n_wires)))
        wires = tuple(wire_order[: getattr(qp, name).num_wires])
        weight_index = None
        if name in ROTATIONS:
            weight_index = draw(st.integers(0, n_weights - 1))
        gates.append((name, wires, weight_index))
    return gates


def queue_gates(gates, weights):
    """Queue `gates` from `gate_lists`, with their angles from `weights`."""
    for name, wires, weight_index in gates:
        gate_class = getattr(qp, name)
        if weight_index is None:
            gate_class(wires=wires)
        else:
            gate_class(weights[weight_index], wires=wires)
