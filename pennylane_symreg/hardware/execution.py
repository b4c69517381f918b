"""The device, the shots and the differentiation method with which circuits run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pennylane as qp

from .._core.tensors import detach_to_numpy
from .._core.types import Device, DeviceLike, Operator, QuantumFunction, Tape
from .._core.validation import validate_integer
from ..circuits.capture.record import get_device_transforms, get_parameters
from .dispatch import fidelity_limit
from .providers import (
    NATIVE_DEVICE_NAME,
    check_device,
    check_shots,
    get_backend_settings,
    get_device_name,
)

# The simulators whose constructor takes `seed`. Providers' devices reject it, or pass it on.
_SEEDABLE_DEVICES = (NATIVE_DEVICE_NAME, "default.qubit", "default.mixed", "lightning.qubit")
_EXACT_DEVICE_PREFIXES = ("symreg.", "default.", "lightning.", "reference.")

BackendIdentity = dict[str, object] | None
"""The settings that determine a device's results besides the circuit, or None if they are exact."""


class Engine(NamedTuple):
    """A simulator of this package that runs compiled programs directly, without a QNode.

    Attributes:
        name: The name of its device.
        is_unitary: Whether each program is one unitary W, with no noise channel.
    """

    name: str
    is_unitary: bool


STATE_VECTOR_ENGINE = Engine(NATIVE_DEVICE_NAME, is_unitary=True)
_ENGINES = {engine.name: engine for engine in [STATE_VECTOR_ENGINE]}


@dataclass(frozen=True)
class Execution:
    """A device, a number of shots and a differentiation method.

    Attributes:
        device: A name or an instance. None selects the circuit's device, or else `symreg.qubit`.
        shots: Shots per circuit. None selects those of the QNode or the device, if it has any.
        diff_method: As for a QNode. None selects the device's best method.
        seed: Seeds the shot noise of a simulator that is given by name.
        min_fidelity: A circuit with a lower estimated fidelity is refused. None keeps the limit of
            the enclosing call, as for the measured penalty of a fit.

    Examples:
        >>> Execution().select_engine().name
        'symreg.qubit'
        >>> Execution("symreg.qubit", shots=100).select_engine() is None
        True
    """

    device: DeviceLike = None
    shots: int | None = None
    diff_method: str | None = None
    seed: int | None = field(default=None, compare=False)
    min_fidelity: float | None = None
    _devices_by_width: dict[int, Device] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        if self.shots is not None:
            object.__setattr__(self, "shots", validate_integer(self.shots, "shots"))

    @property
    def name(self) -> str:
        """The name under which `qp.device` creates the device."""
        name = get_device_name(self.device)
        if not name:
            return NATIVE_DEVICE_NAME
        return name

    @property
    def is_exact(self) -> bool:
        """Whether the device is a simulator without shots, noise or approximation."""
        if self.shots or not self.name.startswith(_EXACT_DEVICE_PREFIXES):
            return False
        return not get_device_transforms(self.device) and not get_backend_settings(self.device)

    def apply_fidelity_limit(self) -> AbstractContextManager[object]:
        """Return a context in which `min_fidelity` applies to every submission."""
        if self.min_fidelity is None:
            return nullcontext()
        return fidelity_limit.set(self.min_fidelity)

    def select_engine(self) -> Engine | None:
        """Return the engine that runs circuits without a QNode, or None if a device must run them.

        A device instance always runs them itself, since a `qp.Tracker` may be attached to it.
        """
        if not isinstance(self.device, str | None) or self.shots is not None:
            return None
        if self.diff_method not in (None, "best", "adjoint"):
            return None
        return _ENGINES.get(self.name)

    def resolve_for_circuit(self, circuit: QuantumFunction | None) -> Execution:
        """Return a validated execution whose unset fields come from `circuit` and the device."""
        device = self.device
        shots = self.shots
        diff_method = self.diff_method
        inherited_shots = None
        if isinstance(circuit, qp.QNode):
            inherited_shots = circuit.shots
            if device is None:
                device = circuit.device
                if not diff_method:
                    diff_method = circuit.diff_method
        check_device(device)
        if not inherited_shots:
            inherited_shots = getattr(device, "shots", None)
        if shots is None and inherited_shots:
            shots = inherited_shots.total_shots
        if device is self.device and shots is self.shots and diff_method is self.diff_method:
            return self  # A copy would create new devices, and restart their shot noise.
        return replace(self, device=device, shots=shots, diff_method=diff_method)

    def open_device(self, n_wires: int) -> Device:
        """Return the device. One that is given by name is created once for each `n_wires`."""
        if isinstance(self.device, str | None) and n_wires not in self._devices_by_width:
            self._devices_by_width[n_wires] = self._create_device(n_wires)
        device = self._devices_by_width.get(n_wires, self.device)
        check_shots(device, self.shots)
        return device

    def describe_backend(self, build_probe_tapes: Callable[[], Sequence[Tape]]) -> BackendIdentity:
        """Describe the backend for a checkpoint.

        A device's transforms are code, so they are described by their output: `build_probe_tapes`
        returns some tapes to which they are applied.
        """
        if self.is_exact:
            return None
        transforms = get_device_transforms(self.device)
        settings = get_backend_settings(self.device)
        identity: dict[str, object] = {"name": self.name, "shots": self.shots, "settings": settings}
        if transforms:
            identity["transforms"] = [transform.tape_transform.__name__ for transform in transforms]
            gates = _describe_gates(build_probe_tapes())
            repeated_gates = _describe_gates(build_probe_tapes())
            if gates == repeated_gates:
                identity["gates"] = gates
            else:
                identity["gates"] = None  # A transform is random.
        return identity

    def _create_device(self, n_wires: int) -> Device:
        options = {}
        if self.name in _SEEDABLE_DEVICES:
            options["seed"] = int(self._rng.integers(2**32))
        try:
            return qp.device(self.name, wires=n_wires, **options)
        except TypeError as error:
            raise ValueError(
                f"The device {self.name!r} needs more than a name ({error}). Create it with "
                "`qp.device`, and pass the instance."
            ) from error

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def _describe_gates(tapes: Sequence[Tape]) -> list[object]:
    """Return the name, wires and parameters of each gate, identically on every processor."""
    return [_describe_gate(op) for tape in tapes for op in tape.operations]


def _describe_gate(op: Operator) -> tuple[str, str, list[object]]:
    parameters = []
    for value in get_parameters(op):
        rounded_value = detach_to_numpy(value).round(8) + 0.0  # The sum converts -0.0 to 0.0.
        parameters.append(rounded_value.tolist())
    return op.name, str(op.wires), parameters
