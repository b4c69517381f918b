"""Time the gradient of four workloads, against the tools that a user could choose instead.

    pip install ".[bench]"
    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed/training_steps.py [WORKLOAD ...]

The workloads are `qcnn`, `regularised`, `penalty` and `hardware`, all in double precision. A
baseline's time is its gradient alone. Our time through `fit` is the whole fit divided by its steps,
so it includes input validation, Adam's update and the history.
"""

import sys
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from queuing import queue_gates
from scipy.stats import unitary_group
from timing import time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table
from pennylane_symreg.circuits import build_layered_ansatz, build_qcnn_circuit
from pennylane_symreg.circuits.blocks import HKP_BLOCKS, HKP_POOLING
from pennylane_symreg.circuits.qcnn import iterate_qcnn_layers
from pennylane_symreg.simulator import encode_samples

jax.config.update("jax_enable_x64", True)

N_FIT_STEPS = 200
QNN_DEPTH = 4


def build_autograd_job(loss, weights):
    return partial(qp.grad(loss), qp.numpy.array(weights))


def build_jax_job(loss, *arguments):
    compute_gradient = jax.jit(jax.grad(loss))
    jax_arguments = jax.device_put(arguments)
    return lambda: np.asarray(compute_gradient(*jax_arguments))


def build_qnode_jobs(circuit, n_wires, loss, weights, X, *, include_ours=False):
    """Return a gradient job for each device and framework, by name.

    Args:
        circuit: The quantum function, which takes `(x, weights)`.
        n_wires: The width of `circuit`.
        loss: The function to differentiate, which takes the QNode's outputs and the weights.
        weights: The weights at which to differentiate.
        X: The batch of samples.
        include_ours: Also return the jobs on `symreg.qubit` and under `sr.jit`.
    """

    def build_cost(device_name, transform=None):
        qnode = qp.QNode(circuit, qp.device(device_name, wires=n_wires))
        if transform is not None:
            qnode = transform(qnode)
        return lambda weights, x=X: loss(qnode(x, weights), weights)

    jobs = {
        "lightning.qubit": build_autograd_job(build_cost("lightning.qubit"), weights),
        "default.qubit": build_autograd_job(build_cost("default.qubit"), weights),
        "default.qubit + jax.jit": build_jax_job(build_cost("default.qubit"), weights, X),
    }
    if include_ours:
        jobs["symreg.qubit"] = build_autograd_job(build_cost("symreg.qubit"), weights)
        jobs["symreg.qubit + jax.jit"] = build_jax_job(build_cost("symreg.qubit"), weights, X)
        jobs["sr.jit"] = build_autograd_job(build_cost("symreg.qubit", sr.jit), weights)
        unvalidated_cost = build_cost("symreg.qubit", partial(sr.jit, validate=False))
        jobs["sr.jit(validate=False)"] = build_autograd_job(unvalidated_cost, weights)
    return jobs


def build_fit_job(model, X, y, weights, preset="paper"):
    """Return a function that fits for `N_FIT_STEPS` steps, and returns the initial gradient.

    Args:
        model: An estimator, whose parameters are overwritten.
        X: The training samples.
        y: Their labels.
        weights: The initial weights.
        preset: The estimator's preset.
    """
    model.set_params(preset=preset, preprocess=None, init=weights, progress=False)
    # One step of gradient descent at learning rate 1 subtracts exactly the gradient.
    model.set_params(optimizer="gd", learning_rate=1.0, steps=1)
    initial_gradient = weights - model.fit(X, y).weights_
    model.set_params(optimizer="adam", learning_rate=0.05, steps=N_FIT_STEPS)

    def fit_model():
        model.fit(X, y)
        return initial_gradient

    return fit_model


def apply_gate(gate, state, wires):
    """Contract a gate with a batch of states in JAX.

    Args:
        gate: The gate's matrix.
        state: A tensor with one axis per wire, and a last axis for the batch.
        wires: The wires that `gate` acts on.
    """
    input_axes = list(range(state.ndim))
    new_axes = [state.ndim + index for index in range(len(wires))]
    output_axes = input_axes.copy()
    for wire, new_axis in zip(wires, new_axes, strict=True):
        output_axes[wire] = new_axis
    gate_tensor = gate.reshape([2, 2] * len(wires))
    return jnp.einsum(gate_tensor, [*new_axes, *wires], state, input_axes, output_axes)


def evaluate_qcnn_in_jax(weights, X):
    """Return <Z> on wire 4 of the 8-wire hkp8 QCNN at `weights`, for each state in `X`."""
    state = X.T.reshape([2] * 8 + [-1]) + 0j
    compute_matrix = qp.matrix(queue_gates, wire_order=[0, 1])
    for layer, (convolution_pairs, pooling_pairs) in enumerate(iterate_qcnn_layers(8)):
        # The three blocks of 10 weights come first, and then the poolings of 2.
        convolution = compute_matrix(HKP_BLOCKS["hkp8"], weights[10 * layer :])
        pooling = compute_matrix(HKP_POOLING, weights[30 + 2 * layer :])
        for wires in convolution_pairs:
            state = apply_gate(convolution, state, wires)
        for wires in pooling_pairs:
            state = apply_gate(pooling, state, wires)
    probabilities = state.real**2 + state.imag**2
    probability_zero, probability_one = probabilities.reshape(16, 2, 8, -1).sum((0, 2))
    return probability_zero - probability_one


def build_qcnn_jobs():
    ansatz = build_qcnn_circuit("hkp8").ansatz
    rng = np.random.default_rng(0)
    weights = rng.normal(size=36)
    y = rng.choice([-1, 1], 25)
    X = rng.random((25, 256))
    X /= np.linalg.norm(X, axis=1, keepdims=True)

    def circuit(x, weights):
        qp.StatePrep(x, range(8))
        queue_gates(ansatz, weights)
        return qp.expval(qp.Z(4))

    def compute_cross_entropy(outputs, _weights=None):
        return -qp.math.mean(qp.math.log((1 + y * outputs) / 2))

    def compute_jax_loss(weights, X):
        return compute_cross_entropy(evaluate_qcnn_in_jax(weights, X))

    def compute_tensorcircuit_loss(weights, X):
        import tensorcircuit as tc

        tc.set_backend("jax")
        tc.set_dtype("complex128")

        def evaluate_sample(x):
            tensor_circuit = tc.Circuit(8, inputs=x + 0j)
            for gate in ansatz.gates:
                append_gate = getattr(tensor_circuit, gate.name.removeprefix("Pauli").lower())
                if gate.weight is None:
                    append_gate(*gate.wires)
                else:
                    append_gate(*gate.wires, theta=weights[gate.weight])
            return tensor_circuit.expectation_ps(z=[4]).real

        return compute_cross_entropy(jax.vmap(evaluate_sample)(X))

    jobs = build_qnode_jobs(circuit, 8, compute_cross_entropy, weights, X, include_ours=True)
    jobs["TensorCircuit-NG"] = build_jax_job(compute_tensorcircuit_loss, weights, X)
    jobs["hand-written JAX"] = build_jax_job(compute_jax_loss, weights, X)
    jobs["QCNNClassifier.fit"] = build_fit_job(sr.QCNNClassifier("hkp8"), X, y, weights)
    return jobs


def compute_commutator_norm(W, S):
    commutator = qp.math.dot(S, W) - qp.math.dot(W, S)
    return qp.math.sqrt(qp.math.sum(qp.math.real(commutator * qp.math.conj(commutator))))


def compute_jax_unitary(weights, n_wires):
    """Compute the unitary W of the layered ansatz on `n_wires` at `weights`."""
    return apply_jax_layers(weights, jnp.eye(2**n_wires, dtype=complex), n_wires)


def apply_jax_layers(weights, states, n_wires):
    """Apply the layered ansatz on `n_wires` at `weights` to the columns of `states`.

    Each wire and layer takes one 2x2 matrix, and each CZ chain is a vector of signs.
    """
    basis_indices = np.arange(2**n_wires)
    n_adjacent_ones = np.bitwise_count(basis_indices & (basis_indices >> 1))
    cz_chain_signs = (-1.0) ** n_adjacent_ones.reshape([2] * n_wires + [1])
    states = states.reshape([2] * n_wires + [-1])
    for half_ry_angles, half_rz_angles in weights.reshape(-1, 2, n_wires) / 2:
        cos = jnp.cos(half_ry_angles)
        sin = jnp.sin(half_ry_angles)
        phases = jnp.exp(1j * jnp.stack([-half_rz_angles, half_rz_angles]))
        gates = jnp.array([[cos, -sin], [sin, cos]]) * phases
        for wire in range(n_wires):
            states = apply_gate(gates[:, :, wire], states, (wire,))
        states = cz_chain_signs * states
    return states.reshape(2**n_wires, -1)


def build_regularised_jobs(n_wires=5):
    ansatz = build_layered_ansatz(n_wires, QNN_DEPTH)
    rng = np.random.default_rng(0)
    weights = rng.random(2 * QNN_DEPTH * n_wires)
    X = rng.uniform(0, 6, (100, n_wires))
    y = rng.choice([-1, 1], 100)
    S = unitary_group.rvs(2**n_wires, random_state=0)
    compute_unitary = qp.matrix(queue_gates, wire_order=range(n_wires))
    states = np.array([reduce(np.kron, np.c_[np.cos(x / 2), np.sin(x / 2)]) for x in X])

    def circuit(x, weights):
        qp.AngleEmbedding(x, range(n_wires), "Y")
        queue_gates(ansatz, weights)
        return qp.expval(qp.Z(0))

    def compute_loss(outputs, W, S):
        return 1 - qp.math.mean(y * outputs) + 0.2 * compute_commutator_norm(W, S)

    def compute_qnode_loss(outputs, weights):
        return compute_loss(outputs, compute_unitary(ansatz, weights), S)

    def compute_jax_loss(weights, states, S):
        W = compute_jax_unitary(weights, n_wires)
        probabilities = abs(W @ states) ** 2
        probability_zero, probability_one = probabilities.reshape(2, -1, len(y)).sum(1)
        return compute_loss(probability_zero - probability_one, W, S)

    jobs = build_qnode_jobs(circuit, n_wires, compute_qnode_loss, weights, X)
    jobs["hand-written JAX"] = build_jax_job(compute_jax_loss, weights, states.T, S)
    jobs["QNNClassifier.fit"] = build_fit_job(
        sr.QNNClassifier(QNN_DEPTH, symmetry=S), X, y, weights
    )
    return jobs


def build_penalty_jobs(n_wires=9):
    ansatz = build_layered_ansatz(n_wires, QNN_DEPTH)
    weights = np.random.default_rng(0).random(2 * QNN_DEPTH * n_wires)
    S = unitary_group.rvs(2**n_wires, random_state=0)
    compute_unitary = qp.matrix(queue_gates, wire_order=range(n_wires))

    def circuit(weights):
        queue_gates(ansatz, weights)

    def compute_matrix_penalty(weights):
        return compute_commutator_norm(compute_unitary(ansatz, weights), S)

    def compute_jax_penalty(weights, S):
        return compute_commutator_norm(compute_jax_unitary(weights, n_wires), S)

    our_penalty = sr.symmetry_penalty(circuit, weights={"weights": weights}, symmetry=S)
    return {
        "qp.matrix": build_autograd_job(compute_matrix_penalty, weights),
        "hand-written JAX": build_jax_job(compute_jax_penalty, weights, S),
        "qp.grad(penalty)": build_autograd_job(our_penalty, weights),
    }


def build_hardware_jobs(n_wires=10):
    ansatz = build_layered_ansatz(n_wires, 2, topology="line")
    rng = np.random.default_rng(0)
    weights = rng.normal(size=ansatz.n_weights)
    X = rng.uniform(0, 3, (32, 2 * n_wires))
    y = np.arange(32) % 10
    is_true_class = np.eye(10)[y]
    # The fit draws its shot noise as usual, but too little of it to change the gradient.
    model = sr.QNNClassifier(preset="hardware", preprocess=None, target_shots=10**18, steps=0)
    scale = model.fit(X, y).scale_
    states = encode_samples(model.circuit_.encoding, X)

    def circuit(x, weights):
        qp.AngleEmbedding(x[:, :n_wires], range(n_wires), "Y")
        qp.AngleEmbedding(x[:, n_wires:], range(n_wires), "Z")
        queue_gates(ansatz, weights)
        return qp.probs(range(n_wires))

    def compute_cross_entropy(probabilities):
        logits = probabilities @ scale
        return jnp.mean(jax.nn.logsumexp(logits, 1) - (logits * is_true_class).sum(1))

    def compute_jax_loss(weights, states):
        # The last CZ chain of these layers changes no probability.
        outputs = apply_jax_layers(weights, states, n_wires)
        return compute_cross_entropy((outputs.real**2 + outputs.imag**2).T)

    qnode = qp.QNode(circuit, qp.device("default.qubit"))
    return {
        "default.qubit + jax.jit": build_jax_job(
            lambda weights, x: compute_cross_entropy(qnode(x, weights)), weights, X
        ),
        "hand-written JAX": build_jax_job(compute_jax_loss, weights, states.T),
        "QNNClassifier.fit": build_fit_job(model, X, y, weights, preset="hardware"),
    }


# The function that builds each workload's jobs, and the caption of its table.
WORKLOADS = {
    "qcnn": (
        build_qcnn_jobs,
        "The QCNN with block hkp8 on 8 wires (151 gates): cross-entropy of 25 rows.",
    ),
    "regularised": (
        build_regularised_jobs,
        "The symmetry paper's cost plus 0.2 times the penalty: 5 wires, depth 4, 100 rows.",
    ),
    "penalty": (build_penalty_jobs, "The penalty alone: 9 wires, depth 4, a dense complex S."),
    "hardware": (build_hardware_jobs, "The hardware preset: 10 wires, 32 samples, 10 classes."),
}


def time_jobs(jobs):
    """Return a table of the time per step of `jobs`, relative to the last job, which is ours."""
    timings = time_functions(jobs, n_rounds=3)
    step_seconds = {}
    for name, timing in timings.items():
        step_seconds[name] = timing.median_seconds
        if name.endswith(".fit"):
            step_seconds[name] /= N_FIT_STEPS
    our_seconds = list(step_seconds.values())[-1]
    return Table(
        {
            "": name,
            "first call (s)": timings[name].first_seconds,
            "step (ms)": 1e3 * seconds,
            "x": seconds / our_seconds,
        }
        for name, seconds in step_seconds.items()
    )


def main(workload_names):
    for name, (build_jobs, caption) in WORKLOADS.items():
        if not workload_names or name in workload_names:
            print(f"\n{name}: {caption}\n")
            print(time_jobs(build_jobs()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
