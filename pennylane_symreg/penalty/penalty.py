"""The base class of the penalties, and `regularize`, which adds a penalty to a loss."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar, Self

import autograd
import pennylane as qp
from numpy.typing import ArrayLike

from .._core.tensors import detach_to_numpy, is_traced
from .._core.types import Arguments, QuantumFunction, Tensor
from .._core.validation import validate_float, validate_integer
from ..circuits.capture import CapturedCircuit, lock_queue
from ..circuits.capture.arguments import is_empty_weight
from ..cost.planning import restore_after_plan
from ..density import Density
from ..density.build import validate_columns
from ..symmetry.spec import SymmetrySpec

type PenaltyData = Mapping[str, Any] | Tensor | Density | None
"""Samples or distributions for each data argument, the samples of a `TorchLayer`, or rho_in."""

DEFAULT_OUTPUT_STRENGTH = 4.0
"""The default strength of the output penalty, on an output from -1 to 1."""


class Penalty(ABC):
    """The symmetry penalty of one circuit, as a function of its weights.

    `symmetry_penalty` builds it. Call it with the weights, by position or by name, under autograd,
    PyTorch or JAX. The penalty of a `TorchLayer` is called without arguments.
    """

    enforce: ClassVar[str]

    _circuit: CapturedCircuit

    def __init__(
        self,
        qnode: QuantumFunction,
        weights: Arguments,
        settings: Arguments | None,
        spec: SymmetrySpec,
    ) -> None:
        self._qnode = qnode
        self._weights = weights
        self._settings: dict[str, Any] = {}
        if settings:
            self._settings.update(settings)
        self._spec = spec
        self._n_calls = 0
        self._has_labels = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """Return the penalty at the weights in `args` and `kwargs`, in their framework."""
        if self._circuit.layer is not None and not args and not kwargs:
            kwargs = self._circuit.layer.qnode_weights
        weights = self._circuit.bind_weights(args, kwargs)
        value = self._compute_value(weights, step=None)

        # In PyTorch, the result takes the dtype and the device of the weights.
        leaves, _ = qp.pytrees.flatten((args, dict(kwargs)))
        first_leaf = next(leaf for leaf in leaves if not is_empty_weight(leaf))
        if qp.math.get_interface(first_leaf) != "torch" or not first_leaf.is_floating_point():
            return value
        if hasattr(value, "to"):
            return value.to(first_leaf)
        return first_leaf.new_tensor(value)

    @lock_queue
    def value_and_gradient(
        self, /, *args: Any, step: int | None = None, **kwargs: Any
    ) -> tuple[float, dict[str, Any]]:
        """Return the penalty and the gradient of each weight argument, for NumPy weights.

        Args:
            *args: The weights, by position.
            step: Seeds any random states, so that a resumed run can repeat them. By default, each
                call is a new step.
            **kwargs: The weights, by name.
        """
        leaves, structure = qp.pytrees.flatten(self._circuit.bind_weights(args, kwargs))
        array_indices = [index for index, leaf in enumerate(leaves) if not is_empty_weight(leaf)]

        def unflatten_arrays(arrays: Sequence[Tensor]) -> Any:
            """Return the weights by name, with `arrays` as their non-empty leaves."""
            new_leaves = list(leaves)
            for index, array in zip(array_indices, arrays, strict=True):
                new_leaves[index] = array
            return qp.pytrees.unflatten(new_leaves, structure)

        def compute_penalty(arrays: Sequence[Tensor]) -> Tensor:
            return self._compute_value(unflatten_arrays(arrays), step)

        weight_arrays = [detach_to_numpy(leaves[index]).astype(float) for index in array_indices]
        pullback, value = autograd.make_vjp(compute_penalty)(weight_arrays)
        return float(value), unflatten_arrays(pullback(1.0))

    def refresh(self, data: PenaltyData, *, labels: ArrayLike | None = None) -> Penalty:
        """Rebuild the penalty from new samples, with any symmetry that derives from them.

        The penalty is modified in place, so a cost function from `regularize` uses the new samples
        too. If this raises, the penalty is unchanged.

        Args:
            data: As in `symmetry_penalty`. With one data argument, the samples alone suffice.
            labels: The samples' classes, if the penalty was built with `labels`.
        """
        data_names = self.data_names
        if len(data_names) == 1 and not isinstance(data, Mapping):
            data = {data_names[0]: data}
        if data_names and (not isinstance(data, Mapping) or sorted(data) != sorted(data_names)):
            raise ValueError(
                f"`data` must map the penalty's data arguments {data_names}, and no others, to "
                "samples."
            )
        if self._has_labels and labels is None:
            raise ValueError(
                "`labels` is None, but the penalty was built with labels. Pass the labels of the "
                "new samples."
            )
        return self._fit_to_data(data, labels)

    @abstractmethod
    def explain(self) -> str:
        """Describe the circuit, the data, the symmetry and the cost."""

    @property
    def weight_names(self) -> tuple[str, ...]:
        """The names of the weights, in the order in which they are passed."""
        return tuple(self._weights)

    @property
    def data_names(self) -> tuple[str, ...]:
        """The names of the circuit's data arguments."""
        return tuple(self._circuit.columns)

    @property
    @abstractmethod
    def standard_error(self) -> float:
        """The standard error of the last value: 0 if that was exact, and NaN before a call."""

    @property
    def scale(self) -> float:
        """The ratio of this penalty to the normalised penalty."""
        return 1.0

    @property
    def reads_layer(self) -> bool:
        """Whether a call without arguments reads the weights of a `TorchLayer`."""
        return self._circuit.layer is not None

    def _fit_to_data(self, data: PenaltyData, labels: ArrayLike | None) -> Penalty:
        """Fit the penalty to `data` and `labels`, and return it."""
        if labels is not None and not self._spec.uses_labels:
            raise ValueError(
                "`labels` was passed, but only `symmetry='discover'` uses it. Pass that symmetry, "
                "or omit `labels`."
            )
        self._fit_circuit_and_symmetry(data, labels)
        self._has_labels = labels is not None
        return self

    def _capture_circuit(self, named_data: Arguments, seed: int = 0) -> CapturedCircuit:
        """Bind the circuit to `named_data`. `seed` draws examples from any distributions."""
        columns = {}
        if named_data:
            columns = validate_columns(named_data, seed=seed)
        return CapturedCircuit(
            self._qnode, named_data, self._weights, self._settings, columns=columns
        )

    @abstractmethod
    def _fit_circuit_and_symmetry(self, data: PenaltyData, labels: ArrayLike | None) -> None:
        """Capture the circuit on `data`, and fit the symmetry to `data` and `labels`.

        An implementation assigns its attributes last, so that an error leaves them unchanged.
        """

    @abstractmethod
    def _compute_value(self, weights: Arguments, step: int | None) -> Tensor:
        """Return the penalty at `weights`, a mapping by name. `step` seeds any random draw."""

    def _resolve_step(self, step: int | None) -> int:
        """Validate `step`. If it is None, return the call counter, and increment it."""
        restore_after_plan(self)
        if step is None:
            step = self._n_calls
            self._n_calls += 1
        return validate_integer(step, "step", minimum=0)


class Strength(float):
    """A strength from `choose_strength`, which applies to a normalised penalty.

    `regularize` rescales it for a penalty that is not normalised.

    Attributes:
        enforce: The kind of penalty for which the strength was chosen.
    """

    enforce: str

    def __new__(cls, value: float, enforce: str = "unitary") -> Self:
        """Create the strength `value` for the kind of penalty that `enforce` names."""
        strength = super().__new__(cls, value)
        strength.enforce = enforce
        return strength


def regularize(
    loss: Callable[..., Any], penalty: Penalty, strength: Any = None
) -> Callable[..., Any]:
    """Return the function `loss(...) + strength * penalty(weights)`, with the signature of `loss`.

    Args:
        loss: Any function whose leading arguments are the weights. If it has arguments with the
            weights' names, those are used, at any position. The penalty of a `TorchLayer`
            needs neither, since it reads the layer.
        penalty: From `symmetry_penalty`.
        strength: A number of at least 0, or the result of `choose_strength`, or its
            `best_strength`. At 0 the penalty is not evaluated. An output penalty has the default 4,
            which suits an output from -1 to 1 under a mean squared error.

    Examples:
        >>> import pennylane as qp
        >>> from pennylane_symreg import symmetry_penalty
        >>> penalty = symmetry_penalty(lambda w: qp.RX(w, 0), weights={"w": 0.0}, symmetry=qp.Z(0))
        >>> cost = regularize(lambda w, offset: w + offset, penalty, strength=0.5)
        >>> print(round(cost(3.0, offset=1.0), 3))  # 4 + 0.5 * 2 sqrt(2) sin(3 / 2)
        5.411
    """
    if not isinstance(penalty, Penalty):
        raise TypeError(f"`penalty` is {penalty!r}. Pass the result of `symmetry_penalty`.")
    coefficient = _resolve_strength(strength, penalty)
    signature = inspect.signature(loss)
    weight_names = penalty.weight_names
    has_named_weights = all(name in signature.parameters for name in weight_names)
    n_positional_weights = len(weight_names)
    if penalty.reads_layer:
        n_positional_weights = 0
    if not has_named_weights:
        leading_names = tuple(signature.parameters)[:n_positional_weights]
        _check_weight_order(leading_names, weight_names)

    @wraps(loss, updated=())
    def compute_cost(*args: Any, **kwargs: Any) -> Tensor:
        loss_value = loss(*args, **kwargs)
        if not coefficient:
            return loss_value
        bound_arguments = signature.bind(*args, **kwargs)
        bound_arguments.apply_defaults()
        if has_named_weights:
            weights = {name: bound_arguments.arguments[name] for name in weight_names}
            penalty_value = penalty(**weights)
        else:
            penalty_value = penalty(*bound_arguments.args[:n_positional_weights])
        return loss_value + coefficient * penalty_value

    return compute_cost


def _check_weight_order(leading_names: tuple[str, ...], weight_names: tuple[str, ...]) -> None:
    """Raise if a name has different indices in a loss's `leading_names` and in `weight_names`."""
    for index, name in enumerate(leading_names):
        if name in weight_names and weight_names.index(name) != index:
            raise TypeError(
                f"`loss` starts with the arguments {leading_names}, but the weights are "
                f"{weight_names}. Give them the same order, or the same names."
            )


def _resolve_strength(strength: Any, penalty: Penalty) -> float:
    """Convert the `strength` argument of `regularize` to the coefficient of `penalty`."""
    if strength is None and penalty.enforce == "outputs":
        return DEFAULT_OUTPUT_STRENGTH
    if hasattr(strength, "best_strength_for"):  # The result of `choose_strength`.
        strength = strength.best_strength_for(penalty.enforce)
    if hasattr(strength, "ndim") and not is_traced(strength):  # As from `qp.numpy.linspace`.
        strength = detach_to_numpy(strength).tolist()
    if not isinstance(strength, Strength):
        return validate_float(strength, "strength")
    if strength.enforce != penalty.enforce:
        raise ValueError(
            f"`strength` was chosen for `enforce={strength.enforce!r}`, but this penalty has "
            f"`enforce={penalty.enforce!r}`. Pass the study itself, or a plain number."
        )
    return strength / penalty.scale
