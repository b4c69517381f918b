"""Train with a feature group: average over it (a twirl), augment by it, or penalise the outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce

import numpy as np

from .._core.types import Linearization
from ..circuits import Circuit
from ..hardware import Estimate, Execution
from ..hardware.execution import BackendIdentity, Engine
from ..simulator import compile_ansatz
from ..symmetry.action import GroupAction
from ..symmetry.orbits import (
    DEFAULT_PAIR_COUNT,
    Orbits,
    compute_pair_residuals,
    count_element_shots,
    draw_pairs,
    split_elements,
)
from ..symmetry.resizing import find_feature_permutations
from ..symmetry.signed_map import OrbitMean
from .circuits import BuiltinTrainable, Trainable
from .models import Inputs, Model
from .objective import MAX_ELEMENTS_PER_STEP, Accumulator, LossTerm, TrainState

# The widest circuits that `ObservableModel` runs. A group is small if a step uses all its elements.
_MAX_OBSERVABLE_WIRES = 8
_MAX_OBSERVABLE_WIRES_FOR_SMALL_GROUP = 6

_MAX_PAIR_MEAN_SAMPLES = 256  # For more, computing `PairMeans` takes longer than they save.
_PAIRS_STREAM = 7
_SEED_STREAM_BITS = 48


@dataclass(frozen=True)
class Invariance:
    """A group that acts on raw samples, and the method by which a model enforces it.

    Attributes:
        group: The group.
        enforce: `"twirl"`, `"augment"` or `"outputs"`.
        preprocess: Maps raw samples to features, after the group has acted on them.
        sample_shape: The shape of one raw sample.
        may_average_observable: Whether `ObservableModel` is allowed. False if the samples may be
            complex, or if circuits with one output and with several share the encoded samples.
    """

    group: GroupAction
    enforce: str
    preprocess: Callable[[np.ndarray], np.ndarray]
    sample_shape: tuple[int, ...]
    may_average_observable: bool

    def encode_inputs(
        self, circuit: Trainable, X: np.ndarray, execution: Execution, *, for_training: bool = False
    ) -> Inputs:
        """Return raw samples as inputs of the model from `create_model`.

        Args:
            circuit: The circuit.
            X: The raw samples.
            execution: The device and the shots.
            for_training: Whether the inputs are for training steps, which reuse and may augment
                them.
        """
        orbit_mean = self._find_observable_mean(circuit, execution)
        if orbit_mean is not None:
            states = circuit.encode_inputs(self.preprocess(X), execution)
            if for_training and len(X) <= _MAX_PAIR_MEAN_SAMPLES:
                return _compute_pair_means(states[:], orbit_mean)
            return states
        if self.enforce == "outputs" or (self.enforce == "augment" and not for_training):
            return circuit.encode_inputs(self.preprocess(X), execution)
        if self.enforce == "twirl":
            self.group.check_is_complete()
        return self.create_orbits(circuit, X, execution, cache=for_training)

    def create_orbits(
        self, circuit: Trainable, X: np.ndarray, execution: Execution, *, cache: bool
    ) -> Orbits:
        """Return the orbits of raw samples, whose members are encoded on demand.

        Args:
            circuit: The circuit.
            X: The raw samples.
            execution: The device and the shots.
            cache: Whether the encoded members may be cached.
        """
        element_count = 1
        if self.enforce == "twirl":
            element_count = len(self.group)
        encode = partial(circuit.encode_inputs, execution=execution)
        return Orbits(
            self.group, self.preprocess, X, encode, element_count=element_count, cache=cache
        )

    def is_supported(self, circuit: Trainable, execution: Execution) -> bool:
        """Return whether the group can be enforced on `circuit` under `execution`.

        A twirl needs either a list of all elements or `ObservableModel`.
        """
        if self.enforce != "twirl" or self.group.is_complete:
            return True
        return self._find_observable_mean(circuit, execution) is not None

    def create_model(self, circuit: Trainable, execution: Execution) -> Model:
        """Return the model of `circuit` under `execution`, for the inputs from `encode_inputs`."""
        orbit_mean = self._find_observable_mean(circuit, execution)
        if orbit_mean is None:
            return OrbitModel(circuit, execution)
        assert isinstance(circuit, BuiltinTrainable)
        return ObservableModel(circuit.description, orbit_mean)

    def _find_observable_mean(self, circuit: Trainable, execution: Execution) -> OrbitMean | None:
        """Return the group average for an `ObservableModel` of `circuit`, if that model applies."""
        if self.enforce != "twirl" or not self.may_average_observable:
            return None
        if not isinstance(circuit, BuiltinTrainable):
            return None
        if not ObservableModel.is_supported(circuit.description, execution.select_engine()):
            return None
        max_wires = _MAX_OBSERVABLE_WIRES
        if len(self.group) <= MAX_ELEMENTS_PER_STEP:
            max_wires = _MAX_OBSERVABLE_WIRES_FOR_SMALL_GROUP
        if len(circuit.wires) > max_wires:
            return None
        return self._matrix_mean

    @cached_property
    def _matrix_mean(self) -> OrbitMean | None:
        """The group average of a flattened matrix, if the group permutes the amplitudes."""
        permutations = find_feature_permutations(self.group, self.preprocess, self.sample_shape)
        if permutations is None:
            return None
        indices, signs = permutations
        return _build_matrix_mean(
            tuple(map(tuple, indices.tolist())),
            tuple(map(tuple, signs.tolist())),
            tuple(self.group.flips_label),
        )


@lru_cache(maxsize=8)
def _build_matrix_mean(
    generator_indices: tuple[tuple[int, ...], ...],
    generator_signs: tuple[tuple[float, ...], ...],
    flips_label: tuple[bool, ...],
) -> OrbitMean:
    """Return the group average of a flattened matrix. The arguments are tuples, to be hashable.

    Args:
        generator_indices: Each generator's permutation of the amplitudes.
        generator_signs: Each generator's sign on every amplitude.
        flips_label: Whether each generator flips the label.
    """
    indices = np.array(generator_indices)
    signs = np.array(generator_signs)
    generator_count, dimension = indices.shape
    characters = np.where(flips_label, -1, 1)
    pair_indices = indices[:, :, None] * dimension + indices[:, None]
    pair_signs = characters[:, None, None] * signs[:, :, None] * signs[:, None]
    return OrbitMean(
        pair_indices.reshape(generator_count, -1), pair_signs.reshape(generator_count, -1)
    )


class OrbitModel(Model):
    """A circuit on any device, averaged over `Orbits`. Their elements share a sample's shots."""

    def __init__(self, circuit: Trainable, execution: Execution) -> None:
        self._circuit = circuit
        self._execution = execution
        self._base_model = circuit.create_model(execution)
        self._element_models: dict[tuple[int, int], Model] = {}
        self.shots = self._base_model.shots

    def __call__(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        if not isinstance(inputs, Orbits):
            return self._base_model(weights, inputs)
        partial_sums = (
            chunk.reduce_outputs(model(weights, chunk.inputs), len(inputs))
            for model, columns in self._split_shots(inputs)
            for chunk in inputs.iterate_chunks(columns)
        )
        return reduce(np.add, partial_sums)

    def linearize(self, weights: np.ndarray, inputs: Inputs) -> Linearization:
        if not isinstance(inputs, Orbits):
            return self._base_model.linearize(weights, inputs)
        partial_sums = []
        chunk_pullbacks = []
        for model, columns in self._split_shots(inputs):
            chunk = inputs.encode_columns(columns)
            outputs, pullback = model.linearize(weights, chunk.inputs)
            partial_sums.append(chunk.reduce_outputs(outputs, len(inputs)))
            chunk_pullbacks.append((chunk, pullback))

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            gradients = (
                pullback(cotangent[chunk.sample_indices] * chunk.coefficients[:, None])
                for chunk, pullback in chunk_pullbacks
            )
            return reduce(np.add, gradients)

        return reduce(np.add, partial_sums), pull_back

    def estimate(self, weights: np.ndarray, inputs: Inputs, matrix: np.ndarray) -> Estimate:
        if not isinstance(inputs, Orbits):
            return self._base_model.estimate(weights, inputs, matrix)
        values = []
        variances = []
        for model, columns in self._split_shots(inputs, min_shots=2):  # A variance needs two shots.
            for chunk in inputs.iterate_chunks(columns):
                outputs, standard_errors = model.estimate(weights, chunk.inputs, matrix)
                values.append(chunk.reduce_outputs(outputs, len(inputs)))
                variances.append(chunk.reduce_outputs(standard_errors**2, len(inputs), power=2))
        return Estimate(np.sum(values, axis=0), np.sqrt(np.sum(variances, axis=0)))

    def describe_backend(self, weights: np.ndarray, inputs: Inputs) -> BackendIdentity:
        if isinstance(inputs, Orbits):
            inputs = inputs.encode_first_sample()
        return self._base_model.describe_backend(weights, inputs)

    def _split_shots(self, orbits: Orbits, min_shots: int = 1) -> list[tuple[Model, slice]]:
        """Divide `shots` among the elements, and return a model for each range of their columns.

        Args:
            orbits: The samples with their elements.
            min_shots: The minimum number of shots for one element.
        """
        element_count = orbits.elements.shape[1]
        if self.shots is None or element_count == 1:
            return [(self._base_model, slice(0, element_count))]
        column_ranges = split_elements(element_count, element_count, [self.shots])
        models = []
        for stream, columns in enumerate(column_ranges):
            shots = count_element_shots(self.shots, element_count, columns, min_shots)
            models.append((self._get_element_model(shots, stream), columns))
        return models

    def _get_element_model(self, shots: int, stream: int) -> Model:
        if (shots, stream) not in self._element_models:
            seed = self._execution.seed
            if seed is not None:  # Models with one seed would have correlated shot noise.
                seed += stream << _SEED_STREAM_BITS
            execution = replace(self._execution, shots=shots, seed=seed)
            self._element_models[shots, stream] = self._circuit.create_model(execution)
        return self._element_models[shots, stream]


@dataclass(frozen=True)
class PairMeans:
    """For each state x, the mean of x_i x_j over each orbit of index pairs (i, j)."""

    values: np.ndarray  # Shape `(n_samples, n_orbits)`.

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: slice | np.ndarray) -> PairMeans:
        return PairMeans(self.values[index])


def _compute_pair_means(states: np.ndarray, orbit_mean: OrbitMean) -> PairMeans:
    orbit_sums = [orbit_mean.sum_orbits(np.outer(state, state).ravel()) for state in states]
    return PairMeans(np.array(orbit_sums) / orbit_mean.sizes)


class ObservableModel(Model):
    """The twirl of a circuit whose real amplitudes the group permutes, at any order of the group.

    The output is `x^T M x`, where M is the average of W† O W over the orbits of index pairs. With
    O = c + sum_k l_k |k><k|, that needs only W† |k> for the entries of O that differ from c. The
    inputs are states, or their `PairMeans`, in which the output is linear.

    Args:
        circuit: The circuit, with the trainable unitary W and the diagonal observable O.
        orbit_mean: The group average of a flattened matrix.
    """

    @staticmethod
    def is_supported(circuit: Circuit, engine: Engine | None) -> bool:
        """Return whether `circuit` takes amplitudes, has one output, and is unitary on `engine`."""
        if engine is None or not engine.is_unitary:
            return False
        return circuit.encoding.takes_amplitudes and circuit.outputs.size == 1

    def __init__(self, circuit: Circuit, orbit_mean: OrbitMean) -> None:
        self._adjoint_program = compile_ansatz(circuit.ansatz).adjoint
        self._orbit_mean = orbit_mean

        diagonal = circuit.compute_diagonal()
        dimension = len(diagonal)
        eigenvalues, multiplicities = np.unique(diagonal, return_counts=True)
        constant = eigenvalues[multiplicities.argmax()]  # This c leaves the fewest terms l_k.
        differs_from_constant = diagonal != constant
        identity = np.eye(dimension)
        self._matrix_shape = identity.shape
        self._basis_states = identity[differs_from_constant]
        self._constant_orbit_sums = constant * orbit_mean.sum_orbits(identity.ravel())
        # l_k has one row for the real part of W† |k>, and one for its imaginary part.
        coefficients = (diagonal - constant)[differs_from_constant, None]
        self._coefficients = np.tile(coefficients, (2, dimension))

    def __call__(self, weights: np.ndarray, inputs: Inputs) -> np.ndarray:
        outputs, _ = self.linearize(weights, inputs)
        return outputs

    def linearize(self, weights: np.ndarray, inputs: Inputs) -> Linearization:
        orbit_mean = self._orbit_mean
        matrix_shape = self._matrix_shape
        eigenvectors = self._adjoint_program.forward(weights, self._basis_states)  # Of W† O W.
        components = np.concatenate([eigenvectors.real, eigenvectors.imag])
        weighted_components = components * self._coefficients
        observable = components.T.dot(weighted_components)  # The real part of W† (O - c) W.
        orbit_sums = orbit_mean.sum_orbits(observable.ravel()) + self._constant_orbit_sums
        if isinstance(inputs, PairMeans):
            outputs = inputs.values.dot(orbit_sums)
        else:
            states = inputs[:]
            mean_observable = orbit_mean.broadcast_orbit_values(orbit_sums / orbit_mean.sizes)
            outputs = np.vecdot(states.dot(mean_observable.reshape(matrix_shape)), states)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            # This is the group average of the samples' density matrices, weighted by `cotangent`.
            if isinstance(inputs, PairMeans):
                density = orbit_mean.broadcast_orbit_values(cotangent[:, 0].dot(inputs.values))
            else:
                density = orbit_mean(states.T.dot(states * cotangent).ravel())
            component_cotangent = weighted_components.dot(density.reshape(matrix_shape))
            real_part, imaginary_part = component_cotangent.reshape(2, *eigenvectors.shape)
            eigenvector_cotangent = np.empty_like(eigenvectors)
            eigenvector_cotangent.real = real_part
            eigenvector_cotangent.imag = imaginary_part
            return 2 * self._adjoint_program.vjp(weights, eigenvectors, eigenvector_cotangent)

        return outputs[:, None], pull_back


@dataclass(frozen=True)
class OutputPenaltyTerm:
    """The term `strength * mean (d(g x) - chi(g) d(x))**2`, on new random pairs at each step.

    Here d is the decision, x a sample and g a group element. chi(g) is -1 if g flips the label, and
    1 otherwise.

    Attributes:
        loss_term: Supplies the model and the head.
        orbits: The samples x, with their group.
        strength: The factor on the penalty. At 0 the penalty is only recorded.
    """

    loss_term: LossTerm
    orbits: Orbits
    strength: float

    def __call__(self, state: TrainState, accumulator: Accumulator) -> None:
        """Add the penalty and its gradient at `state` to `accumulator`."""
        head = self.loss_term.head
        rng = np.random.default_rng([state.seed, _PAIRS_STREAM, state.step])
        pairs = draw_pairs(len(self.orbits), self.orbits.group, DEFAULT_PAIR_COUNT, rng)
        # Element 0 is the identity, so the inputs are all x, followed by all g x.
        elements = np.concatenate([np.zeros_like(pairs.elements), pairs.elements])
        inputs = self.orbits.encode_members(np.tile(pairs.sample_indices, 2), elements)
        if self.strength:
            outputs, pullback = self.loss_term.linearize_model(state, inputs)
        else:
            outputs = self.loss_term.model(state.weights, inputs)

        decisions = head.compute_decisions(state.head_params, outputs)
        residuals = compute_pair_residuals(decisions, pairs.characters)
        normalization = pairs.weight / residuals.shape[1]
        accumulator.values["penalty"] = normalization * float(np.vdot(residuals, residuals))
        if not self.strength:
            return

        signed_residuals = np.concatenate([-pairs.characters[:, None] * residuals, residuals])
        decision_cotangent = 2 * normalization * self.strength * signed_residuals
        output_cotangent = head.pull_back(
            state.head_params,
            outputs,
            decision_cotangent.reshape(decisions.shape),
            accumulator.head_gradient,
        )
        accumulator.weights_gradient += pullback(output_cotangent)
