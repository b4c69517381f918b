"""A classifier and a regressor from one quantum convolutional neural network."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, cast

import numpy as np

from ..circuits import Circuit
from ..circuits.blocks import BlockLike, build_block_ansatz, parse_layer_blocks
from ..circuits.circuit import MAX_READOUT_WIRES
from ..circuits.qcnn import QCNNLayout, build_qcnn_layout
from ..training.fitted_config import CircuitDescription
from ..training.preprocessing.targets import ClassEncoder, TargetEncoder
from .base import create_presets
from .export.script import format_qcnn_circuit
from .hardware_preset import HARDWARE_SETTINGS
from .model import CircuitModel
from .tasks import Classifier, Regressor, create_regression_presets

PRESETS = create_presets(
    steps=(400, 200),
    batch_size=(32, 25),
    n_init=(1, 1),
    optimizer=("adam", "gd"),
    learning_rate=(0.2, 1.0),
    half_life=(50, None),
    loss=("cross_entropy", "cross_entropy"),
    train_readout=(True, False),
    init=("normal", "normal"),
    strength=(0.0, 0.0),
    normalize=(True, False),
    encoding=("amplitude", "amplitude"),
    topology=("ring", "ring"),
    block=("hkp8", "hkp8"),
    pooling=("hkp_pooling", "hkp_pooling"),
)
PRESETS["hardware"] = {
    **PRESETS["default"],
    **HARDWARE_SETTINGS,
    "block": "cz",
    "pooling": "cz_pooling",
}


WIRE_RANGE = (2, 8)


class WiringParameters(Protocol):
    """The parameters of a QCNN besides its block, which the search has too."""

    preset: str
    pooling: BlockLike | None
    share_weights: bool | None
    n_readout_wires: int | None

    def _get_setting(self, name: str) -> Any: ...


def get_multi_wire_defaults(target_encoder: TargetEncoder) -> dict[str, Any]:
    """Return the settings that replace the default preset's, if several wires are read."""
    if isinstance(target_encoder, ClassEncoder):
        return {"learning_rate": 0.05, "half_life": 300, "init": "small"}
    return {"learning_rate": 0.1, "half_life": 100}


def resolve_wiring(
    estimator: WiringParameters, target_encoder: TargetEncoder, n_wires: int
) -> dict[str, Any]:
    """Return the wiring arguments of `qcnn_qnode`, with the defaults that suit the task.

    Args:
        estimator: A QCNN model or a search.
        target_encoder: Determines the number of decisions per circuit.
        n_wires: The width of the circuit.
    """
    n_readout_wires = estimator.n_readout_wires
    if n_readout_wires is None and estimator.preset == "hardware":
        n_readout_wires = min(n_wires, MAX_READOUT_WIRES)
    elif n_readout_wires is None:
        n_readout_wires = 1
        if target_encoder.needs_multiple_outputs:
            wires_for_classes = (target_encoder.n_decisions - 1).bit_length()
            half_width = (n_wires + 1) // 2
            preferred_count = max(wires_for_classes, min(4, half_width), 2)
            n_readout_wires = min(preferred_count, n_wires, MAX_READOUT_WIRES)
    wiring = {
        "pooling": estimator._get_setting("pooling"),
        "share_weights": estimator.share_weights,
        "n_readout_wires": n_readout_wires,
        "topology": estimator._get_setting("topology"),
    }
    if estimator.share_weights is None:
        wiring["share_weights"] = n_readout_wires == 1
    return wiring


def compile_block_parameters(params: dict[str, Any]) -> None:
    """Replace the blocks in `params` that hold functions or classes by their gates, for a file."""
    if _contains_callable(params.get("block")):
        blocks = parse_layer_blocks(params["block"])
        if len(blocks) > 1:
            params["block"] = blocks
        else:
            params["block"] = blocks[0]
    if _contains_callable(params["pooling"]):
        params["pooling"] = build_block_ansatz(params["pooling"])


def _contains_callable(value: object) -> bool:
    if callable(value):
        return True
    return isinstance(value, list | tuple) and any(map(_contains_callable, value))


@dataclass(kw_only=True, eq=False, repr=False)
class QCNN(CircuitModel):
    """The circuit of `QCNNClassifier` and `QCNNRegressor`."""

    _wire_range: ClassVar = WIRE_RANGE

    block: BlockLike | None = field(default=None, kw_only=False)
    pooling: BlockLike | None = None
    share_weights: bool | None = None

    def _describe_circuit(
        self, X: np.ndarray, target_encoder: TargetEncoder, takes_states: bool
    ) -> Circuit:
        encoding = self._resolve_encoding(X.shape[1:], takes_states)
        return self._build_layout(target_encoder, encoding.n_wires).build_circuit(encoding)

    def _get_circuit_defaults(
        self, target_encoder: TargetEncoder, circuit: CircuitDescription
    ) -> dict[str, Any]:
        output_count, _ = circuit.outputs
        if output_count == 1 or self.preset != "default":
            return super()._get_circuit_defaults(target_encoder, circuit)
        steps = min(max(200 * target_encoder.n_decisions, 400), 4000)
        return get_multi_wire_defaults(target_encoder) | {"steps": steps}

    def _format_circuit(self) -> str:
        circuit = cast(Circuit, self._get_fitted_config().circuit)
        return format_qcnn_circuit(self._build_fitted_layout(), circuit)

    def _build_layout(self, target_encoder: TargetEncoder, n_wires: int) -> QCNNLayout:
        wiring = resolve_wiring(self, target_encoder, n_wires)
        return build_qcnn_layout(self._get_setting("block"), n_wires, **wiring)

    def _build_fitted_layout(self) -> QCNNLayout:
        config = self._get_fitted_config()
        circuit = cast(Circuit, config.circuit)
        layout = self._build_layout(config.target_encoder, config.n_wires)
        if layout.build_circuit(circuit.encoding) != circuit:
            raise ValueError(
                "The parameters describe another circuit than the fitted one. Restore `preset`, "
                "`block` and the wiring parameters, or call `fit` again."
            )
        return layout

    def _to_state(self) -> dict[str, Any]:
        state = super()._to_state()
        compile_block_parameters(state["params"])
        return state


@dataclass(kw_only=True, eq=False, repr=False)
class QCNNClassifier(QCNN, Classifier, tag="QCNNClassifier"):
    """A quantum convolutional neural network (QCNN), which repeats a two-wire block.

    For two classes it reads `<Z>` of its last wire. For more, a linear head reads the probabilities
    of several wires. A setting that is left at None comes from `preset`. The parameters that are
    not listed here, and the fitted attributes, are those of `QNNClassifier`.

    Args:
        block: `"hkp1"` to `"hkp9"`, a list of gates such as `[qp.RY, qp.RY, qp.CZ]`, or any other
            block that `qcnn_qnode` takes. By default `"hkp8"`.
        pooling: A block on the wires (dropped, kept), or `"none"`. By default `"hkp_pooling"`.
        share_weights: Whether all pairs of a layer read the same weights. By default they do if one
            wire is read.
        n_readout_wires: How many wires are read. By default 1 for two classes. For more it is half
            of the wires, from 2 to 4, or as many as give each class an outcome.
        topology: `"ring"`, or `"line"`, whose convolution and pooling need no SWAP on a device.
        preset: `"default"`; `"paper"`: 200 steps of plain gradient descent at rate 1 on the
            cross-entropy of batches of 25, with the sign of `<Z>` as the prediction; or
            `"hardware"`: as for the QNN, with the block `"cz"` and `"cz_pooling"`.
        n_wires: The width, from 2. By default, the fewest wires that hold a sample, up to 8.
        encoding: `"amplitude"` by default, `"angle"`, `"dense_angle"` or `"tree"`.
        strength: The factor on the symmetry penalty.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits(n_class=2)
        >>> model = QCNNClassifier("hkp8", random_state=0).fit(digits.images, digits.target)
        >>> model.n_wires_, model.score(digits.images, digits.target) > 0.98
        (6, True)
    """

    _presets: ClassVar = PRESETS


@dataclass(kw_only=True, eq=False, repr=False)
class QCNNRegressor(QCNN, Regressor, tag="QCNNRegressor"):
    """`QCNNClassifier`'s circuit, for one regression target or several, in any units.

    It has that class's parameters, except `loss`, `train_readout`, `multi_class` and
    `class_weight`. Its presets are `"default"` and `"hardware"`.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> QCNNRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.35
        True
    """

    _presets: ClassVar = create_regression_presets(PRESETS)
