"""`symmetry_penalty`: choose and build the penalty of a circuit that the user already has."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from .._core.types import DeviceLike
from .._core.validation import validate_choice, validate_integer
from ..circuits.capture.arguments import convert_list_to_array, get_torch_layer
from ..errors import CutError
from ..hardware.execution import Execution
from ..symmetry.spec import SymmetryLike, parse_symmetry
from .algorithm import UnitaryPenaltyOptions
from .outputs import OUTPUT_PENALTY_HINT, OutputPenalty
from .penalty import Penalty, PenaltyData
from .unitary import UnitaryPenalty


def symmetry_penalty(
    qnode: Callable[..., Any],
    data: PenaltyData = None,
    weights: Mapping[str, Any] | None = None,
    *,
    symmetry: SymmetryLike = "spectral",
    enforce: str | None = None,
    seed: int = 0,
    squared: bool = False,
    normalize: bool = False,
    method: str = "exact",
    device: DeviceLike = None,
    shots: int | None = None,
    n_states: int | None = None,
    n_pairs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    fixed_gates: str | None = None,
    per_block: bool = False,
    labels: ArrayLike | None = None,
) -> Penalty:
    r"""Build a symmetry penalty for a circuit: on its unitary, or on its outputs.

    The unitary penalty is Eq. 13, $\lVert S W S^\dagger - W \rVert_F$. W is every gate that depends
    on the weights and every gate causally after one, or everything after `cut()`. The gates before
    it encode the data, and S is a unitary that commutes with their mean state. The penalty lies in
    $[0, 2 \sqrt{2^n}]$, and its gradient at 0 is 0. With several generators it is their mean.

    The output penalty is the mean of $(d(g x) - \chi(g) d(x))^2$ over a group and all samples,
    where d is the circuit's output, and $\chi(g)$ is -1 if g flips the label and otherwise 1. It
    needs no W, so any circuit will do. It runs two circuits for each pair (x, g), on the QNode's
    own device.

    Args:
        qnode: A QNode, a quantum function or a `TorchLayer`. It is left as it is.
        data: For each data argument, all of its samples, or frozen `scipy.stats` distributions, one
            per feature. A `TorchLayer` takes the samples alone. If `qnode` is only the ansatz, pass
            the `input_density` of its encoding, or nothing and an explicit `symmetry`.
        weights: For each trained argument, an example: an array, or a dict or list of arrays.
        symmetry: `"spectral"`, `"product"`, `"local"`, `"discover"`, a `Symmetry`, a unitary
            matrix, a PennyLane operator, a `FeatureGroup`, a named group such as
            `"rotations+mirror"`, or a list of these.
        enforce: `"unitary"` or `"outputs"`. By default a feature group gets the second.
        seed: Seeds the phases of S and any random states.
        squared: Return the square of the norm.
        normalize: Divide the norm by $\sqrt{2^n}$, which puts it in $[0, 2]$. Local generators
            are always normalised.
        method: `"exact"` costs $4^n$, or 4 to the width of a local generator's light cone, up to
            13 wires. `"sampled"` costs $2^n$ for each random state, up to 26 wires. `"measured"`
            runs circuits with one more wire on `device`. The first two submit no circuit.
        device: For `"measured"`, where the default is `lightning.qubit`, or `default.qubit` without
            Lightning's binary, and never the QNode's own device. Or for the output penalty.
        shots: For either of these.
        n_states: Random states at each call: by default 8 if sampled, and 32 if measured.
        n_pairs: Random pairs at each call of the output penalty: 64 by default. If there are no
            more pairs than this, all are run.
        settings: The values of all other arguments that have no default.
        fixed_gates: `"encoding"` or `"ansatz"`: the side for constant gates between the two. It
            defaults to the encoding when S derives from the data, and must be given otherwise.
        per_block: For a circuit that uploads its data again, average the penalty over the
            trainable blocks. S comes from the first upload.
        labels: The classes of the first samples, which let `"discover"` veto a symmetry.

    Raises:
        CutError: If the circuit has no single unitary W. The message names the gate.
        TooLargeError: If the width is past the method's limit.

    Warns:
        SymmetryWarning: If the penalty is always zero, or has saturated.

    Examples:
        >>> import pennylane as qp
        >>> @qp.qnode(qp.device("default.qubit", wires=1))
        ... def circuit(x, w):
        ...     qp.RY(x, 0)
        ...     qp.RX(w, 0)
        ...     return qp.expval(qp.Z(0))
        >>> penalty = symmetry_penalty(circuit, data={"x": [-1.0, 1.0]}, weights={"w": 0.0})
        >>> w = qp.numpy.array(qp.numpy.pi / 3)
        >>> print(f"{penalty(w):.6f} {qp.grad(penalty)(w):.6f}")
        1.414214 1.224745
    """
    layer = get_torch_layer(qnode)
    if layer is not None and weights is None:
        weights = layer.qnode_weights
    if not isinstance(weights, Mapping) or not weights:
        raise ValueError(
            "`weights` must map each trained argument of the circuit to an example, "
            "as in `weights={'w': w0}`. If they live in a closure, pass the ansatz alone, as a "
            "function of them, with `data=input_density(encoding, X)`."
        )
    example_weights = {name: convert_list_to_array(value) for name, value in weights.items()}
    symmetry_spec = parse_symmetry(symmetry)
    if enforce is None:
        if symmetry_spec.has_feature_group:
            enforce = "outputs"
        else:
            enforce = "unitary"
    if enforce in ("twirl", "augment"):
        raise ValueError(
            f"`enforce={enforce!r}` is not a penalty. Pass 'unitary' or 'outputs', or use "
            "`twirl(qnode, symmetry)` or `QNNClassifier(enforce=...)`."
        )
    validate_choice(enforce, "enforce", ("unitary", "outputs"))

    # `settings` holds the circuit's fixed arguments. Fitting a penalty to `data` records the
    # circuit and derives the symmetry. It trains no weights.
    if enforce == "outputs":
        _reject_unitary_options(
            squared=squared,
            normalize=normalize,
            method=method,
            n_states=n_states,
            fixed_gates=fixed_gates,
            per_block=per_block,
        )
        execution_options = Execution(device, shots, seed=validate_integer(seed, "seed", minimum=0))
        output_penalty = OutputPenalty(
            qnode,
            example_weights,
            settings,
            symmetry_spec,
            execution=execution_options,
            n_pairs=n_pairs,
        )
        return output_penalty._fit_to_data(data, labels)

    if n_pairs is not None:
        raise ValueError("`n_pairs` belongs to the output penalty. Pass `enforce='outputs'`.")
    options = UnitaryPenaltyOptions(
        squared=squared,
        normalize=normalize,
        method=method,
        n_states=n_states,
        device=device,
        shots=shots,
        seed=seed,
    )
    unitary_penalty = UnitaryPenalty(
        qnode,
        example_weights,
        settings,
        symmetry_spec,
        options=options,
        fixed_gates=fixed_gates,
        per_block=per_block,
    )
    try:
        return unitary_penalty._fit_to_data(data, labels)
    except CutError as error:
        raise CutError(f"{error} {OUTPUT_PENALTY_HINT}") from error


def _reject_unitary_options(**unitary_options: object) -> None:
    """Raise if an option of the unitary penalty was passed to the output penalty."""
    defaults = symmetry_penalty.__kwdefaults__
    assert defaults is not None
    for name, value in unitary_options.items():
        if value != defaults[name]:
            raise ValueError(
                f"`{name}` has no effect on the output penalty. Omit it, or pass "
                "`enforce='unitary'`."
            )
