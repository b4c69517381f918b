"""Time each feature of a QNode under autograd, PyTorch and `jax.jit`, against plain PennyLane.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed/features.py [FRAMEWORK ...]

The baseline is the same formula on `default.qubit` or `qp.matrix`, in the same framework, with the
whole batch in one call. Each cell is our time for one gradient, and the baseline's time over ours.
"""

import sys
from functools import partial

import jax
import numpy as np
import pennylane as qp
import torch
from timing import time_functions

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

jax.config.update("jax_enable_x64", True)

FRAMEWORKS = ("autograd", "PyTorch", "jax.jit")
SIZES = ((3, 6), (7, 30), (7, 300))  # (n_wires, n_samples)


def apply_ansatz(weights):
    qp.BasicEntanglerLayers(weights, range(weights.shape[1]), qp.RY)


def circuit(x, weights):
    qp.AngleEmbedding(x, range(weights.shape[1]))
    apply_ansatz(weights)
    return qp.expval(qp.Z(0))


def compute_mean_square(outputs):
    return qp.math.mean(outputs**2)


def build_losses(X, initial_weights):
    """Return the baseline's loss and ours for each feature, as functions of the weights.

    Args:
        X: The samples, shape `(n_samples, n_wires)`.
        initial_weights: The weights that the penalties are built with, shape `(n_layers, n_wires)`.
    """
    wires = range(X.shape[1])
    baseline_qnode = qp.QNode(circuit, qp.device("default.qubit"))
    our_qnode = qp.QNode(circuit, qp.device("symreg.qubit"))
    jitted_qnode = sr.jit(our_qnode)
    twirled_qnode = sr.twirl(our_qnode, "reversal")
    build_penalty = partial(sr.symmetry_penalty, our_qnode, {"x": X}, {"weights": initial_weights})
    X_augmented = np.vstack([X, X[:, ::-1]])
    S = qp.matrix(qp.X(0), wires)
    compute_unitary = qp.matrix(apply_ansatz, wire_order=wires)

    def evaluate_orbit(weights):
        """Return the outputs on `X` and on its reversal, shape `(2, n_samples)`."""
        return qp.math.reshape(baseline_qnode(X_augmented, weights), (2, -1))

    def compute_commutator_norm(weights):
        W = compute_unitary(weights)
        commutator = qp.math.dot(S + 0j, W) - qp.math.dot(W, S + 0j)
        return qp.math.sqrt(qp.math.sum(qp.math.real(commutator * qp.math.conj(commutator))))

    def compute_output_penalty(weights):
        outputs = evaluate_orbit(weights)
        return compute_mean_square(outputs[0] - outputs[1]) / 2

    def compute_twirled_loss(weights):
        return compute_mean_square(qp.math.mean(evaluate_orbit(weights), 0))

    def build_loss(qnode):
        return lambda weights: compute_mean_square(qnode(X, weights))

    return {
        "The device": (build_loss(baseline_qnode), build_loss(our_qnode)),
        "sr.jit": (build_loss(baseline_qnode), build_loss(jitted_qnode)),
        "twirl": (compute_twirled_loss, build_loss(twirled_qnode)),
        "Output penalty": (
            compute_output_penalty,
            build_penalty(symmetry="reversal", n_pairs=len(X)),
        ),
        "Eq. 13": (compute_commutator_norm, build_penalty(symmetry=S)),
    }


def build_gradient_job(framework, loss, weights):
    """Return a function without arguments that computes one gradient as a NumPy array.

    Args:
        framework: One of `FRAMEWORKS`.
        loss: The function to differentiate.
        weights: The argument of `loss`, as a NumPy array.
    """
    if framework == "autograd":
        return partial(qp.grad(loss), qp.numpy.array(weights))
    if framework == "PyTorch":
        tensor = torch.tensor(weights, requires_grad=True)
        return lambda: torch.autograd.grad(loss(tensor), tensor)[0].numpy()
    compute_gradient = jax.jit(jax.grad(loss))
    jax_weights = jax.device_put(weights)
    return lambda: np.asarray(compute_gradient(jax_weights))


def format_cell(baseline, ours):
    speed_up = baseline.median_seconds / ours.median_seconds
    return f"{1e3 * ours.median_seconds:.2f} ms ({speed_up:.1f}x)"


def main(frameworks):
    if not frameworks:
        frameworks = FRAMEWORKS
    rng = np.random.default_rng(0)
    rows = {}
    for n_wires, n_samples in SIZES:
        X = rng.uniform(0, 3, (n_samples, n_wires))
        weights = rng.normal(size=(3, n_wires))
        for feature, (baseline_loss, our_loss) in build_losses(X, weights).items():
            for framework in frameworks:
                jobs = {
                    "baseline": build_gradient_job(framework, baseline_loss, weights),
                    "ours": build_gradient_job(framework, our_loss, weights),
                }
                timings = time_functions(jobs, atol=1e-7, n_rounds=2, round_seconds=0.1)
                labels = {"Feature": feature, "Under": framework}
                row = rows.setdefault((feature, framework), labels)
                column = f"{n_wires} wires x {n_samples}"
                row[column] = format_cell(timings["baseline"], timings["ours"])
    print(Table(rows.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
