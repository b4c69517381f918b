"""The interface through which the tracer runs a user's circuit."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.types import Tape, WireOrder


class Recording(NamedTuple):
    """The operators and measurements that a circuit queued in one call.

    Attributes:
        tape: The operators and measurements.
        wires: The wire order of the simulation.
        structure: How the circuit nests the results that it returns.
        may_prepare: Whether the first operator may set the initial state.
        rounds_moments: Whether the device returns `expval` and `var` in the inputs' precision.
        is_marked: Whether the tape has a mark, an idle gate or a measurement that a cut must see.
    """

    tape: Tape
    wires: WireOrder = ()
    structure: Any = None
    may_prepare: bool = True
    rounds_moments: bool = True
    is_marked: bool = False


class TapeSource(NamedTuple):
    """A user's circuit, in stages. Validation usually repeats only `record`.

    Attributes:
        record: Runs the user's function on the arguments.
        prepare: Rewrites a recording for the simulator.
        check: Takes a recording on plain numbers, and raises `UntraceableError` if the simulator
            must not run it.
    """

    record: Callable[..., Recording]
    prepare: Callable[[Recording], Recording]
    check: Callable[[Recording], None] | None = None
