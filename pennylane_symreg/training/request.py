"""The parameters that an estimator passes to `prepare_training`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._core.storage.migrations import Conventions
from .._core.storage.store import StoredRun
from ..hardware import Execution
from ..symmetry.fitting import FittedSymmetry
from ..symmetry.spec import SymmetrySpec
from .circuits import Trainable
from .config import TrainingConfig
from .fitted_config import CircuitDescription, FittedConfig
from .preprocessing.targets import ClassWeight, TargetEncoder


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """An estimator's parameters and three factory functions, for one call of `fit`.

    Attributes:
        describe_circuit: Maps raw samples, the target encoder and whether the samples are quantum
            states to the circuit.
        create_training_config: Maps the target encoder, the circuit and `enforce` to the training
            settings.
        create_trainable: Maps the circuit, its preprocessed samples and `enforce` to the object
            that `fit` trains.
        preset: The estimator's `preset`.
        preprocess: The estimator's `preprocess`.
        encoding: The estimator's `encoding`.
        multi_class: The estimator's `multi_class`.
        class_weight: The estimator's `class_weight`.
        symmetry: The estimator's `symmetry`, parsed.
        enforce: The method that enforces the symmetry.
        strength: The `strength` that the user passed, or None for the default.
        execution: The device and the shots.
        seed: The seed of the fit.
        stored_run: The run in the checkpoint.
        conventions: The defaults of the format version in which the fit was started.
        has_user_circuit: Whether the circuit is the user's QNode or quantum function.
        has_single_output: Whether the parameters allow only one output per circuit.
        track_penalty: Whether to record the penalty even at strength 0.
        is_partial_fit: Whether the samples are one batch of `partial_fit`.
        previous: The configuration of the fit that this one continues, if any.
        previous_symmetry: The symmetry of the fit or search that this one continues, which
            discovery must find again.
    """

    describe_circuit: Callable[[np.ndarray, TargetEncoder, bool], CircuitDescription]
    create_training_config: Callable[[TargetEncoder, CircuitDescription, str], TrainingConfig]
    create_trainable: Callable[[CircuitDescription, np.ndarray, str], Trainable]

    preset: str
    preprocess: str | None
    encoding: str | None
    multi_class: str
    class_weight: ClassWeight
    symmetry: SymmetrySpec
    enforce: str
    strength: float | None
    execution: Execution
    seed: int
    stored_run: StoredRun
    conventions: Conventions
    has_user_circuit: bool = False
    has_single_output: bool = False
    track_penalty: bool = False
    is_partial_fit: bool = False
    previous: FittedConfig | None = None
    previous_symmetry: FittedSymmetry | None = None
