"""Describe a recording in a form that can be compared with that of another run."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pennylane as qp

from ..._core.tensors import is_traced
from ..._core.types import Measurement, Operator
from ..._core.workarounds import decompose_once
from ...circuits.capture.errors import UntraceableError
from ...circuits.capture.record import PLAIN_GATES, compute_exact_key
from ..symbolic import Graph, TracedArray, lift_value
from .source import Recording

_TRUSTED_MODULE_PREFIXES = ("pennylane.", "pennylane_symreg.")
_CONTROLLED_GATES = frozenset(gate for gate in PLAIN_GATES if issubclass(gate, qp.ops.Controlled))
_MOMENT_TYPES = (qp.measurements.ExpectationMP, qp.measurements.VarianceMP)


class TapeDescription:
    """A recording, split into its discrete structure and its numeric parameters.

    Attributes:
        structure: A key for the type, the wires and the settings of each operator and measurement.
        parameters: Their parameters, in order.
        has_fractional_power: Whether a gate is a non-integer power, on which devices differ.
    """

    def __init__(self, recording: Recording) -> None:
        self.structure: list[object] = [recording.structure]
        self.parameters: list[Any] = []
        self.has_fractional_power = False
        for item in recording.tape.circuit:
            self._add_item(item)

    def _add_item(self, item: Operator | Measurement) -> None:
        item_type = type(item)
        if item_type in _CONTROLLED_GATES:  # Their `wires` are recomputed on each access.
            self.structure.append((item_type, item.control_wires.labels, item.base.wires.labels))
            self.parameters += item.data
        elif item_type in PLAIN_GATES:
            self.structure.append((item_type, item.wires.labels))
            self.parameters += item.data
        elif item_type in _MOMENT_TYPES and item.obs is not None:
            self.structure.append(item_type)
            self._add_observable(item.obs)
        else:
            self._add_pytree(item)

    def _add_observable(self, observable: Operator) -> None:
        """Describe sums and products of Pauli operators without the cost of flattening a pytree."""
        observable_type = type(observable)
        if observable_type in PLAIN_GATES:
            self._add_item(observable)
        elif observable_type is qp.ops.SProd:
            self.structure.append(observable_type)
            self.parameters.append(observable.scalar)
            self._add_observable(observable.base)
        elif observable_type in (qp.ops.Sum, qp.ops.Prod):
            self.structure.append((observable_type, len(observable.operands)))
            for operand in observable.operands:
                self._add_observable(operand)
        else:
            self._add_pytree(observable, is_observable=True)

    def _add_pytree(self, item: Operator | Measurement, *, is_observable: bool = False) -> None:
        leaves, tree = qp.pytrees.flatten(item)
        self.structure.append(compute_exact_key(tree))
        self.parameters += leaves
        if not self._contains_user_code(tree):
            return
        # User-defined methods run during lowering and may read any state, so their output is
        # described too.
        if is_observable or not isinstance(item, Operator):
            raise UntraceableError("its measurement or observable is of a user-defined class")
        decomposition = decompose_once(item)
        if decomposition is None:
            self.parameters.append(qp.matrix(item))
            return
        for operation in decomposition:
            self._add_item(operation)

    def _contains_user_code(self, node: Any) -> bool:
        """Search a pytree structure for user-defined code, and set `has_fractional_power`."""
        if isinstance(node, Operator):
            _, node = qp.pytrees.flatten(node)
        if isinstance(node, qp.pytrees.PyTreeStructure):
            if node.type_ is None:
                return False
            if issubclass(node.type_, qp.ops.Pow) and node.metadata[0] % 1:
                self.has_fractional_power = True
            node = (node.type_, node.metadata, node.children)
        if isinstance(node, tuple | list):
            # No short circuit: a later child may be a fractional power.
            child_results = [self._contains_user_code(child) for child in node]
            return any(child_results)
        if not callable(node) or node in (tuple, list, dict):
            return False
        module_name = str(getattr(node, "__module__", ""))
        return not module_name.startswith(_TRUSTED_MODULE_PREFIXES)

    def compute_key(self, graph: Graph) -> object:
        """Return a key that is equal for equal symbolic recordings on `graph`."""
        parameter_keys: list[Hashable] = []
        for parameter in self.parameters:
            if type(parameter) is TracedArray and parameter.graph is graph:
                parameter_keys.append((parameter.slots.shape, parameter.slots.tobytes()))
            elif is_symbolic(parameter):
                parameter_keys.append(compute_exact_key(lift_value(parameter, graph).slots))
            elif is_traced(parameter):
                graph.refuse("it reads a trained value that is not one of its arguments")
            else:
                parameter_keys.append(compute_exact_key(parameter))
        return self.structure, parameter_keys


def is_symbolic(value: object) -> bool:
    """Return whether `value` is a traced array, or an object array of traced numbers."""
    return isinstance(value, TracedArray) or getattr(value, "dtype", None) == np.dtype(object)
