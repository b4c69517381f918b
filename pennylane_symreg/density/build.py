"""Construction of a `Density` from samples, from distributions or from a matrix."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pennylane as qp

from .._core.arrays import split_range
from .._core.table import format_count
from .._core.types import Arguments, Columns, QuantumFunction, WireOrder
from .._core.validation import validate_array, validate_integer
from ..circuits import Encoding
from ..circuits.capture import lock_queue
from ..circuits.capture.arguments import is_distribution
from ..circuits.capture.batching import count_samples, select_samples
from ..circuits.capture.record import record_operations
from ..simulator.lowering import convert_to_real_if_possible
from .density import Density, DensityLike
from .distributions import FeatureDistributions, validate_distributions
from .encoder import Encoder, FunctionEncoder, NamedEncoder
from .quadrature import integrate_density
from .samples import StoredStates, StreamedSamples, collect_states
from .states import States

# The number of samples that represent distributions where example inputs are needed.
_N_EXAMPLE_SAMPLES = 256
_MAX_PRECOMPUTED_WIRES = 13


@lock_queue
def input_density(
    encoding: Encoding | Callable[..., Any],
    data: Any,
    *,
    wires: Iterable[Hashable] | None = None,
    n_samples: int = 2**14,
    seed: int = 0,
) -> Density:
    """Return the input density matrix rho_in = E[U(x) |0><0| U(x)^dagger].

    For samples, E is their mean (Eq. 7). They are streamed, in O(4^n) time each and O(4^n) memory
    in total. For distributions it is an integral (Eq. 8): by quadrature where the encoding
    factorises into blocks of at most three features (Eq. 9), and by quasi-Monte Carlo elsewhere.
    A large matrix is formed only on request, so the marginals are available at any width.

    Args:
        encoding: A function that queues the gates for one sample, a QNode or an `Encoding`. It may
            branch on the sample, and may contain noise channels. A QNode's transforms apply, and so
            do those of its device.
        data: Samples, or frozen `scipy.stats` distributions, one per independent feature. A dict of
            these is passed to `encoding` by name.
        wires: The wire order. The default is all wires of a QNode's device, or else the wires in
            use, sorted if their labels allow it.
        n_samples: The number of quasi-Monte Carlo points.
        seed: The seed that scrambles them.

    Examples:
        >>> import scipy.stats
        >>> def encoding(x):
        ...     qp.RY(x[0], wires=0)
        >>> input_density(encoding, [[0], [np.pi / 2]]).matrix().round(3).tolist()
        [[0.75, 0.25], [0.25, 0.25]]
        >>> input_density(encoding, [scipy.stats.uniform(0, np.pi / 2)]).matrix().round(3).tolist()
        [[0.818, 0.318], [0.318, 0.182]]
    """
    n_samples = validate_integer(n_samples, "n_samples")
    seed = validate_integer(seed, "seed", minimum=0)
    if isinstance(encoding, Encoding) and _is_scalar_distribution(data):
        data = [data] * encoding.n_features
    source = _validate_data(data)
    by_name = isinstance(data, Mapping)

    if not isinstance(source, FeatureDistributions):
        encoder = _create_encoder(encoding, wires, source, by_name=by_name)
        origin = format_count(count_samples(source), "row")
        return _build_sample_density(encoder, source, origin)

    examples = source.draw_columns(_N_EXAMPLE_SAMPLES, seed)
    encoder = _create_encoder(encoding, wires, examples, by_name=by_name)
    integral = integrate_density(encoder, source)
    if integral is None:
        columns = source.draw_columns(n_samples, seed)
        return _build_sample_density(encoder, columns, f"{n_samples:,} quasi-Monte Carlo points")
    states, error = integral
    origin = "quadrature"
    if error > 1e-10:
        origin += f" with an error of about {error:.0e}"
    return Density(encoder.wires, StoredStates(states), origin, exact=True)


@lock_queue
def encode_states(
    encoding: Encoding | QuantumFunction, data: Any, wires: WireOrder | None = None
) -> States:
    """Return the state of each sample.

    Args:
        encoding: As in `input_density`.
        data: The samples, or a dict of them that is passed to `encoding` by name.
        wires: The wire order, as in `input_density`.
    """
    by_name = isinstance(data, Mapping)
    if not by_name:
        data = {"x": data}
    columns = validate_columns(data)
    encoder = _create_encoder(encoding, wires, columns, by_name=by_name)
    return collect_states(StreamedSamples(encoder, columns))


def convert_to_density(density: DensityLike) -> Density:
    """Validate the matrix `density` and wrap it. A `Density` is returned unchanged."""
    if isinstance(density, Density):
        return density
    matrix = validate_array(density, "density", ndim=2, dtype=complex)
    dimension = len(matrix)
    is_power_of_two = dimension.bit_count() == 1
    if matrix.shape != (dimension, dimension) or dimension < 2 or not is_power_of_two:
        raise ValueError(
            f"`density` has shape {matrix.shape}. Pass a 2**n by 2**n matrix, or the result of "
            "`input_density(encoding, X)`."
        )
    trace = matrix.trace().real
    hermiticity_error = np.abs(matrix - matrix.conj().T).max()
    if hermiticity_error > 1e-6 or abs(trace - 1) > 1e-5 or not _is_positive_semidefinite(matrix):
        raise ValueError(
            f"`density` is not a density matrix: its trace is {trace:.6g}, and it is "
            f"{hermiticity_error:.2g} from Hermitian. Pass a Hermitian, positive semidefinite "
            "matrix of trace 1, such as `input_density(encoding, X).matrix()`."
        )
    hermitian_matrix = convert_to_real_if_possible((matrix + matrix.conj().T) / 2)
    n_wires = dimension.bit_length() - 1
    return Density(range(n_wires), hermitian_matrix, "a matrix")


def validate_columns(data: Arguments, *, seed: int = 0) -> Columns:
    """Validate `data`, and return the samples of each argument without copying them.

    For distributions, return 256 samples that are drawn with `seed`.
    """
    source = _validate_data(data)
    if isinstance(source, FeatureDistributions):
        return source.draw_columns(_N_EXAMPLE_SAMPLES, seed)
    return source


def check_all_samples(encoding: QuantumFunction, columns: Columns) -> None:
    """Call `encoding` on all samples in `columns`, in batches if possible, to raise its errors."""
    encoder = FunctionEncoder(encoding, (), columns)
    n_features = sum(values[0].size for values in columns.values())
    chunk_size = max(64, 2**18 // n_features)
    for chunk in split_range(count_samples(columns), chunk_size):
        indices = np.arange(chunk.start, chunk.stop)
        encoder.check_samples(select_samples(columns, chunk), indices)


def _is_scalar_distribution(data: Any) -> bool:
    return hasattr(data, "ppf") and np.ndim(data.median()) == 0


def _validate_data(data: Any) -> Columns | FeatureDistributions:
    """Validate the `data` of `input_density`. A single unnamed argument gets the name `x`."""
    if isinstance(data, Mapping):
        arguments = dict(data)
        display_names = {name: f"data[{name!r}]" for name in arguments}
    else:
        arguments = {"x": data}
        display_names = {"x": "data"}
    if not arguments:
        raise ValueError("`data` is empty. Pass at least one sample.")
    if any(map(is_distribution, arguments.values())):
        return validate_distributions(arguments, display_names)

    columns = {}
    for name, samples in arguments.items():
        if isinstance(samples, Iterator):
            samples = list(samples)
        columns[name] = validate_array(samples, display_names[name], kinds="biufc")
        if columns[name].ndim == 0:
            raise ValueError(
                f"`{display_names[name]}` is one number. Pass all samples, or distributions."
            )
    sample_counts = {name: len(samples) for name, samples in columns.items()}
    if len(set(sample_counts.values())) != 1:
        raise ValueError(
            f"`data` has the sample counts {sample_counts}. Pass the same number for each argument."
        )
    return columns


def _create_encoder(
    encoding: Encoding | QuantumFunction, wires: Any, columns: Columns, *, by_name: bool
) -> Encoder:
    """Validate an encoding and its wires, and create their encoder.

    Args:
        encoding: As in `input_density`.
        wires: The wire labels, their number, or None for the default.
        columns: Samples, from which the default wires of a function are found.
        by_name: Whether a function receives its data as keyword arguments.
    """
    if isinstance(wires, int):
        wires = range(wires)
    if wires is not None:
        wires = qp.wires.Wires(list(wires)).labels

    if isinstance(encoding, Encoding):
        if wires is None:
            wires = range(encoding.n_wires)
        if len(wires) != encoding.n_wires:
            raise ValueError(f"`wires` is {wires}. Pass {encoding.n_wires} labels, or none.")
        return NamedEncoder(encoding, wires)

    if not callable(encoding):
        raise TypeError(
            f"`encoding` is {encoding!r}. Pass a function that queues the gates for one sample, "
            "or an `Encoding` from `pennylane_symreg.circuits`."
        )
    if isinstance(encoding, qp.QNode):
        if not wires:
            wires = encoding.device.wires
        encoding = partial(record_operations, encoding)
    if not by_name:
        encoding = partial(_call_positionally, encoding)
    return FunctionEncoder(encoding, wires, columns)


def _call_positionally(encoding: QuantumFunction, x: np.ndarray) -> Any:
    return encoding(x)


def _build_sample_density(encoder: Encoder, columns: Columns, origin: str) -> Density:
    """Build the density of samples, such that later changes to the caller's arrays have no effect.

    It stores the smallest sufficient form: the states, the matrix, or a copy of the samples.

    Args:
        encoder: Converts samples to states.
        columns: All samples of each data argument.
        origin: The description of the samples in reports.
    """
    samples = StreamedSamples(encoder, columns)
    if not encoder.is_entangled and len(samples) <= samples.chunk_size:
        return Density(encoder.wires, StoredStates(collect_states(samples)), origin)
    density = Density(encoder.wires, samples, origin)
    n_data_entries = sum(values.size for values in columns.values())
    is_matrix_small = 4**density.n_wires <= max(n_data_entries, 4**8)
    if density.n_wires <= _MAX_PRECOMPUTED_WIRES and is_matrix_small:
        density.precompute_statistics()
    else:
        samples.columns = {name: values.copy() for name, values in columns.items()}
    return density


def _is_positive_semidefinite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(convert_to_real_if_possible(matrix) + 1e-6 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True
