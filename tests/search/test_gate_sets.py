"""Searches over a user's `gates`."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.circuits.blocks import GATE_INDICES
from pennylane_symreg.search.equivalence import compute_circuit_key
from pennylane_symreg.search.gate_space import GateSpace, parse_gate_indices


@pytest.mark.parametrize("preset", ["default", "accurate"])
@pytest.mark.parametrize("gates", [[qp.RZ, qp.SX, qp.CZ], [qp.U3, qp.CRot]])
def test_winner_uses_only_given_gates(create_search, digits, preset, gates, tmp_path):
    X, y = digits
    create_search(preset=preset, gates=gates).fit(X, y).save(tmp_path / "search.npz")
    search = sr.load(tmp_path / "search.npz")

    sample = search.prepare(np.ones_like(X[:1]))[0]
    tape = qp.workflow.construct_tape(search.to_qnode(), level=0)(sample, search.weights_)
    gate_types = {type(operation) for operation in tape.operations[1:]}  # Skips the encoding.
    assert gates[0] in gate_types
    assert gate_types <= {*gates, qp.Identity}

    script = {}
    exec(search.export(), script)
    np.testing.assert_allclose(script["decision_function"](X[:2]), search.decision_function(X[:2]))


@pytest.mark.parametrize("gates", [[qp.Toffoli, qp.RY], [qp.CZ], qp.RY(0.1, 0), "RZ SX"])
def test_invalid_gates_raise(create_search, digits, gates):
    with pytest.raises(ValueError, match="`gates`"):
        create_search(gates=gates).fit(*digits)


def test_simplify_preserves_reachable_unitaries_of_custom_gates():
    gate_indices = parse_gate_indices([qp.RZ, qp.SX, qp.X, qp.Y, qp.IsingXX])
    space = GateSpace(5, place_wires=True, gates=gate_indices)
    sx_index = GATE_INDICES["SX"]
    euler_block = ((7, 0), (sx_index, 0), (7, 0), (sx_index, 0), (7, 0))
    assert space.simplify(euler_block) == euler_block
    assert len(compute_circuit_key(euler_block)) == 5
    assert space.simplify(((1, 0), (2, 0))) == ((1, 0), (2, 0))  # Z is not in the set.
    assert space.simplify(((7, 0), (sx_index, 1), (7, 0))) == ((7, 0), (sx_index, 1), (4, 0))
