"""Estimation of values and their shot-noise standard errors from the same shots."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, product
from typing import Any, Literal, NamedTuple

import numpy as np
import pennylane as qp
from pennylane.pauli import PauliSentence, PauliWord
from scipy.linalg import hadamard

from .._core.types import ArrayPair, Device, Measurement, Tape, WireOrder
from .._core.workarounds import convert_to_pauli_sentence, split_batch
from .providers import (
    IBM_DEVICE_NAME,
    get_device_name,
    has_variable_sample_count,
    is_mitigation_enabled,
)

type ErrorSource = Literal["samples", "ragged_samples", "estimator", "mitigated_estimator"]
"""The data from which standard errors are computed.

- `"samples"`: raw samples.
- `"ragged_samples"`: raw samples whose count can differ between circuits.
- `"estimator"`: IBM's Estimator for expectation values, and the Sampler for probabilities.
- `"mitigated_estimator"`: IBM's Estimator for both, since only it applies mitigation.
"""

type _MomentFunction = Callable[[Any, np.ndarray], ArrayPair]
"""Computes the means and covariances of linear combinations of commuting Pauli words.

It takes a tape's result and coefficients of shape `(n_words, n_outputs)`, and returns arrays of
shapes `(batch_size, n_outputs)` and `(batch_size, n_outputs, n_outputs)`.
"""


class Estimate(NamedTuple):
    """Sampled values, and the standard error of each. It covers shot noise, not a device's bias."""

    value: np.ndarray
    standard_error: np.ndarray


class SampledResult(NamedTuple):
    """A tape's result with its shot noise, which is correlated since its outputs share shots.

    Attributes:
        result: The result, in PennyLane's layout.
        perturbed_results: `result` shifted by one standard error along each independent direction.
    """

    result: Any
    perturbed_results: Iterator[Any]


def get_error_source(device: Device) -> ErrorSource:
    """Return the source of standard errors that leaves the values of `device` unchanged."""
    if has_variable_sample_count(device):
        return "ragged_samples"
    if get_device_name(device) != IBM_DEVICE_NAME:
        return "samples"
    if is_mitigation_enabled(device):
        return "mitigated_estimator"
    return "estimator"


def build_estimation_tapes(
    tape: Tape, source: ErrorSource
) -> tuple[list[Tape], Callable[[Sequence[Any]], SampledResult]]:
    """Return the tapes that estimate `tape` with its errors, and their post-processing function.

    There is one circuit for each group of qubit-wise commuting terms. A second measurement such as
    `qp.var` would cost more circuits on some devices, so raw samples are used where possible.

    Args:
        tape: A tape with shots that measures `qp.expval` or `qp.probs`.
        source: The result of `get_error_source` for the device.
    """
    measurement_types = [type(measurement) for measurement in tape.measurements]
    if measurement_types == [qp.measurements.ProbabilityMP] and source != "mitigated_estimator":
        return [tape], partial(_attach_multinomial_noise, tape.shots.total_shots)

    group_tapes = []
    moment_functions = []
    group_coefficients = []
    for words, coefficients in _group_pauli_words(tape):
        if source in ("samples", "ragged_samples"):
            group_tape, compute_moments = _build_sampling_tape(tape, words)
        else:
            group_tape, compute_moments = _build_estimator_tape(tape, words)
        group_tapes.append(group_tape)
        moment_functions.append(compute_moments)
        group_coefficients.append(coefficients)
    if source != "ragged_samples" or not tape.batch_size:
        return group_tapes, partial(_combine_groups, tape, moment_functions, group_coefficients)

    # PennyLane cannot stack the samples of a batch if their counts differ.
    unbatched_tapes: list[Tape] = []
    for group_tape in group_tapes:
        unbatched_tapes += split_batch(group_tape)[0]
    batch_functions = [partial(_concatenate_moments, function) for function in moment_functions]

    def combine_results(results: Sequence[Any]) -> SampledResult:
        group_results = list(batched(results, tape.batch_size, strict=True))
        return _combine_groups(tape, batch_functions, group_coefficients, group_results)

    return unbatched_tapes, combine_results


def build_parity_basis(wires: WireOrder) -> tuple[list[PauliWord], np.ndarray]:
    """Return all products of Z on `wires`, and the matrix that maps their means to `qp.probs`."""
    words = [
        PauliWord(dict(zip(wires, letters, strict=True)))
        for letters in product("IZ", repeat=len(wires))
    ]
    return words, hadamard(len(words)) / len(words)


def propagate_errors(
    combine: Callable[[Sequence[Any]], Any], sampled_results: Sequence[SampledResult]
) -> Estimate:
    """Apply `combine` to independent results, and propagate their errors to first order."""
    results = [sampled_result.result for sampled_result in sampled_results]
    value = np.asarray(combine(results))
    variance = np.zeros(value.shape)
    for index, sampled_result in enumerate(sampled_results):
        for perturbed_result in sampled_result.perturbed_results:
            perturbed_inputs = [*results[:index], perturbed_result, *results[index + 1 :]]
            deviation = np.asarray(combine(perturbed_inputs)) - value
            variance += deviation**2
    return Estimate(value, np.sqrt(variance))


def _group_pauli_words(tape: Tape) -> Iterator[tuple[list[PauliWord], np.ndarray]]:
    """Yield each group of qubit-wise commuting words, with coefficients `(n_words, n_outputs)`."""
    observables = []
    for measurement in tape.measurements:
        observables += _list_output_observables(measurement)
    words = list(dict.fromkeys(word for observable in observables for word in observable))
    operators = [word.operation() for word in words]
    for indices in qp.pauli.compute_partition_indices(operators, "qwc"):
        group_words = [words[index] for index in indices]
        coefficients = [[observable[word] for observable in observables] for word in group_words]
        yield group_words, np.real(coefficients)


def _list_output_observables(measurement: Measurement) -> list[PauliSentence]:
    """Return the observable of each scalar output of `measurement`."""
    if type(measurement) is qp.measurements.ExpectationMP:
        return [convert_to_pauli_sentence(measurement.obs)]
    if type(measurement) is not qp.measurements.ProbabilityMP:
        raise ValueError(
            "Standard errors are known for `qp.expval` or `qp.probs`, but the circuit returns "
            f"{measurement}. Return one of these measurements."
        )
    wires = measurement.wires
    diagonalizing_gates = measurement.diagonalizing_gates()
    if diagonalizing_gates:
        rotation = qp.matrix(Tape(diagonalizing_gates), wire_order=wires)
        projectors = (np.outer(row.conj(), row) for row in rotation)
        return [
            qp.pauli_decompose(projector, wire_order=wires, pauli=True) for projector in projectors
        ]
    words, transform = build_parity_basis(wires)
    return [PauliSentence(dict(zip(words, row, strict=True))) for row in transform.tolist()]


def _attach_multinomial_noise(shots: int, results: Sequence[Any]) -> SampledResult:
    """Return the probabilities `results[0]` with the noise of `shots` multinomial draws."""
    probabilities = np.asarray(results[0])
    outcomes = np.arange(probabilities.shape[-1])
    # The covariance is the sum over k of p[k] * outer(e_k - p, e_k - p) / (shots - 1).
    scales = np.sqrt(probabilities / (shots - 1))
    perturbed_results = (
        probabilities + scales[..., k, None] * ((outcomes == k) - probabilities) for k in outcomes
    )
    return SampledResult(probabilities, perturbed_results)


def _build_sampling_tape(tape: Tape, words: list[PauliWord]) -> tuple[Tape, _MomentFunction]:
    """Return a copy of `tape` that samples in the basis of `words`, and its moment function."""
    shots = tape.shots.total_shots
    bases = {wire: letter for word in words for wire, letter in word.items()}
    rotations = []
    for wire, letter in bases.items():
        pauli_operator = getattr(qp, letter)(wire)
        rotations += pauli_operator.diagonalizing_gates()
    wires = list(bases)
    if not wires:  # The only word is the identity, but a tape needs a measurement.
        wires = list(tape.wires[:1])
    measurements = [qp.sample(qp.Z(wire)) for wire in wires]  # Braket has no `sample(wires=)`.
    word_masks = np.array([[wire in word for word in words] for wire in wires], dtype=int)

    def compute_moments(result: Any, coefficients: np.ndarray) -> ArrayPair:
        signs = np.asarray(result)
        sample_count = signs.shape[-1]
        if sample_count <= 1:  # Some plugins append an axis of length 1.
            sample_count = shots
        is_negative = signs.reshape(len(wires), -1, sample_count) < 0
        bits = np.moveaxis(is_negative, 0, -1).astype(int)  # (batch_size, sample_count, n_wires)
        word_eigenvalues = 1 - 2 * (bits @ word_masks % 2)
        outcomes = word_eigenvalues @ coefficients  # (batch_size, sample_count, n_outputs)
        deviations = outcomes - outcomes.mean(axis=1, keepdims=True)
        # Samples beyond `shots` come from rounding, and add no information.
        divisor = sample_count * (min(sample_count, shots) - 1)
        covariance = deviations.swapaxes(1, 2) @ deviations / divisor
        return outcomes.mean(axis=1), covariance

    sampling_tape = tape.copy(operations=tape.operations + rotations, measurements=measurements)
    return sampling_tape, compute_moments


def _build_estimator_tape(tape: Tape, words: list[PauliWord]) -> tuple[Tape, _MomentFunction]:
    """Return a copy of `tape` that measures `words` on IBM's Estimator, and its moment function.

    The Estimator gives the variance of each word. The means of the pairwise products of the words
    give their correlations.
    """
    shots = tape.shots.total_shots
    identity = PauliWord({})
    products = [next(iter(first @ second)) for first in words for second in words]
    mean_words = [word for word in dict.fromkeys(words + products) if word != identity]
    variance_words = [word for word in words if word != identity]
    measurements = [qp.expval(word.operation()) for word in mean_words]
    measurements += [qp.var(word.operation()) for word in variance_words]
    if not measurements:  # The only word is the identity, but a tape needs a measurement.
        measurements = [qp.expval(qp.Z(tape.wires[0]))]

    def compute_moments(result: Any, coefficients: np.ndarray) -> ArrayPair:
        values = np.reshape(result, (len(measurements), -1))
        mean_by_word = dict(zip(mean_words, values, strict=False))
        mean_by_word[identity] = np.ones_like(values[0])
        variance_by_word = dict(zip(variance_words, values[len(mean_words) :], strict=False))
        variance_by_word[identity] = 0 * values[0]

        means = np.transpose([mean_by_word[word] for word in words])  # (batch_size, n_words)
        variances = np.transpose([variance_by_word[word] for word in words])
        product_means = np.transpose([mean_by_word[word] for word in products])
        second_moments = product_means.reshape(-1, len(words), len(words))
        correlation = _compute_correlation(means, second_moments, shots)
        scaled_coefficients = np.sqrt(variances / shots)[..., None] * coefficients
        covariance = scaled_coefficients.swapaxes(1, 2) @ correlation @ scaled_coefficients
        return means @ coefficients, covariance

    return tape.copy(measurements=measurements), compute_moments


def _compute_correlation(means: np.ndarray, second_moments: np.ndarray, shots: int) -> np.ndarray:
    """Return the correlation matrices of commuting Pauli words.

    Args:
        means: The mean of each word, shape `(batch_size, n_words)`.
        second_moments: The mean of each pairwise product, shape `(batch_size, n_words, n_words)`.
        shots: Each variance is taken to be at least `1 / shots`, which avoids a division by zero.
    """
    stds = np.sqrt((1 - means**2).clip(1 / shots))
    covariance = second_moments - means[:, None] * means[..., None]
    correlation = covariance / stds[:, None] / stds[..., None]
    return np.where(np.eye(means.shape[-1]), 1, correlation.clip(-1, 1))


def _concatenate_moments(
    compute_moments: _MomentFunction, results: Sequence[Any], coefficients: np.ndarray
) -> ArrayPair:
    """Apply `compute_moments` to each of the unbatched `results`, and form one batch."""
    moments = [compute_moments(result, coefficients) for result in results]
    means, covariances = zip(*moments, strict=True)
    return np.concatenate(means), np.concatenate(covariances)


def _combine_groups(
    tape: Tape,
    moment_functions: Sequence[_MomentFunction],
    group_coefficients: Sequence[np.ndarray],
    group_results: Sequence[Any],
) -> SampledResult:
    """Sum the means and covariances of independently measured groups of Pauli words.

    Args:
        tape: The original tape, whose layout the result takes.
        moment_functions: The moment function of each group.
        group_coefficients: The coefficients of each group, shape `(n_words, n_outputs)`.
        group_results: The device's result for each group.
    """
    groups = zip(moment_functions, group_results, group_coefficients, strict=True)
    moments = [function(result, coefficients) for function, result, coefficients in groups]
    group_means, group_covariances = zip(*moments, strict=True)
    mean = np.sum(group_means, axis=0)
    covariance = np.sum(group_covariances, axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    stds = np.sqrt(eigenvalues.clip(0))
    perturbations = np.moveaxis(eigenvectors * stds[:, None], -1, 0)
    perturbed_results = (
        _convert_to_tape_result(tape, mean + perturbation) for perturbation in perturbations
    )
    return SampledResult(_convert_to_tape_result(tape, mean), perturbed_results)


def _convert_to_tape_result(tape: Tape, outputs: np.ndarray) -> Any:
    """Convert `outputs` of shape `(batch_size, n_outputs)` to PennyLane's layout for `tape`."""
    shapes = [measurement.shape(None, len(tape.wires)) for measurement in tape.measurements]
    sizes = [np.prod(shape, dtype=int) for shape in shapes]
    column_blocks = np.split(outputs, np.cumsum(sizes)[:-1], axis=1)
    batch_shape: tuple[int, ...] = ()
    if tape.batch_size:
        batch_shape = (tape.batch_size,)
    results = [
        block.reshape(batch_shape + shape)
        for block, shape in zip(column_blocks, shapes, strict=True)
    ]
    if len(results) == 1:
        return results[0]
    return tuple(results)
