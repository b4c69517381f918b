"""Rewrite `qp.exp` and `qp.evolve` exactly, as rotations or as a differentiable matrix."""

from functools import lru_cache
from itertools import compress, product

import autograd.numpy as anp
import numpy as np
import pennylane as qp
from pennylane.ops.op_math import Evolution, Exp, SProd
from pennylane.pauli import PauliSentence, PauliWord
from scipy.linalg import hadamard

from ..tensors import Symbolic, detach_to_numpy, has_traced_parameters, is_traced
from ..types import Operator, Tensor
from ..validation import check_memory_limit
from .constants import detach_parameters
from .pauli import build_pauli_rotation, has_commuting_words

# The scaled exponent has a norm below 1, so the first omitted term, 1 / 19!, is below rounding.
_TAYLOR_ORDER = 18


def contains_exponential(op: Operator) -> bool:
    """Return whether `op` is the exponential of an operator, or is built from one."""
    if isinstance(op, Exp | qp.TrotterProduct):
        return True
    if isinstance(op, qp.ops.SymbolicOp):
        return contains_exponential(op.base)
    return isinstance(op, qp.ops.Prod) and any(map(contains_exponential, op.operands))


def decompose_exponential(op: Exp) -> list[Operator] | None:
    """Decompose exp(-i t H) exactly into fixed gates and rotations with angles linear in t.

    A sum of commuting Pauli words gives one rotation per word. Any other H is diagonalised, so it
    must be constant.

    Returns:
        The gates, or None if such an H is not constant or if `op` is not unitary.
    """
    time = _get_evolution_time(op)
    if time is None:
        return None
    sentence = op.base.pauli_rep
    if sentence is not None and has_commuting_words(sentence):
        return _decompose_commuting_sum(sentence, time)
    return _decompose_in_eigenbasis(op.base, time)


def convert_exponential_to_matrix(op: Exp) -> Operator:
    """Return `op` as a `QubitUnitary` under autograd, and unchanged under other frameworks.

    autograd has no `expm`, so the matrix is computed by scaling and squaring.
    """
    parameters, _ = qp.pytrees.flatten(op)
    if qp.math.get_interface(*parameters) != "autograd":
        return op
    coefficient = anp.reshape(op.coeff, (*anp.shape(op.coeff), 1, 1))
    exponent = coefficient * qp.matrix(op.base, wire_order=op.wires)
    infinity_norm = np.abs(detach_to_numpy(exponent)).sum(axis=-1).max()
    _, binary_exponent = np.frexp(infinity_norm)
    n_squarings = max(0, int(binary_exponent))

    identity = np.eye(2 ** len(op.wires), dtype=complex)
    matrix = identity
    for order in range(_TAYLOR_ORDER, 0, -1):
        matrix = identity + anp.matmul(exponent, matrix) / (order * 2.0**n_squarings)
    for _ in range(n_squarings):
        matrix = anp.matmul(matrix, matrix)
    return qp.QubitUnitary(matrix, op.wires)


def _get_evolution_time(op: Exp) -> Tensor | None:
    """Return t, or None for a trainable real exponent, for which `op` is unitary only at 0."""
    if isinstance(op, Evolution):
        return op.param
    if is_traced(op.coeff) and not _is_complex(op.coeff):
        return None
    return 1j * op.coeff


def _decompose_commuting_sum(sentence: PauliSentence, time: Tensor) -> list[Operator] | None:
    """Return one rotation per word of `sentence`, or None if an angle at `time` is not real."""
    angles = [
        _convert_to_real(_multiply_tensors(time, coefficient)) for coefficient in sentence.values()
    ]
    if any(angle is None for angle in angles):
        return None
    return [build_pauli_rotation(word, angle) for word, angle in zip(sentence, angles, strict=True)]


def _decompose_in_eigenbasis(hamiltonian: Operator, time: Tensor) -> list[Operator] | None:
    """Return a basis change, diagonal rotations, and the inverse basis change.

    The result is None unless `time` is real and `hamiltonian` is one constant Hermitian matrix.
    """
    while isinstance(hamiltonian, SProd):
        time = _multiply_tensors(time, hamiltonian.scalar)
        hamiltonian = hamiltonian.base
    real_time = _convert_to_real(time)
    if real_time is None:
        return None
    if has_traced_parameters(hamiltonian) or hamiltonian.batch_size or not hamiltonian.has_matrix:
        return None

    wires = hamiltonian.wires
    check_memory_limit(
        256 * 4 ** len(wires),
        f"The exponential of a sum on {len(wires)} wires",
        "Use `qp.TrotterProduct`, or one exponential for each group of commuting terms.",
    )
    matrix = np.asarray(qp.matrix(detach_parameters(hamiltonian), wire_order=wires), complex)
    if not np.allclose(matrix, matrix.conj().T, rtol=0, atol=1e-12):
        return None
    z_coefficients, eigenvectors = _diagonalize_matrix(matrix.tobytes(), len(matrix))

    rotations = []
    wire_masks = product((0, 1), repeat=len(wires))
    for coefficient, wire_mask in zip(z_coefficients, wire_masks, strict=True):
        if abs(coefficient) > 1e-15:
            word = PauliWord(dict.fromkeys(compress(wires, wire_mask), "Z"))
            rotations.append(build_pauli_rotation(word, real_time * coefficient))
    to_eigenbasis = qp.QubitUnitary(eigenvectors.conj().T, wires)
    from_eigenbasis = qp.QubitUnitary(eigenvectors, wires)
    return [to_eigenbasis, *rotations, from_eigenbasis]


@lru_cache(maxsize=8)
def _diagonalize_matrix(matrix_bytes: bytes, dimension: int) -> tuple[list[float], np.ndarray]:
    """Diagonalise the Hermitian matrix of size `dimension` that `matrix_bytes` holds.

    Returns:
        The coefficient of each word of Z in the diagonal form, and the eigenvectors as columns.
    """
    matrix = np.frombuffer(matrix_bytes, complex).reshape(dimension, dimension)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    z_coefficients = hadamard(dimension) @ eigenvalues / dimension
    return z_coefficients.tolist(), eigenvectors


def _multiply_tensors(left: Tensor, right: Tensor) -> Tensor:
    """Multiply `left` by `right`, which may belong to different frameworks."""
    left = _unwrap_constant(left)
    right = _unwrap_constant(right)
    if qp.math.get_interface(left, right) == "torch" and np.ndarray in (type(left), type(right)):
        left, right = qp.math.coerce([left, right], like="torch")
    return left * right


def _unwrap_constant(value: Tensor) -> Tensor:
    """Return a constant as a NumPy array or a Python scalar, and a traced value unchanged."""
    if is_traced(value):
        return value
    array = detach_to_numpy(value)
    if array.ndim == 0:
        return array.item()
    return array


def _is_complex(value: Tensor) -> bool:
    if not hasattr(value, "dtype"):
        value = np.array(value)
    return "complex" in qp.math.get_dtype_name(value)


def _convert_to_real(angle: Tensor) -> Tensor | None:
    """Return the real part of `angle`, or None if it is not real. Under `jax.jit` that is NaN."""
    if not _is_complex(angle):
        return angle
    if qp.math.is_abstract(angle):
        return qp.math.where(abs(angle.imag) < 1e-12, angle.real, np.nan)
    if isinstance(angle, Symbolic):
        imaginary_part = detach_to_numpy(angle.imag)
    else:
        imaginary_part = detach_to_numpy(angle).imag
    if np.abs(imaginary_part).max() < 1e-12:
        return qp.math.real(angle)
    return None
