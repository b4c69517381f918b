"""The errors and warnings that a caller may want to catch by type.

Any other bad input raises `ValueError` or `TypeError`.
"""


class CutError(ValueError):
    """A circuit does not split into an encoding and one unitary W."""


class UnsupportedGateError(ValueError):
    """The simulator can neither run nor decompose an operator."""


class TooLargeError(ValueError):
    """A job exceeds a documented limit, and was rejected before it started."""


class LowFidelityError(ValueError):
    """A circuit's estimated fidelity on its device is below `min_fidelity`, so it was not sent."""


class StorageError(ValueError):
    """A file is corrupt, holds another kind of object, or comes from a newer release."""


class CheckpointError(StorageError):
    """A checkpoint belongs to other data or settings, or another run holds its lock."""


class BudgetExceededError(RuntimeError):
    """The next submission would exceed a limit on circuits, shots or jobs."""


class SymmetryWarning(UserWarning):
    """A symmetry is ineffective: its penalty is always zero, or has no useful gradient."""
