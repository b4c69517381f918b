"""Measure how far a group displaces the encoded samples, and report the expected gain."""

from contextlib import suppress

import numpy as np

from ..errors import CutError, TooLargeError
from .action import GroupAction
from .discovery.asymmetry import compute_orbit_kernel
from .discovery.groups import compute_state_variance, estimate_group_asymmetry
from .representations import EncodableSamples

_MIN_USEFUL_MOVEMENT = 0.25  # No gain has been observed from a group with a lower movement.
_N_MOVEMENT_SAMPLES = 48
_MAX_CHECKED_FLIPS = 32
_N_FLIP_SAMPLES = 8


def compute_movement(group: GroupAction, samples: EncodableSamples) -> float | None:
    """Return the mean squared distance of the states of `samples` from their average over `group`.

    The unit is the mean squared distance of a state from rho_in. The result is None if the states
    cannot be computed, because the circuit has no cut or is too wide.
    """
    samples = samples.draw_subset(_N_MOVEMENT_SAMPLES)
    try:
        asymmetry = estimate_group_asymmetry(group, samples, np.random.default_rng(0))
        return asymmetry.sample_change / compute_state_variance(samples)
    except CutError, TooLargeError:
        return None


def check_flips_change_states(group: GroupAction, samples: EncodableSamples) -> None:
    """Raise if an element of `group` flips the label without changing the states of `samples`."""
    flipping_elements = np.flatnonzero(group.characters < 0)[:_MAX_CHECKED_FLIPS]
    samples = samples.draw_subset(_N_FLIP_SAMPLES)
    with suppress(CutError, TooLargeError):
        for element in flipping_elements:
            element_pairs = np.tile([0, element], (len(samples.X), 1))  # 0 is the identity.
            states = samples.encode_orbits(group, element_pairs)
            squared_changes = compute_orbit_kernel(states, np.array([1.0, -1.0])).diagonal()
            if squared_changes.max() < 1e-12:
                raise ValueError(
                    f"An element of {group.name!r} flips the label, but the encoding gives the "
                    "same state before and after it, so every decision would be 0. A global sign "
                    "of the amplitudes is not observable: use `encoding='angle'`, or add a "
                    "constant feature."
                )


def describe_group(group: GroupAction, enforce: str, movement: float | None) -> str:
    """Return the report on a group: its size, its enforcement, its movement and the expected gain.

    Args:
        group: The group in use.
        enforce: The method that enforces it.
        movement: The result of `compute_movement`.
    """
    lines = [f"group: {group.name} ({_describe_elements(group)})", f"enforced by: {enforce}"]
    if movement is None:
        lines.append("movement: not known, since the circuit has no separate encoding")
        return "\n".join(lines)
    lines.append(f"movement: {movement:.2f} of the spread of the encoded samples")
    if movement < _MIN_USEFUL_MOVEMENT:
        lines.append("expect: no gain, since the group hardly moves the samples")
    elif enforce == "unitary":
        lines.append("expect: little gain from Eq. 13; try `enforce='twirl'`")
    else:
        lines.append("expect: a gain if labels are few and the group really keeps them")
    return "\n".join(lines)


def _describe_elements(group: GroupAction) -> str:
    if group.order is None:
        description = "too many elements to list"
    else:
        description = f"{len(group):,} elements"
    if any(group.flips_label):
        description += f", of which {np.mean(group.characters < 0):.0%} flip the label"
    return description
