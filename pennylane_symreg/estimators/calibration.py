"""Correct a model's decisions for the bias of a noisy device, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._core.types import ArrayPair, DeviceLike
from ..hardware import Estimate, Execution

# Below this fraction of a decision's simulated spread, its spread on a device is rounding error.
_MIN_RELATIVE_STD = 1e-12
_MAX_SHOT_NOISE_FRACTION = 0.9  # Its estimate from few samples can exceed 1.


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadCalibration:
    """The map `gain * decisions + shift`, for one model on one device.

    Attributes:
        gain: The factor on each decision.
        shift: What is added to each scaled decision.
        measured_mean: The mean of each uncalibrated decision on the device.
        shot_noise_fraction: The part of each decision's variance there that is due to `shots`.
        device: The device on which it was measured.
        shots: The shots for which `gain` and `shift` hold.
    """

    gain: np.ndarray
    shift: np.ndarray
    measured_mean: np.ndarray = field(repr=False)
    shot_noise_fraction: np.ndarray = field(repr=False)
    device: DeviceLike = field(repr=False)
    shots: int | None

    def convert_to_shots(self, shots: int | None) -> HeadCalibration:
        """Return the calibration for the variance that decisions have with other `shots`."""
        if shots == self.shots or self.shots is None:
            return self
        shot_noise = np.zeros_like(self.gain)
        if shots is not None:
            shot_noise = self.shot_noise_fraction * self.shots / shots
        relative_variance = 1 - self.shot_noise_fraction + shot_noise
        gain = self.gain / np.sqrt(relative_variance)
        return replace(
            self,
            gain=gain,
            shift=self.shift + (self.gain - gain) * self.measured_mean,
            shot_noise_fraction=shot_noise / relative_variance,
            shots=shots,
        )

    def applies_to(self, execution: Execution) -> bool:
        """Return whether `execution` runs on the calibrated device, with any number of shots."""
        if execution.device != self.device:
            return False
        # On an exact simulator, the calibration has measured nothing but the noise of its shots.
        return execution.shots == self.shots or not execution.is_exact

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return this object, since a copy of a model shares the device of the original."""
        return self


def check_samples_vary(X: np.ndarray) -> None:
    """Raise unless the raw samples `X` can give a variance."""
    if (X[:1] == X).all():
        raise ValueError(
            f"`X` holds {len(X)} sample(s) without any variation, so nothing was sent. Pass about "
            "100 different samples, like those to be predicted."
        )


def fit_head_calibrations(
    simulated: np.ndarray,
    measured: Estimate,
    execution: Execution,
    *,
    n_models: int,
    has_offset: bool,
) -> list[HeadCalibration]:
    """Return each model's map that gives its measured decisions their simulated mean and variance.

    Args:
        simulated: The exact decisions, with one row for each sample.
        measured: The decisions on the device for the same samples, and their standard errors.
        execution: The device and the shots of `measured`.
        n_models: The number of models, which have equal shares of the columns.
        has_offset: If false, as under a symmetry that flips the label, the decisions have mean 0
            over each orbit. The shift then stays 0, which preserves the symmetry.
    """
    shape = (len(simulated), n_models, -1)
    simulated = simulated.reshape(shape)
    values, standard_errors = (array.reshape(shape) for array in measured)
    return [
        _fit_calibration(
            simulated[:, index],
            values[:, index],
            standard_errors[:, index],
            execution,
            has_offset=has_offset,
        )
        for index in range(n_models)
    ]


def _fit_calibration(
    simulated: np.ndarray,
    measured: np.ndarray,
    standard_errors: np.ndarray,
    execution: Execution,
    *,
    has_offset: bool,
) -> HeadCalibration:
    simulated_mean = np.zeros(simulated.shape[1])
    measured_mean = np.zeros(measured.shape[1])
    if has_offset:
        simulated_mean = simulated.mean(axis=0)
        measured_mean = measured.mean(axis=0)
    simulated_std = np.sqrt(np.mean((simulated - simulated_mean) ** 2, axis=0))
    measured_std = np.sqrt(np.mean((measured - measured_mean) ** 2, axis=0))

    is_constant = simulated_std <= _MIN_RELATIVE_STD * np.abs(simulated).max(axis=0)
    if (~is_constant & (measured_std <= _MIN_RELATIVE_STD * simulated_std)).any():
        raise ValueError(
            f"On {execution.name}, a decision has the same value for all {len(measured)} samples "
            "of `X`, so it cannot be calibrated. Use more samples, more shots or a better device."
        )
    gain = np.divide(
        simulated_std, measured_std, out=np.ones_like(measured_std), where=~is_constant
    )
    shift = simulated_mean - gain * measured_mean
    shot_variance = np.mean(standard_errors**2, axis=0)
    shot_noise_fraction = np.divide(
        shot_variance, measured_std**2, out=np.zeros_like(gain), where=~is_constant
    )
    return HeadCalibration(
        gain=gain,
        shift=shift,
        measured_mean=measured_mean,
        shot_noise_fraction=np.minimum(shot_noise_fraction, _MAX_SHOT_NOISE_FRACTION),
        device=execution.device,
        shots=execution.shots,
    )


def stack_calibrations(
    calibrations: Sequence[HeadCalibration | None], n_decisions: int
) -> ArrayPair:
    """Return the gain and the shift of all decisions of an estimator.

    Args:
        calibrations: That of each of its models, or None for one that is uncalibrated.
        n_decisions: The number of decisions of each model.
    """
    gains = np.ones((len(calibrations), n_decisions))
    shifts = np.zeros_like(gains)
    for index, calibration in enumerate(calibrations):
        if calibration is not None:
            gains[index] = calibration.gain
            shifts[index] = calibration.shift
    return gains.ravel(), shifts.ravel()
