import copy
import pickle

import pennylane as qp
import pytest

from pennylane_symreg.cost import budget
from pennylane_symreg.errors import BudgetExceededError


def run_circuit(device):
    """Run one circuit with 100 shots. Its result is always 1."""
    return qp.QNode(lambda: qp.expval(qp.Z(0)), device, shots=100)()


@pytest.mark.parametrize("limits", [{"circuits": 2}, {"shots": 299}, {"circuits": 9, "shots": 200}])
def test_submission_over_limit_raises_before_sending(limits):
    device = qp.device("default.qubit")
    with qp.Tracker(device) as tracker, budget(**limits) as spent:
        assert run_circuit(device) == 1
        assert run_circuit(device) == 1
        with pytest.raises(BudgetExceededError, match="was not sent"):
            run_circuit(device)

    assert (spent.circuits, spent.shots) == (2, 200)
    assert (tracker.totals["executions"], tracker.totals["shots"]) == (2, 200)
    assert run_circuit(device) == 1


def test_unrelated_error_after_refusal_propagates():
    with pytest.raises(ZeroDivisionError), budget(circuits=0):
        with pytest.raises(BudgetExceededError):
            run_circuit(qp.device("default.qubit"))
        raise ZeroDivisionError


def test_device_filter_counts_only_same_name_and_copies():
    device = qp.device("default.mixed", wires=1)
    device_copy = copy.deepcopy(device)
    with budget(device, circuits=5) as spent:
        run_circuit(device)
        run_circuit(device_copy)
        run_circuit(qp.device("default.qubit"))

    assert spent.circuits == 2


def test_inner_refusal_does_not_charge_outer_budget():
    device = qp.device("default.qubit")
    with (
        budget(circuits=10) as outer_budget,
        pytest.raises(BudgetExceededError),
        budget(circuits=1),
    ):
        run_circuit(device)
        run_circuit(device)

    assert outer_budget.circuits == 1


def test_delegating_device_counts_once():
    class DelegatingDevice(qp.devices.Device):
        def execute(self, circuits, execution_config=None):
            return qp.device("default.qubit").execute(circuits)

    with budget(circuits=1) as spent:
        assert run_circuit(DelegatingDevice()) == 1
    assert spent.submissions == 1


def test_pickling_counted_device_raises():
    device = qp.device("default.qubit")
    with budget(circuits=1), pytest.raises(RuntimeError, match="n_jobs=1"):
        pickle.dumps(device)

    assert pickle.dumps(device)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "no limit"),
        ({"circuits": -1}, ValueError, "`circuits` is -1"),
        ({"shots": float("nan")}, ValueError, "`shots` is nan"),
        ({"device": "qiskit.aer", "shots": 1}, TypeError, "Pass an instance"),
    ],
)
def test_invalid_limits_raise(options, error, message):
    with pytest.raises(error, match=message), budget(**options):
        pass
