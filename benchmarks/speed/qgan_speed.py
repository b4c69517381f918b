"""Time a patch QGAN's training step against lightning.qubit and hand-written jitted JAX.

    taskset -c 0 python benchmarks/speed/qgan_speed.py

Our time is a whole `PatchQGAN.fit`, set-up included, divided by its steps. JAX gets precomputed
batches. It is timed both step by step and with the whole loop compiled, which rules out callbacks
and checkpoints. All use double precision, and must reach the same weights from the same initial
weights and batches before they are timed.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from qgan_jax import N_PIXELS, N_WIRES, PATCH_SIZE, build_initial_state, build_training_step
from sklearn.base import clone
from sklearn.datasets import load_digits
from timing import time_call, time_functions

from pennylane_symreg import PatchQGAN
from pennylane_symreg._core.samples import FloatView
from pennylane_symreg._core.table import Table
from pennylane_symreg.qgan.task import GanTask

N_TIMED_STEPS = 500
N_CHECKED_STEPS = 2
N_CIRCUIT_WEIGHTS = 240  # They come first in the generator's flat parameters.
WORKLOADS = {
    "paper, no penalty": {"preset": "paper", "strength": 0},
    "paper": {"preset": "paper"},
    "default": {"preset": "default"},
}


def build_jax_trainers(model, images):
    """Return the JAX baselines for `model` on `images`, by name.

    Each maps a number of steps to the circuit weights after those steps.
    """
    untrained = clone(model).set_params(steps=0).fit(images)
    flat_images = FloatView(images.reshape(-1, N_PIXELS))
    task = GanTask(untrained.generator_, None, flat_images, untrained.training_config_, ())
    batches = [(float(step), *task.get_batch(0, step)) for step in range(N_TIMED_STEPS)]
    stacked_batches = [jnp.array(field) for field in zip(*batches, strict=True)]
    initial_state = build_initial_state(untrained)
    run_step = build_training_step(untrained)
    run_jitted_step = jax.jit(run_step)

    def train_in_python_loop(n_steps):
        state = initial_state
        for batch in batches[:n_steps]:
            state = run_jitted_step(state, batch)
        weights, _ = state.generator
        return np.asarray(weights)

    def train_in_compiled_loop(n_steps):
        def run_indexed_step(index, state):
            return run_step(state, tuple(field[index] for field in stacked_batches))

        state = jax.lax.fori_loop(0, n_steps, run_indexed_step, initial_state)
        weights, _ = state.generator
        return weights

    return {
        "JAX, each step jitted": train_in_python_loop,
        "JAX, whole loop jitted": jax.jit(train_in_compiled_loop),
    }


def time_lightning_qnodes(model):
    """Return the seconds for one image's gradient from plain QNodes, without loss or penalty."""

    @qp.qnode(qp.device("lightning.qubit", wires=N_WIRES))
    def subgenerator(noise, weights):
        qp.AngleEmbedding(noise, range(N_WIRES), "Y")
        for layer_weights in weights:
            for wire in range(N_WIRES):
                qp.RY(layer_weights[wire], wire)
            for wire in range(N_WIRES - 1):
                qp.CZ([wire, wire + 1])
        return qp.probs(range(N_WIRES))

    noise = np.linspace(0, 1, N_WIRES)

    def compute_pixel_sum(weights):
        patches = [subgenerator(noise, patch_weights)[:PATCH_SIZE] for patch_weights in weights]
        return sum(qp.numpy.sum(patch / qp.numpy.max(patch)) for patch in patches)

    weights = qp.numpy.array(model.weights_)
    np.testing.assert_allclose(compute_pixel_sum(weights), model.generate([noise]).sum())
    return min(time_call(lambda: qp.grad(compute_pixel_sum)(weights))[1] for _ in range(2))


def time_workload(workload_name, images):
    """Yield a table row for each implementation of `WORKLOADS[workload_name]` on `images`."""
    options = WORKLOADS[workload_name]
    model = PatchQGAN(progress=False, random_state=0, **options)

    def train_ours(n_steps, **params):
        fitted_model = clone(model).set_params(steps=n_steps, **params).fit(images)
        return fitted_model.run_.state.params[:N_CIRCUIT_WEIGHTS]

    def run_trainer(train, n_steps):
        return np.ravel(train(n_steps))  # The conversion waits for JAX's asynchronous result.

    def time_checked_steps(name, train):
        weights, seconds = time_call(partial(run_trainer, train, N_CHECKED_STEPS))
        expected = train_ours(N_CHECKED_STEPS)
        np.testing.assert_allclose(weights, expected, rtol=0, atol=1e-8, err_msg=name)
        return seconds

    trainers = {"ours": train_ours} | build_jax_trainers(model, images)
    first_seconds = {name: time_checked_steps(name, train) for name, train in trainers.items()}
    jobs = {name: partial(run_trainer, train, N_TIMED_STEPS) for name, train in trainers.items()}
    timings = time_functions(jobs, atol=None, round_seconds=0)
    step_seconds = {name: timing.median_seconds / N_TIMED_STEPS for name, timing in timings.items()}

    if options["preset"] == "paper":  # The default preset's batch would take 32 times as long.
        name = 'ours, device="lightning.qubit"'
        train_on_lightning = partial(train_ours, device="lightning.qubit")
        step_seconds[name] = time_checked_steps(name, train_on_lightning) / N_CHECKED_STEPS
        step_seconds["QNodes on lightning.qubit"] = time_lightning_qnodes(model.fit(images))

    for name, seconds in step_seconds.items():
        yield {
            "workload": workload_name,
            "peer": name,
            "first call (s)": first_seconds.get(name),
            "iteration (ms)": 1e3 * seconds,
            "times ours": seconds / step_seconds["ours"],
        }


def main():
    digits = load_digits()
    threes = digits.images[digits.target == 3] / 16
    table = Table()
    for workload_name in WORKLOADS:
        table.extend(time_workload(workload_name, threes))
    print(table)


if __name__ == "__main__":
    main()
