"""Queue the package's circuits as PennyLane gates, for the baselines."""

import pennylane as qp


def queue_gates(ansatz, weights):
    """Queue `ansatz` at `weights` gate by gate, as a user would write it.

    Each gate must be fixed, or take one weight as its only angle.
    """
    for gate in ansatz.gates:
        gate_class = getattr(qp, gate.name)
        if gate.weight is None:
            gate_class(wires=gate.wires)
        else:
            gate_class(weights[gate.weight], wires=gate.wires)
