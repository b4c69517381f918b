"""The gate list of an ansatz, and the PennyLane operator that wraps it."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import pennylane as qp

from .._core.storage import storable
from .._core.tensors import detach_to_numpy, is_traced
from .._core.types import Operator, Tensor, WireOrder
from .._core.validation import MAX_WIRES, check_gate_count, validate_array, validate_integer

# The factors of each three-angle gate in time order, as (gate name, index of its angle).
_EULER_DECOMPOSITIONS = {
    "U3": (("PhaseShift", 2), ("RY", 0), ("PhaseShift", 1)),
    "Rot": (("RZ", 0), ("RY", 1), ("RZ", 2)),
    "CRot": (("CRZ", 0), ("CRY", 1), ("CRZ", 2)),
}

_TO_Z_BASIS = {"X": ("Hadamard",), "Y": ("SX",), "Z": ()}
_FROM_Z_BASIS = {"X": ("Hadamard",), "Y": ("SX", "PauliX"), "Z": ()}

EXTRA_GATE_NAMES = (
    *_EULER_DECOMPOSITIONS,
    "Hadamard",
    "S",
    "T",
    "SX",
    "PhaseShift",
    "U1",
    "CH",
    "SWAP",
    "ISWAP",
    "SISWAP",
    "ECR",
    "ControlledPhaseShift",
    "IsingXX",
    "IsingYY",
    "IsingZZ",
    "IsingXY",
    "SingleExcitation",
    "FermionicSWAP",
)
"""The supported gates beyond the search paper's. Saved files rely on the order: only append."""

_STORABLE_GATE_NAMES = frozenset(
    {"Identity", "PauliX", "PauliY", "PauliZ", "RX", "RY", "RZ", *EXTRA_GATE_NAMES}
    | {"CNOT", "CY", "CZ", "CRX", "CRY", "CRZ", "PauliRot"}
)


@storable("Gate", optional={"pauli_word": None, "coefficient": 1.0})
class Gate(NamedTuple):
    """One gate of an ansatz.

    Attributes:
        name: The name of the PennyLane class.
        wires: The wire indices.
        weight: The index of the first weight, or None for a gate without angles.
        pauli_word: For `"PauliRot"`, one of the letters X, Y and Z for each wire.
        coefficient: The factor that converts each weight to its angle.
    """

    name: str
    wires: tuple[int, ...]
    weight: int | None = None
    pauli_word: str | None = None
    coefficient: float = 1.0

    @property
    def weights(self) -> range:
        """The weight index of each angle."""
        if self.weight is None:
            return range(0)
        if self.name in _EULER_DECOMPOSITIONS:
            return range(self.weight, self.weight + 3)
        return range(self.weight, self.weight + 1)

    def decompose(self) -> list[Gate]:
        """Return equivalent gates on at most two wires, each with at most one angle."""
        if self.name in _EULER_DECOMPOSITIONS:
            return [
                self._replace(name=name, weight=self.weights[index])
                for name, index in _EULER_DECOMPOSITIONS[self.name]
            ]
        if self.pauli_word is None or len(self.wires) <= 2:
            return [self]
        basis_change = []
        inverse_basis_change = []
        for letter, wire in zip(self.pauli_word, self.wires, strict=True):
            basis_change += [Gate(name, (wire,)) for name in _TO_Z_BASIS[letter]]
            inverse_basis_change += [Gate(name, (wire,)) for name in _FROM_Z_BASIS[letter]]
        parity = [Gate("CNOT", pair) for pair in pairwise(self.wires)]
        rotation = Gate("RZ", self.wires[-1:], self.weight, coefficient=self.coefficient)
        return [*basis_change, *parity, rotation, *reversed(parity), *inverse_basis_change]

    def relocate(self, wires: Sequence[int], first_weight: int) -> Gate:
        """Return a copy with wire `k` mapped to `wires[k]` and weights offset by `first_weight`."""
        weight = self.weight
        if weight is not None:
            weight += first_weight
        gate_wires = tuple(wires[index] for index in self.wires)
        return Gate(self.name, gate_wires, weight, self.pauli_word, self.coefficient)

    def create_operator(self, weights: Sequence[Tensor], wires: WireOrder) -> Operator:
        """Create the PennyLane operator, given all `weights` and `wires` of the ansatz."""
        arguments = [weights[index] for index in self.weights]
        if self.coefficient != 1:
            arguments = [self.coefficient * weight for weight in arguments]
        if self.pauli_word is not None:
            arguments.append(self.pauli_word)
        return getattr(qp, self.name)(*arguments, wires=[wires[index] for index in self.wires])


@storable("Ansatz")
@dataclass(frozen=True)
class Ansatz:
    """A sequence of gates on wires 0 to `n_wires - 1`.

    Attributes:
        gates: The gates in time order. Several gates may share a weight.
        n_wires: The number of wires.
        unit_starts: The index in `gates` at which each repeated two-wire unit begins. It changes
            no result: the simulator uses it to build the matrix of a repeated unit only once.
    """

    gates: tuple[Gate, ...]
    n_wires: int
    unit_starts: tuple[int, ...] = ()

    @cached_property
    def n_weights(self) -> int:
        """The length of the flat weight vector."""
        return max((gate.weights.stop for gate in self.gates), default=0)

    def queue(self, weights: Tensor, wires: WireOrder | None = None) -> AnsatzOperator:
        """Queue the ansatz as one operator.

        Args:
            weights: Shape `(n_weights,)`, or `(batch_size, n_weights)`.
            wires: The label of each wire. The default is 0 to `n_wires - 1`.
        """
        if isinstance(weights, list | tuple):
            weights = _stack_weights(weights)
        shape = tuple(qp.math.shape(weights))
        if len(shape) not in (1, 2) or shape[-1] != self.n_weights:
            raise ValueError(
                f"`weights` has shape {shape}, but this circuit takes {self.n_weights} weights. "
                f"Pass a flat vector of length {self.n_weights}."
            )
        if self.n_weights and not is_traced(weights):
            validate_array(detach_to_numpy(weights), "weights")
        if wires is None:
            wires = range(self.n_wires)
        return AnsatzOperator(weights, wires, self)

    def _check_loaded(self) -> None:
        """Validate a loaded ansatz: kernels check no bounds, and gate names reach `getattr`."""
        validate_integer(self.n_wires, "n_wires", limit=MAX_WIRES)
        check_gate_count(len(self.gates), "No model has that many.")
        for gate in self.gates:
            self._check_loaded_gate(gate)

    def _check_loaded_gate(self, gate: Gate) -> None:
        name, wires, weight, pauli_word, coefficient = gate
        if name not in _STORABLE_GATE_NAMES:
            raise ValueError(f"the gate {name!r} on wires {wires} is not supported")
        gate_class = getattr(qp, name)

        wire_count = gate_class.num_wires
        if pauli_word is not None:
            wire_count = len(pauli_word)
        elif not wire_count:  # The class accepts any number of wires.
            wire_count = 1
        distinct_wires = {wire for wire in wires if wire in range(self.n_wires)}
        if not len(distinct_wires) == len(wires) == wire_count:
            raise ValueError(f"the gate {name!r} has the invalid wires {wires}")

        has_pauli_word = bool(pauli_word) and set(str(pauli_word)) <= set("XYZ")
        if has_pauli_word != (name == "PauliRot") or not math.isfinite(coefficient):
            raise ValueError(
                f"the gate {name!r} has the invalid generator {coefficient} {pauli_word}"
            )

        valid_weights: Container[int | None] = [None]
        if gate_class.num_params:
            valid_weights = range(3 * len(self.gates))
        if weight not in valid_weights:
            raise ValueError(f"the gate {name!r} has the invalid weight index {weight}")


class AnsatzOperator(qp.operation.Operation):
    """An entire ansatz as one operator.

    PennyLane has an overhead for every operator of a tape. `symreg.qubit` runs this operator
    directly, and other devices decompose it into standard gates.
    """

    num_params = 1
    ndim_params = (1,)
    grad_method = None

    def __init__(self, weights: Tensor, wires: WireOrder, ansatz: Ansatz) -> None:
        super().__init__(weights, wires=wires)
        self.hyperparameters["ansatz"] = ansatz

    @staticmethod
    def compute_decomposition(weights: Tensor, wires: WireOrder, ansatz: Ansatz) -> list[Operator]:
        """Return the standard PennyLane gates.

        Args:
            weights: Shape `(n_weights,)`, or `(batch_size, n_weights)`.
            wires: The label of each wire.
            ansatz: The gates to create.
        """
        columns = [weights[..., index] for index in range(ansatz.n_weights)]
        return [gate.create_operator(columns, wires) for gate in ansatz.gates]


def _stack_weights(weights: Sequence[Tensor]) -> Tensor:
    if not weights:  # `stack` rejects an empty sequence.
        return qp.math.zeros(0)
    return qp.math.stack(weights)
