"""One iteration of adversarial training, as a step for the training loop.

The step is a hot path. It passes arguments by position, since keywords slow down the calls of
compiled kernels and of named tuples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.stats import uniform

from .._core.samples import FloatView
from .._core.storage import storable
from .._core.types import ArrayPair, Pullback
from ..circuits import Encoding
from ..density import Density, input_density
from ..penalty.algorithm import UnitaryPenaltyOptions
from ..penalty.matrix import MatrixPenalty
from ..symmetry import Symmetry
from ..training.loop import BatchSampler, StepRecord, TrainingRun
from ..training.optimizers import Optimizer, OptimizerState, linearize_by_spsa
from . import kernels
from .discriminator import (
    compute_discriminator_loss,
    compute_generator_loss,
    draw_discriminator_params,
)
from .frechet import frechet_distance
from .generator import Generator
from .subgenerators import SimulatorSubgenerators, Subgenerators, generate_images

NOISE_RANGE = np.pi / 2
"""Noise is uniform from 0 to this angle, on each wire."""

# Each use of a seed has a separate stream, so that changing one setting changes no other draw.
_GENERATOR_STREAM = 3
_DISCRIMINATOR_STREAM = 4
_BATCH_STREAM = 5
# Batches of up to this many pixels are converted to floating point for many steps at once.
_MAX_PREFETCHED_BATCH_PIXELS = 2**14
_N_SCORING_IMAGES = 500


@cache
def compute_noise_density(n_wires: int) -> Density:
    """Return rho_in of the encoded noise, which is Eq. 16."""
    return input_density(Encoding("angle", n_wires), uniform(0, NOISE_RANGE))


@storable("GanRecipe")
@dataclass(frozen=True, kw_only=True)
class GanConfig:
    """The training settings of the generator and the discriminator.

    Attributes:
        optimizer: The generator's optimiser.
        discriminator_optimizer: The discriminator's optimiser.
        batch_size: The number of real images, and of generated ones, in each step.
        strength: The factor on the mean of the sub-generators' penalties.
        normalize: Whether each penalty is divided by `sqrt(2**n_wires)`.
        averaging: The decay of the running mean of the generator's parameters. With 0, the mean is
            the last step's parameters.
        snapshot_every: The number of steps between snapshots of that mean.
    """

    optimizer: Optimizer
    discriminator_optimizer: Optimizer
    batch_size: int
    strength: float
    normalize: bool
    averaging: float
    snapshot_every: int


@storable(
    "GanState",
    {
        "optimizer_state": "memory",
        "discriminator_optimizer_state": "discriminator_memory",
        "averaged_params": "average",
        "optimizer_start_step": "origin",
    },
)
class GanState(NamedTuple):
    """The state that determines the next step, and the snapshots so far.

    Attributes:
        params: The generator's flat parameters.
        optimizer_state: The state of the generator's optimiser.
        discriminator: The discriminator's flat parameters.
        discriminator_optimizer_state: The state of the discriminator's optimiser.
        averaged_params: The running mean of `params`, from which the fitted model draws images.
        snapshots: Pairs of a previous step and `averaged_params` at that step.
        step: The number of completed steps.
        seed: The seed of the batch and the noise at every step.
        optimizer_start_step: The step at which the optimisers were initialised.
    """

    params: np.ndarray
    optimizer_state: OptimizerState
    discriminator: np.ndarray
    discriminator_optimizer_state: OptimizerState
    averaged_params: np.ndarray
    snapshots: tuple[tuple[int, np.ndarray], ...]
    step: int
    seed: int
    optimizer_start_step: int = 0


class GanTask:
    """The adversarial training of a generator. All progress is in the `GanState` that it is passed.

    Args:
        generator: The generator's architecture.
        subgenerators: The backend that evaluates its circuits.
        images: The training images, flat, with pixels from 0 to 1.
        config: The training settings.
        symmetries: The S of the penalty, or an empty sequence for no penalty. The penalty is always
            computed classically, and at strength 0 it is only recorded.
    """

    def __init__(
        self,
        generator: Generator,
        subgenerators: Subgenerators,
        images: FloatView,
        config: GanConfig,
        symmetries: Sequence[Symmetry],
    ) -> None:
        self.generator = generator
        self.subgenerators = subgenerators
        self.images = images
        self.config = config
        self._penalty = None
        if symmetries:
            options = UnitaryPenaltyOptions(normalize=config.normalize)
            self._penalty = MatrixPenalty(symmetries, range(generator.n_wires), options)
        n_batch_pixels = config.batch_size * images.shape[1]
        self._prefetches_images = n_batch_pixels <= _MAX_PREFETCHED_BATCH_PIXELS
        self._batch_sampler = BatchSampler(_BATCH_STREAM, self._draw_batches)

    def create_initial_state(self, seed: int) -> GanState:
        """Return the state at step 0."""
        generator_rng = np.random.default_rng([seed, _GENERATOR_STREAM])
        params = self.generator.draw_params(generator_rng, self.images.mean())
        discriminator_rng = np.random.default_rng([seed, _DISCRIMINATOR_STREAM])
        discriminator = draw_discriminator_params(discriminator_rng, self.images.shape[1])
        state = GanState(
            params=params,
            optimizer_state=(),
            discriminator=discriminator,
            discriminator_optimizer_state=(),
            averaged_params=params,
            snapshots=(),
            step=0,
            seed=seed,
        )
        return self.reset_optimizers(state, params)

    def reset_optimizers(self, state: GanState, params: np.ndarray) -> GanState:
        """Return `state` with the generator at `params`, and both optimisers reinitialised."""
        discriminator_optimizer = self.config.discriminator_optimizer
        return state._replace(
            params=params,
            averaged_params=params,
            optimizer_state=self.config.optimizer.create_state(params),
            discriminator_optimizer_state=discriminator_optimizer.create_state(state.discriminator),
            optimizer_start_step=state.step,
        )

    def get_batch(self, seed: int, step: int) -> ArrayPair:
        """Return the real images, drawn with replacement, and the noise for `seed` and `step`."""
        images_or_indices, noise = self._batch_sampler(seed, step)
        if self._prefetches_images:
            return images_or_indices, noise
        return self.images[images_or_indices], noise

    def run_step(self, state: GanState) -> tuple[GanState, StepRecord]:
        """Update the discriminator, and then the generator against the updated discriminator.

        Both updates use the same generated images.

        Returns:
            The next state, and a record of the generator's loss, the discriminator's loss and the
            penalty without its strength. If the generator's gradient is not finite, the state is
            unchanged and the generator's loss is NaN.
        """
        config = self.config
        optimizer_step = state.step - state.optimizer_start_step
        real_images, noise = self.get_batch(state.seed, state.step)

        # The generator's forward pass.
        lookahead_params = config.optimizer.compute_lookahead(state.params, state.optimizer_state)
        weights = self.generator.get_weights(lookahead_params)
        probs, circuit_pullback, penalty = self._linearize_with_penalty(weights, noise, state)
        fake_images, image_pullback = self.generator.convert_to_images(lookahead_params, probs)

        # The discriminator's update.
        discriminator_loss, discriminator_gradient = compute_discriminator_loss(
            state.discriminator, real_images, fake_images
        )
        discriminator, discriminator_optimizer_state = config.discriminator_optimizer.update(
            state.discriminator,
            discriminator_gradient,
            state.discriminator_optimizer_state,
            optimizer_step,
        )

        # The generator's backward pass and update.
        loss, image_cotangent = compute_generator_loss(discriminator, fake_images)
        probs_cotangent, log_scale_gradient = image_pullback(image_cotangent)
        gradient = circuit_pullback(probs_cotangent).ravel()
        if len(log_scale_gradient):
            gradient = np.concatenate([gradient, log_scale_gradient])
        if not math.isfinite(gradient.dot(gradient)):
            return state, (math.nan, discriminator_loss, penalty)
        params, optimizer_state = config.optimizer.update(
            state.params, gradient, state.optimizer_state, optimizer_step
        )

        averaged_params = params
        if config.averaging:
            # The decay ramps up from 0, so that the initial parameters do not dominate the mean.
            decay = min(config.averaging, state.step / (state.step + 9))
            averaged_params = params + decay * (state.averaged_params - params)
        snapshots = state.snapshots
        if state.step % config.snapshot_every == 0:
            snapshots += ((state.step, state.averaged_params),)
        next_state = GanState(
            params,
            optimizer_state,
            discriminator,
            discriminator_optimizer_state,
            averaged_params,
            snapshots,
            state.step + 1,
            state.seed,
            state.optimizer_start_step,
        )
        return next_state, (loss, discriminator_loss, penalty)

    def score_run(self, run: TrainingRun) -> float:
        """Return the Fréchet distance from the simulated images of `run` to the training images."""
        noise_shape = (_N_SCORING_IMAGES, self.generator.n_wires)
        noise = np.random.default_rng(0).uniform(0, NOISE_RANGE, noise_shape)
        simulator = SimulatorSubgenerators(self.generator)
        images, _ = generate_images(self.generator, simulator, run.state.averaged_params, noise)
        return frechet_distance(images, self.images[:])

    def _draw_batches(self, rng: np.random.Generator, n_steps: int) -> ArrayPair:
        """Draw the real images and the noise of `n_steps` steps.

        Batches that are too large to prefetch are returned as indices into `images`.
        """
        shape = (n_steps, self.config.batch_size)
        indices = rng.integers(len(self.images), size=shape)
        noise = rng.uniform(0, NOISE_RANGE, (*shape, self.generator.n_wires))
        if self._prefetches_images:
            return self.images[indices.ravel()].reshape(*shape, -1), noise
        return indices, noise

    def _linearize_with_penalty(
        self, weights: np.ndarray, noise: np.ndarray, state: GanState
    ) -> tuple[np.ndarray, Pullback, float | None]:
        """Evaluate the sub-generators and the penalty.

        Args:
            weights: Shape `(n_patches, depth, n_wires)`.
            noise: Shape `(batch_size, n_wires)`.
            state: The current state, whose seed and step determine the perturbation of SPSA.

        Returns:
            The probabilities; their pullback, which also adds the gradient of the penalty times its
            strength; and the penalty without its strength, or None if there is no penalty.
        """
        subgenerators = self.subgenerators
        penalty = self._penalty
        strength = self.config.strength
        if self.config.optimizer.name == "spsa":
            compute_probs = partial(subgenerators, noise=noise)
            probs, pullback = linearize_by_spsa(compute_probs, weights, state.seed, state.step)
        elif penalty is not None and isinstance(subgenerators, SimulatorSubgenerators):
            # The images and the penalty share one forward pass and one backward pass.
            probs, joint_pullback, outputs = subgenerators.linearize_on_basis(
                weights, noise, penalty.real_basis
            )
            penalty_value, penalty_cotangent = penalty.evaluate_on_real_basis(outputs, strength)
            return (
                probs,
                lambda cotangent: joint_pullback(cotangent, penalty_cotangent),
                penalty_value,
            )
        else:
            probs, pullback = subgenerators.linearize(weights, noise)
        if penalty is None:
            return probs, pullback, None

        outputs, cos_sin, _ = kernels.forward(weights, penalty.real_basis, 0)
        penalty_value, penalty_cotangent = penalty.evaluate_on_real_basis(outputs, strength)
        is_probs_cotangent = False
        penalty_gradient = kernels.vjp(outputs, cos_sin, penalty_cotangent, is_probs_cotangent)
        return probs, lambda cotangent: pullback(cotangent) + penalty_gradient, penalty_value
