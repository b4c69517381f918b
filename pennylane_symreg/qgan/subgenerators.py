"""The sub-generators' post-selected probabilities: simulated together, or as QNodes on a device.

`weights` have shape `(n_patches, depth, n_wires)`, `noise` has `(n_images, n_wires)`, and
probabilities have `(n_patches, n_outcomes, n_images)`. They are not renormalised, so those of a
patch sum to the probability that post-selection succeeds.

The simulator's methods are a hot path. They call the compiled kernels by position, which is faster
than by keyword.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.arrays import split_range
from .._core.types import ArrayPair, Linearization, Measurement, Tensor
from .._core.validation import check_memory_limit
from ..hardware import Execution, Route
from ..hardware.execution import STATE_VECTOR_ENGINE, BackendIdentity
from . import kernels
from .generator import Generator

_MAX_AMPLITUDES_PER_CALL = 2**17
_BYTES_PER_AMPLITUDE = 64  # An allowance that covers cotangents and temporary arrays too.


class SimulatorSubgenerators:
    """Exact probabilities from compiled kernels, with no QNode and no autograd."""

    shots = None

    def __init__(self, generator: Generator) -> None:
        self._n_patches, _, n_wires = generator.weight_shape
        self._dimension = 2**n_wires
        self._n_outcomes = generator.n_outcomes

    def __call__(self, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the probabilities for `weights` and `noise`."""
        probs, _ = self.linearize(weights, noise)
        return probs

    @property
    def max_images_per_call(self) -> int:
        """The number of images whose states fit in the CPU cache together."""
        return max(1, _MAX_AMPLITUDES_PER_CALL // (self._n_patches * self._dimension))

    def describe_backend(self) -> None:
        """Return None, as the results are exact."""

    def linearize(self, weights: np.ndarray, noise: np.ndarray) -> Linearization:
        """Return the probabilities for `noise`, and their pullback to the gradient of `weights`."""
        if len(noise) > 2 * self._dimension:  # Computing the unitaries is then cheaper.
            probs, pullback, _ = self.linearize_on_basis(weights, noise, np.eye(self._dimension))
            return probs, pullback
        input_states = kernels.encode_noise(noise)
        outputs, cos_sin, probs = kernels.forward(weights, input_states, self._n_outcomes)
        is_probs_cotangent = True
        return probs, lambda cotangent: kernels.vjp(outputs, cos_sin, cotangent, is_probs_cotangent)

    def linearize_on_basis(
        self, weights: np.ndarray, noise: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, Callable[..., np.ndarray], np.ndarray]:
        """Compute `linearize` by applying the circuits to `basis` instead of the noise states.

        A penalty on W can thus share the one forward pass and the one backward pass.

        Args:
            weights: Shape `(n_patches, depth, n_wires)`.
            noise: Shape `(n_images, n_wires)`.
            basis: An orthogonal matrix of shape `(2**n_wires, 2**n_wires)`.

        Returns:
            The probabilities, their pullback, and the outputs `W @ basis` of each sub-generator.
            The pullback's optional second argument is a cotangent of those outputs, which it
            overwrites.
        """
        outputs, cos_sin, _ = kernels.forward(weights, basis, 0)
        coordinates = basis.T.dot(kernels.encode_noise(noise))
        amplitudes = outputs[:, : self._n_outcomes] @ coordinates

        def pullback(
            probs_cotangent: np.ndarray, output_cotangent: np.ndarray | None = None
        ) -> np.ndarray:
            weighted_amplitudes = (amplitudes * probs_cotangent).reshape(-1, len(noise))
            flat_cotangent = weighted_amplitudes.dot(2 * coordinates.T)
            cotangent = flat_cotangent.reshape(self._n_patches, self._n_outcomes, -1)
            if output_cotangent is not None:
                output_cotangent[:, : self._n_outcomes] += cotangent
                cotangent = output_cotangent
            is_probs_cotangent = False
            return kernels.vjp(outputs, cos_sin, cotangent, is_probs_cotangent)

        return amplitudes * amplitudes, pullback, outputs


class DeviceSubgenerators:
    """Probabilities from QNodes on any device.

    The circuits of all sub-generators are submitted in one batch, and so are their gradients.
    """

    max_images_per_call = 1024

    def __init__(self, generator: Generator, execution: Execution) -> None:
        self._generator = generator
        self._circuit = generator.circuit
        self._n_wires = generator.n_wires
        self._n_patches = generator.weight_shape[0]
        self._n_outcomes = generator.n_outcomes
        if execution.diff_method == "adjoint" and execution.name.startswith("lightning."):
            # PennyLane would reject even the forward pass. The route's default is this method too.
            execution = replace(execution, diff_method=None)
        self._route = Route(self._queue_circuit, execution, wires=range(self._n_wires))
        self.shots = self._route.shots

    def __call__(self, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the probabilities for `weights` and `noise`."""
        inputs = self._build_inputs(noise)
        flat_weights = weights.reshape(len(weights), -1)
        return self._postselect_outcomes(self._route(inputs, flat_weights))

    def describe_backend(self) -> BackendIdentity:
        """Describe the device for a checkpoint, or return None if its results are exact."""
        placeholder_inputs = self._build_inputs(np.ones((1, self._n_wires)))
        placeholder_weights = np.full((self._n_patches, self._circuit.ansatz.n_weights), 0.5)
        return self._route.describe_backend(placeholder_inputs, placeholder_weights)

    def linearize(self, weights: np.ndarray, noise: np.ndarray) -> Linearization:
        """Return the probabilities for `noise`, and their pullback to the gradient of `weights`."""
        inputs = self._build_inputs(noise)
        flat_weights = weights.reshape(len(weights), -1)
        all_probs, route_pullback = self._route.linearize(inputs, flat_weights)

        def pullback(probs_cotangent: np.ndarray) -> np.ndarray:
            circuit_cotangents = probs_cotangent.swapaxes(1, 2).reshape(-1, self._n_outcomes)
            padded_cotangents = np.zeros(all_probs.shape)
            padded_cotangents[:, : self._n_outcomes] = circuit_cotangents
            return route_pullback(padded_cotangents).reshape(weights.shape)

        return self._postselect_outcomes(all_probs), pullback

    def _queue_circuit(self, circuit_input: np.ndarray, weights: Tensor) -> Measurement:
        patch_index = int(circuit_input[0])
        noise = circuit_input[1:]
        return self._generator.queue_subgenerator(noise, weights[patch_index])

    def _build_inputs(self, noise: np.ndarray) -> np.ndarray:
        """Return one row for each circuit: the index of its patch, followed by its noise."""
        patch_indices = np.arange(self._n_patches).repeat(len(noise))
        return np.column_stack([patch_indices, np.tile(noise, (self._n_patches, 1))])

    def _postselect_outcomes(self, all_probs: Tensor) -> np.ndarray:
        """Convert the probabilities of all outcomes, one row per circuit, to the module's shape."""
        probs = np.asarray(all_probs, float)[:, : self._n_outcomes]
        probs = probs.reshape(self._n_patches, -1, self._n_outcomes)
        return np.ascontiguousarray(probs.swapaxes(1, 2))


Subgenerators = SimulatorSubgenerators | DeviceSubgenerators


def create_subgenerators(generator: Generator, execution: Execution) -> Subgenerators:
    """Return the backend that evaluates the circuits of `generator` under `execution`."""
    if execution.select_engine() == STATE_VECTOR_ENGINE:
        return SimulatorSubgenerators(generator)
    return DeviceSubgenerators(generator, execution)


def generate_images(
    generator: Generator, subgenerators: Subgenerators, params: np.ndarray, noise: np.ndarray
) -> ArrayPair:
    """Generate one flat image for each noise vector.

    Args:
        generator: The generator's architecture.
        subgenerators: The backend that evaluates its circuits.
        params: The generator's flat parameters.
        noise: Shape `(n_images, n_wires)`.

    Returns:
        The images and their standard errors from shot noise, both of shape `(n_images, n_pixels)`.
    """
    shape = (len(noise), generator.patches.size)
    images = np.empty(shape)
    standard_errors = np.zeros(shape)
    shots = subgenerators.shots
    for chunk in split_range(len(noise), subgenerators.max_images_per_call):
        probs = subgenerators(generator.get_weights(params), noise[chunk])
        images[chunk], _ = generator.convert_to_images(params, probs)
        if shots:
            standard_errors[chunk] = generator.estimate_shot_error(params, probs, shots)
    return images, standard_errors


def check_generator_memory(
    generator: Generator, n_states: int, operation: str, remedy: str
) -> None:
    """Raise `TooLargeError` if simulating `n_states` states would exceed the memory limit.

    Args:
        generator: The generator's architecture.
        n_states: The number of states that each sub-generator simulates at once.
        operation: What needs the states, as the subject of the error message.
        remedy: The last sentence of the error message.
    """
    n_patches, _, n_wires = generator.weight_shape
    n_amplitudes = n_patches * n_states * 2**n_wires
    description = f"{operation} on {n_patches} sub-generators of {n_wires} wires"
    check_memory_limit(_BYTES_PER_AMPLITUDE * n_amplitudes, description, remedy)
