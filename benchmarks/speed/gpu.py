"""Time our QNode on all CPU cores, against the same circuit hand-written in JAX on a GPU.

    python benchmarks/speed/gpu.py

It needs a JAX with GPU support. The job is the gradient of `user_loops.py`, in double precision.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from timing import time_functions
from user_loops import build_batched_job, build_qnode, draw_problem

import pennylane_symreg as sr
from pennylane_symreg._core.table import Table

jax.config.update("jax_enable_x64", True)

SIZES = ((4, 16), (8, 10_000), (12, 1000), (16, 32), (20, 1))  # (n_wires, n_samples)


def encode_angles(X):
    """Return the product states of `RY(x)` on each wire, shape `(n_samples, 2**n_wires)`."""
    states = jnp.ones((len(X), 1), complex)
    for half_angles in X.T / 2:
        wire_states = jnp.stack([jnp.cos(half_angles), jnp.sin(half_angles)], 1)
        states = (states[:, :, None] * wire_states[:, None]).reshape(len(X), -1)
    return states


def build_cnot_ring_permutation(n_wires):
    """Return the source index of each amplitude after a ring of CNOTs."""
    source_indices = np.arange(2**n_wires)
    for control in reversed(range(n_wires)):
        target = (control + 1) % n_wires
        control_bits = (source_indices >> (n_wires - 1 - control)) & 1
        source_indices ^= control_bits << (n_wires - 1 - target)
    return source_indices


def apply_rot(states, angles, wire):
    """Apply a `qp.Rot` gate to a batch of states.

    Args:
        states: Shape `(n_samples, 2**n_wires)`.
        angles: The gate's `(phi, theta, omega)`.
        wire: The wire that it acts on.
    """
    phi, theta, omega = angles
    cos = jnp.cos(theta / 2)
    sin = jnp.sin(theta / 2)
    sum_phase = jnp.exp(-0.5j * (phi + omega))
    difference_phase = jnp.exp(0.5j * (phi - omega))
    amplitudes = states.reshape(len(states), 2**wire, 2, -1)
    zero = amplitudes[:, :, 0]
    one = amplitudes[:, :, 1]
    new_zero = sum_phase * cos * zero - difference_phase * sin * one
    new_one = sin * zero / difference_phase + cos * one / sum_phase
    return jnp.stack([new_zero, new_one], 2).reshape(len(states), -1)


def compute_jax_loss(weights, X, y):
    states = encode_angles(X)
    cnot_ring = build_cnot_ring_permutation(X.shape[1])
    for layer_weights in weights:
        for wire, angles in enumerate(layer_weights):
            states = apply_rot(states, angles, wire)
        states = states[:, cnot_ring]
    probabilities = states.real**2 + states.imag**2
    probability_zero, probability_one = probabilities.reshape(len(X), 2, -1).sum(2).T
    return ((probability_zero - probability_one - y) ** 2).sum()


def time_gradient(n_wires, n_samples):
    """Return the table row for a batch of `n_samples` on `n_wires`."""
    X, y, weights = draw_problem(n_wires, n_samples)
    our_qnode = sr.jit(build_qnode("symreg.qubit", n_wires), batch="inputs")
    gpu_weights, gpu_X, gpu_y = jax.device_put((weights, X, y))
    compute_gradient = jax.jit(jax.grad(compute_jax_loss))
    jobs = {
        "ours": build_batched_job(our_qnode, X, y, weights),
        "gpu": lambda: np.asarray(compute_gradient(gpu_weights, gpu_X, gpu_y)),
    }
    ours, gpu = time_functions(jobs, atol=1e-7, n_rounds=3).values()
    return {
        "Wires x samples": f"{n_wires} x {n_samples}",
        "Ours (ms)": 1e3 * ours.median_seconds,
        "GPU (ms)": 1e3 * gpu.median_seconds,
        "GPU's speed-up": ours.median_seconds / gpu.median_seconds,
        "GPU's first call (s)": gpu.first_seconds,
    }


def main():
    table = Table(time_gradient(n_wires, n_samples) for n_wires, n_samples in SIZES)
    n_cores = len(os.sched_getaffinity(0))
    print(f"{n_cores} cores and {jax.devices()[0].device_kind}\n\n{table}")


if __name__ == "__main__":
    main()
