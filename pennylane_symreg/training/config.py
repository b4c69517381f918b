"""The hyperparameters of one training."""

from dataclasses import dataclass, field

import numpy as np

from .._core.storage import storable
from .._core.validation import validate_choice, validate_float, validate_integer
from ..circuits import Outputs
from .heads import Head, LinearHead, ScalarHead
from .losses import LOSS_NAMES
from .optimizers import Optimizer

_INITIALIZERS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.uniform(0, 2 * np.pi, size),
    "small": lambda rng, size: rng.normal(0, 0.1, size),
}


_DEFAULT_NOISE_PAIR_COUNT = 8


@storable(
    "Recipe",
    optional={"n_noise_pairs": _DEFAULT_NOISE_PAIR_COUNT, "max_head_gain": None, "head_ridge": 0.0},
)
@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The objective of a training, and the settings of its minimisation.

    The objective is `loss + strength * penalty + weight_decay * sum(w**2) / 2
    + identity_pull * ||W - I||_F / sqrt(2**n)`.

    Attributes:
        optimizer: The update rule.
        loss: `"cross_entropy"`, `"squared_error"` or `"linear"` (Eq. 15 of the symmetry paper).
        batch_size: The samples per step, drawn with replacement. With None, or with no more
            samples than this, every step uses each sample once.
        train_readout: Whether to train a scale and an offset on the circuit's output.
        init: The distribution of the initial weights: `"normal"`, `"uniform"` on [0, 2 pi), or
            `"small"`, which is normal with standard deviation 0.1.
        strength: The factor on the symmetry penalty.
        normalize: Whether the symmetry penalty is divided by `sqrt(2**n)`.
        penalty_method: `"exact"` or `"sampled"`.
        weight_decay: The factor on half the squared norm of the weights.
        identity_pull: The factor on the distance from W to the identity.
        target_shots: If not None, the loss is averaged over the noise of this many shots.
        n_noise_pairs: The number of antithetic draws of that noise, for each sample of a step.
        max_head_gain: The `max_gain` of a `LinearHead`.
        head_ridge: The strength of a `HeadRidge`, times the number of training samples.
    """

    optimizer: Optimizer = field(default_factory=Optimizer)
    loss: str = "cross_entropy"
    batch_size: int | None = 25
    train_readout: bool = True
    init: str = "normal"
    strength: float = 0.0
    normalize: bool = True
    penalty_method: str = "exact"
    weight_decay: float = 0.0
    identity_pull: float = 0.0
    target_shots: int | None = None
    n_noise_pairs: int = _DEFAULT_NOISE_PAIR_COUNT
    max_head_gain: float | None = None
    head_ridge: float = 0.0

    def __post_init__(self) -> None:
        validate_choice(self.loss, "loss", LOSS_NAMES)
        validate_choice(self.init, "init", _INITIALIZERS)
        validate_choice(self.penalty_method, "penalty_method", ("exact", "sampled"))
        if self.batch_size is not None:
            validate_integer(self.batch_size, "batch_size")
        for name in ("strength", "weight_decay", "identity_pull"):
            factor = validate_float(getattr(self, name), name)
            object.__setattr__(self, name, factor)
        for name in ("train_readout", "normalize"):
            validate_choice(getattr(self, name), name, (True, False))
        if self.target_shots is not None:
            target_shots = validate_integer(self.target_shots, "target_shots")
            object.__setattr__(self, "target_shots", target_shots)
            if self.loss == "linear":
                raise ValueError(
                    "`target_shots` has no effect on `loss='linear'`. Use another loss."
                )
        if self.loss == "linear" and self.train_readout:
            raise ValueError(
                "`loss='linear'` has no minimum once the read-out's scale is trained. "
                "Pass `train_readout=False`, or another loss."
            )

    def create_head(
        self, outputs: Outputs, n_decisions: int = 1, *, has_offset: bool = True
    ) -> Head:
        """Return the head for `loss` and `train_readout`.

        Args:
            outputs: The number and kind of the circuit's outputs.
            n_decisions: The number of decisions for each sample, if there are several outputs.
            has_offset: Whether the head trains an offset.
        """
        if outputs.size == 1:
            return ScalarHead(self.loss, is_trained=self.train_readout, has_offset=has_offset)
        if not self.train_readout:
            raise ValueError(
                f"The circuit has {outputs.size} outputs, which need a trained read-out. Pass "
                "`train_readout=True` and a `loss` other than 'linear', or measure one output."
            )
        return LinearHead(
            self.loss,
            has_offset=has_offset,
            n_decisions=n_decisions,
            outputs=outputs,
            max_gain=self.max_head_gain,
        )

    def draw_weights(self, rng: np.random.Generator, n_weights: int) -> np.ndarray:
        """Draw `n_weights` initial weights from `rng`, with the distribution that `init` names."""
        return _INITIALIZERS[self.init](rng, n_weights)
