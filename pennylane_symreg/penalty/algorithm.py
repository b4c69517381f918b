"""The options, the scaling and the interface that the three algorithms for Eq. 13 share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._core.types import DeviceLike, Operator, Tensor, WireOrder
from .._core.validation import validate_choice, validate_integer
from ..symmetry import Symmetry

type Blocks = Sequence[Sequence[Operator]]
"""The gates of W: one block, or with `per_block` one for each upload of the data."""

MIN_SQUARE = 1e-26
"""A normalised square below this is rounding error, so its gradient has an arbitrary direction."""

SATURATION_MESSAGE = (
    "The penalty has saturated: W is as far from commuting with S as a random unitary is, so the "
    "gradient vanishes. Use `symmetry='local'`, or start from small weights for which W is near "
    "the identity."
)

SATURATION_WIRES = 10
"""The smallest number of wires on which saturation is reported."""

_SATURATION_MARGIN = 0.03


@dataclass(frozen=True, kw_only=True)
class UnitaryPenaltyOptions:
    """How a penalty is scaled and evaluated. `symmetry_penalty` describes the fields."""

    squared: bool = False
    normalize: bool = False
    method: str = "exact"
    n_states: int | None = None
    device: DeviceLike = None
    shots: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        validate_choice(self.method, "method", ("exact", "sampled", "measured"))
        validate_integer(self.seed, "seed", minimum=0)
        if self.method != "measured" and (self.device is not None or self.shots is not None):
            raise ValueError(
                f"`method={self.method!r}` is computed classically, with no `device` or `shots`. "
                "Omit them, or pass `method='measured'`."
            )
        if self.method == "exact" and self.n_states is not None:
            raise ValueError(
                f"`n_states` is {self.n_states}, but `method='exact'` draws no states. Omit "
                "`n_states`, or pass `method='sampled'`."
            )


class Algorithm(ABC):
    """An algorithm that computes Eq. 13 from the gates of W, averaged over blocks and generators.

    A subclass computes the normalised squares `||S W - W S||_F^2 / 2^n`, and `scale_squares`
    converts them to Eq. 13.

    Attributes:
        generators: The symmetries S.
        wires: The wire order of S and W.
        options: The scaling and the method.
        normalize: As in `options`, but always true if a generator is local.
        power: The exponent of each normalised square: 1 if `options.squared`, and otherwise 0.5.
        scale: The multiplier of each such power, which undoes the normalisation if that is off.
    """

    def __init__(
        self, generators: Sequence[Symmetry], wires: WireOrder, options: UnitaryPenaltyOptions
    ) -> None:
        for generator in generators:
            if generator.n_wires != len(wires):
                raise ValueError(
                    f"The symmetry acts on {generator.n_wires} wires, but W on {len(wires)}. "
                    "Pass a symmetry of the same width."
                )
        self.generators = generators
        self.wires = wires
        self.options = options
        has_local_generator = any(generator.kind == "local" for generator in generators)
        self.normalize = options.normalize or has_local_generator
        self.power = 0.5
        if options.squared:
            self.power = 1.0
        self.scale = 1.0
        if not self.normalize:
            self.scale = 2.0 ** (len(wires) * self.power)
        # Each returns the standard error of one term. Under `jax.jit`, the errors are computed
        # only after the call has returned.
        self._error_getters: list[Callable[[], float]] = []

    @abstractmethod
    def __call__(self, blocks: Blocks, step: int | None) -> Tensor:
        """Return the penalty in the framework of the gates' parameters.

        Args:
            blocks: The gates of W.
            step: The seed of any random draw. If it is None, the angles seed the draw.
        """

    @property
    def standard_error(self) -> float:
        """The standard error of the last value, or NaN if there is none."""
        errors = [get_error() for get_error in self._error_getters]
        if not errors:
            return np.nan
        return float(np.linalg.norm(errors)) / len(errors)

    def scale_squares(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalty, and its derivative with respect to each normalised square.

        `squares` has shape `(..., n_generators)`, and the penalty has shape `(...)`.
        """
        weights = self.scale / max(1, squares.shape[-1]) * (squares >= MIN_SQUARE)
        clipped_squares = np.maximum(squares, MIN_SQUARE)
        terms = weights * clipped_squares**self.power
        return terms.sum(axis=-1), self.power * terms / clipped_squares


def get_zero_error() -> float:
    """Return the standard error of an exact value."""
    return 0.0


def is_saturated(square: float, n_wires: int, standard_error: float = 0.0) -> bool:
    """Return whether a normalised square is near 2, its value for a random unitary.

    Args:
        square: The normalised square.
        n_wires: The number of wires. Below `SATURATION_WIRES`, the result is false.
        standard_error: The standard error of `square`, which widens the margin.
    """
    margin = _SATURATION_MARGIN + min(2 * standard_error, 3 * _SATURATION_MARGIN)
    return n_wires >= SATURATION_WIRES and abs(square - 2) < margin
