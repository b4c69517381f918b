"""`twirl`: make any circuit exactly invariant, by averaging it over a group."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from .averaging import GroupAverage
from .features import GroupLike, is_group


def twirl(
    circuit: Callable[..., Any],
    symmetry: GroupLike,
    data: str | None = None,
    *,
    sample_ndim: int | None = None,
) -> Callable[..., Any]:
    r"""Return the function $\frac{1}{|G|} \sum_g \chi(g) f(g x)$, with the arguments of `circuit`.

    Its output does not change when a group element transforms the sample, except that it changes
    sign if the element flips the label. It is differentiable under autograd, PyTorch and JAX.

    The elements share the shots of a QNode, also inside a function or a module. A module is called
    once on the whole orbit of a batch, so batch normalisation sees all of it. A module that
    combines samples in another way, and any other function, is called once per element.

    Args:
        circuit: A QNode, or any function that returns arrays. A `TorchLayer` or another PyTorch
            module gives a module, with the same parameters.
        symmetry: A `FeatureGroup`, or a name such as `"rotations+mirror"`.
        data: The argument that holds a sample or a batch. By default, the first.
        sample_ndim: The number of axes of one sample, after any leading batch axis. For a QNode
            or a `TorchLayer`, the circuit determines it. Any other function is run on longer data
            to infer it, and is rejected unless its outputs grow with exactly one axis.

    Raises:
        TooLargeError: If the group has more than 8,192 elements.
        ValueError: If the batch axis or the group's axes are ambiguous, if there are fewer shots
            than elements, or if a map that flips the label would negate probabilities.

    Examples:
        >>> import pennylane as qp
        >>> @qp.qnode(qp.device("default.qubit"))
        ... def circuit(x, w):
        ...     qp.RY(x[0] + 2 * x[1] + w, 0)
        ...     return qp.expval(qp.Z(0))
        >>> invariant = twirl(circuit, "reversal", data="x")
        >>> print(f"{invariant([0.1, 0.7], 0.3):.6f} {invariant([0.7, 0.1], 0.3):.6f}")
        0.067578 0.067578
    """
    if not callable(circuit):
        raise ValueError(
            f"`circuit` is {circuit!r}, which is not callable. Pass a QNode, a function or a "
            "PyTorch module."
        )
    if not is_group(symmetry):
        raise ValueError(
            f"`symmetry` is {symmetry!r}, but `twirl` needs a feature group. Pass a "
            "`FeatureGroup`, a name such as 'mirror', or the `group` that `discover_symmetries` "
            "found."
        )
    if hasattr(circuit, "named_parameters"):
        from .in_torch import ModuleAverage, TwirledModule  # PyTorch is optional.

        module: Any = circuit
        module_average = ModuleAverage(module, symmetry, data, sample_ndim)
        return TwirledModule(module, module_average)

    average = GroupAverage(circuit, symmetry, data, sample_ndim)

    @wraps(circuit, updated=())
    def compute_average(*args: Any, **kwargs: Any) -> Any:
        return average(*args, **kwargs)

    compute_average.__signature__ = average.signature  # type: ignore[attr-defined]
    return compute_average
