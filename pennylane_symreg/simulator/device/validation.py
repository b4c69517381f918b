"""Check the prepared states before the kernels read them."""

import numpy as np

from ..kernels.readout import find_invalid_state


def validate_states(states: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Return `states`, after checking that every row has a finite, non-zero norm.

    Args:
        states: Real or complex amplitudes, shape `(n_rows, 2**n_wires)`.
        first_row: The index of `states[0]` in the whole batch, for the error message.
    """
    dtype: type = float
    if states.dtype.kind == "c":
        dtype = complex
    invalid_row = find_invalid_state(np.ascontiguousarray(states, dtype).view(float))
    if invalid_row >= 0:
        raise ValueError(
            f"The state in row {first_row + invalid_row} is all zeros, or contains NaN or "
            "infinity, so it cannot be normalised. Drop the sample, or add a constant feature."
        )
    return states
