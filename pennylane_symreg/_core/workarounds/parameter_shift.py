"""PennyLane's parameter-shift transform, corrected for exponentials."""

from typing import Any

import pennylane as qp

from ..types import Tape, TransformResult
from .devices import avoid_known_bugs
from .exponentials import contains_exponential


def expand_for_shifts(tape: Tape, *args: Any, **kwargs: Any) -> TransformResult:
    """Decompose `tape` for the parameter-shift rule, starting with its exponentials.

    `args` and `kwargs` are those of `qp.gradients.param_shift`.
    """
    if any(map(contains_exponential, tape.operations)):
        with qp.QueuingManager.stop_recording():
            (tape,), _ = avoid_known_bugs(tape, device_name="", diff_method="parameter-shift")
    return qp.gradients.param_shift.expand_transform(tape, *args, **kwargs)


param_shift = qp.transform(
    qp.gradients.param_shift.tape_transform,
    expand_transform=expand_for_shifts,
    final_transform=True,
)
"""Replaces PennyLane's transform, which is wrong for `qp.exp` and raises for an evolved sum."""
