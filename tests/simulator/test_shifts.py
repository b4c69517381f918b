"""Shifted circuits run as one batch, and draw the same samples as on `default.qubit`."""

import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg.simulator.device import SymregQubit, shifts
from tests.guarantees.common import assert_close, compute_autodiff_gradient

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 1, (3, 4))
WEIGHTS = RNG.normal(size=9)

MEASUREMENTS = {
    "expval": lambda: qp.expval(qp.Z(0)),
    "two expvals": lambda: [qp.expval(qp.X(0) @ qp.Y(1)), qp.expval(qp.Y(1))],
    "probabilities": lambda: qp.probs([1, 0]),
    "variance": lambda: qp.var(qp.Z(1)),
}


def build_loss(device_name, measure, x, shots=None):
    @qp.qnode(qp.device(device_name, wires=3, seed=5), diff_method="parameter-shift", shots=shots)
    def circuit(w):
        qp.AmplitudeEmbedding(x, [0, 1], normalize=True)
        qp.Rot(w[0], 0.3, w[1], 0)
        qp.CRX(w[2], [0, 1])
        qp.GlobalPhase(w[3])
        qp.RY(w[4], 2)  # It is outside the light cone of every measurement.
        qp.BasicEntanglerLayers(qp.math.reshape(w[5:7], (1, 2)), [0, 1])
        qp.PauliRot(w[7] * w[8], "XY", [0, 1])
        return measure()

    def compute_loss(w):
        results = circuit(w)
        if type(results) is list:
            results = qp.math.stack(results)
        return qp.math.sum(qp.math.reshape(results, (-1,)) ** 3)

    return compute_loss


@pytest.mark.parametrize("shots", [None, 50])
@pytest.mark.parametrize("x", [X[0], X, X[:1]], ids=["sample", "batch", "batch of one"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_gradient_matches_default_qubit(name, x, shots):
    if shots and len(x) == 1:
        x = np.concatenate([x, x])  # `default.qubit` drops the axis of a batch of one.
    loss = build_loss("symreg.qubit", MEASUREMENTS[name], x, shots)
    reference_loss = build_loss("default.qubit", MEASUREMENTS[name], x, shots)

    actual = compute_autodiff_gradient("autograd", loss, WEIGHTS)

    assert_close(actual, compute_autodiff_gradient("autograd", reference_loss, WEIGHTS))
    assert actual[3] == actual[4] == 0


@pytest.mark.parametrize("framework", ["torch", "jax", "jit"])
def test_chunked_shifts_match_default_qubit(framework, monkeypatch):
    monkeypatch.setattr(shifts, "_MAX_BATCH_ENTRIES", 200)
    loss = build_loss("symreg.qubit", MEASUREMENTS["two expvals"], X)
    reference_loss = build_loss("default.qubit", MEASUREMENTS["two expvals"], X)

    expected = compute_autodiff_gradient("autograd", reference_loss, WEIGHTS)

    assert_close(compute_autodiff_gradient(framework, loss, WEIGHTS), expected, 1e-7)


def test_shifts_form_one_tape_unless_tracked(monkeypatch):
    tape_counts = []
    original_execute = SymregQubit.execute

    def execute_and_count(device, tapes, **kwargs):
        tape_counts.append(len(tapes))
        return original_execute(device, tapes, **kwargs)

    monkeypatch.setattr(SymregQubit, "execute", execute_and_count)

    @qp.qnode(qp.device("symreg.qubit"), shots=10)
    def circuit(w):
        qp.RX(w[0], 0)
        qp.RY(w[1], 0)
        return qp.expval(qp.Z(0))

    compute_autodiff_gradient("autograd", circuit, WEIGHTS)
    with qp.Tracker(circuit.device):
        compute_autodiff_gradient("autograd", circuit, WEIGHTS)
    assert tape_counts == [1, 1, 1, 4]
