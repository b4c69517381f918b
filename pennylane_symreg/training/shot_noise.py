"""Shot noise in the normal approximation, to train for few shots as fast as on exact values."""

from dataclasses import dataclass

import numpy as np

from .._core.types import ArrayPair, Linearization, ShotStatistics

_MIN_VARIANCE = 1e-4  # The derivative of sqrt(variance) is undefined at 0.


@dataclass(frozen=True)
class ShotNoise:
    """The noise of a circuit's outputs at a finite number of shots.

    Attributes:
        shot_statistics: The statistics of each output, or None if the outputs are probabilities.
        shots: The number of shots, which may be fractional.
    """

    shot_statistics: tuple[ShotStatistics, ...] | None
    shots: float

    @property
    def is_exact(self) -> bool:
        """Whether the covariance is exact, as it is for probabilities or for one Pauli word."""
        if self.shot_statistics is None:
            return True
        max_variance, _, radius = self.shot_statistics[0]
        return len(self.shot_statistics) == 1 and max_variance == radius**2

    def perturb(
        self, outputs: np.ndarray, rng: np.random.Generator, n_pairs: int = 1
    ) -> Linearization:
        """Return noisy copies of `outputs`, and the pullback from them to `outputs`.

        Args:
            outputs: Shape `(n_samples, n_outputs)`.
            rng: The source of the noise.
            n_pairs: The number of antithetic pairs. The two copies of a pair have opposite noise,
                which cancels most of its effect on a mean.

        Returns:
            The stacked copies, shape `(2 * n_pairs * n_samples, n_outputs)`, and their pullback.
        """
        draws = rng.normal(size=(n_pairs, *outputs.shape)) / np.sqrt(self.shots)
        stds, std_derivatives = self._compute_single_shot_stds(outputs)
        noise = stds * draws
        are_probabilities = self.shot_statistics is None
        if are_probabilities:  # The counts of all outcomes have a fixed sum.
            probabilities = stds**2
            noise_sums = noise.sum(axis=2, keepdims=True)
            noise -= probabilities * noise_sums

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            plus_cotangent, minus_cotangent = cotangent.reshape(2, *draws.shape)
            gradient = plus_cotangent + minus_cotangent
            noise_cotangent = plus_cotangent - minus_cotangent
            if are_probabilities:
                gradient -= noise_cotangent * noise_sums
                noise_cotangent -= np.vecdot(noise_cotangent, probabilities)[..., None]
            noise_cotangent *= draws
            noise_cotangent *= std_derivatives
            gradient += noise_cotangent
            return gradient.sum(axis=0)

        noisy_outputs = np.empty((2, *draws.shape))
        np.add(outputs, noise, out=noisy_outputs[0])
        np.subtract(outputs, noise, out=noisy_outputs[1])
        return noisy_outputs.reshape(-1, outputs.shape[1]), pull_back

    def add_fixed_noise(self, outputs: np.ndarray) -> np.ndarray:
        """Return `outputs` plus noise from a fixed seed, so that scores are comparable."""
        noisy_copies, _ = self.perturb(outputs, np.random.default_rng(0))
        return noisy_copies[: len(outputs)]

    def compute_variance(self, outputs: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return the variance of `outputs @ matrix`."""
        stds, _ = self._compute_single_shot_stds(outputs)
        if self.shot_statistics is not None:
            return stds**2 @ matrix**2 / self.shots
        probabilities = stds**2
        centered_matrix = matrix - matrix.mean(axis=0)
        means = probabilities @ centered_matrix
        second_moments = probabilities @ centered_matrix**2
        return (second_moments - means**2).clip(0) / self.shots

    def _compute_single_shot_stds(self, outputs: np.ndarray) -> ArrayPair:
        """Return the standard deviation of each output's independent noise, and its derivative."""
        if self.shot_statistics is None:
            # A twirl that flips labels gives differences of probabilities, which sum to 0.
            missing_probability = 1 - outputs.sum(axis=1, keepdims=True)
            variances = outputs + missing_probability / outputs.shape[1]
            variance_derivatives = np.array(1.0)
            min_variances = np.array(_MIN_VARIANCE)
        else:
            max_variances, centers, radii = np.transpose(self.shot_statistics)
            normalized_outputs = (outputs - centers) / radii
            variances = max_variances * (1 - normalized_outputs**2)
            variance_derivatives = -2 * max_variances * normalized_outputs / radii
            min_variances = _MIN_VARIANCE * max_variances + np.finfo(float).tiny
        stds = np.sqrt(np.maximum(variances, min_variances))
        std_derivatives = variance_derivatives / 2 / stds
        std_derivatives *= variances > min_variances
        return stds, std_derivatives
