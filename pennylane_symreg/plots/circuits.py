"""Circuit diagrams of a QCNN and of its two-wire block."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._core.validation import validate_integer
from ..circuits.blocks import BlockLike, describe_block, parse_layer_blocks
from ..circuits.qcnn import QCNNLayout
from ..estimators.qcnn import QCNN
from ..estimators.search import QCNNSearch
from .search import validate_search
from .style import COLORS, style_axes

_BLOCK_COLOR = COLORS[0]
_POOLING_COLOR = COLORS[1]
_READOUT_COLOR = COLORS[2]


def plot_block(
    block: QCNNSearch | QCNN | BlockLike, *, layer: int = 1, ax: Axes | None = None
) -> Axes:
    """Draw a two-wire block without its identity gates.

    Args:
        block: A fitted `QCNNSearch`, a QCNN model, or a block as `qcnn_qnode` takes it.
        layer: The layer whose block to draw, counted from 1, if the layers have different blocks.
        ax: The axes to draw on; new ones by default.
    """
    if isinstance(block, BaseEstimator):
        block = _get_qcnn(block)._get_setting("block")
    layer_blocks = parse_layer_blocks(block)
    layer_index = 0
    if len(layer_blocks) > 1:
        layer_index = validate_integer(layer, "layer", limit=len(layer_blocks)) - 1
    gates = [gate for gate in layer_blocks[layer_index].gates if gate.name != "Identity"]
    ax = _draw_wires(ax, end_columns=[len(gates) + 1] * 2)
    for column, gate in enumerate(gates, start=1):
        label = _abbreviate_gate_name(gate.name)
        is_controlled = gate.name.startswith("C")
        _draw_gate(ax, column, gate.wires, label, _BLOCK_COLOR, is_controlled=is_controlled)
    ax.set_ylim(2, -1)
    return ax


def plot_circuit(model: QCNNSearch | QCNN, *, ax: Axes | None = None) -> Axes:
    """Draw a whole QCNN: layer i's block as $U_i$, its pooling as $P_i$, and the read-out.

    Args:
        model: A fitted `QCNNSearch`, `QCNNClassifier` or `QCNNRegressor`.
        ax: The axes to draw on; new ones by default.
    """
    qcnn = _get_qcnn(model)
    check_is_fitted(qcnn)
    layout = qcnn._build_fitted_layout()
    columns = _assign_columns(layout)
    readout_column = max(columns, default=0) + 1

    end_columns = [readout_column] * layout.n_wires
    for column, placement in zip(columns, layout.placements, strict=True):
        discarded_wire = placement.pair[0]
        if placement.kind == "pool" and discarded_wire not in layout.readout:
            end_columns[discarded_wire] = column
    ax = _draw_wires(ax, end_columns)

    for column, placement in zip(columns, layout.placements, strict=True):
        if not placement.unit.gates:
            continue
        layer = placement.layer + 1
        if placement.kind == "pool":
            _draw_gate(
                ax, column, placement.pair, f"$P_{layer}$", _POOLING_COLOR, is_controlled=True
            )
        else:
            _draw_gate(ax, column, placement.pair, f"$U_{layer}$", _BLOCK_COLOR)

    readout_label = r"$\langle Z \rangle$"
    if len(layout.readout) > 1:
        readout_label = "$p$"
    for wire in layout.readout:
        _draw_gate(ax, readout_column, [wire], readout_label, _READOUT_COLOR)
    ax.set_title(f"$U$ = {describe_block(qcnn._get_setting('block'))}", fontsize="small", wrap=True)
    return ax


def _get_qcnn(model: object) -> QCNN:
    """Return `model` if it is a QCNN, or its best estimator if it is a search."""
    if isinstance(model, QCNN):
        return model
    if not isinstance(model, QCNNSearch):
        raise TypeError(
            "This plot needs a `QCNNSearch`, `QCNNClassifier` or `QCNNRegressor`, got a "
            f"{type(model).__name__}. Draw any other circuit with `qp.draw_mpl(model.to_qnode())`."
        )
    return validate_search(model).best_estimator_


def _abbreviate_gate_name(name: str) -> str:
    """Return the label of the box on the target wire, such as `"X"` for `"CNOT"`."""
    target_name = name.removeprefix("Pauli").removeprefix("Controlled").removeprefix("C")
    return target_name.replace("NOT", "X").replace("Hadamard", "H").replace("PhaseShift", "P")


def _assign_columns(layout: QCNNLayout) -> list[int]:
    """Return a diagram column, from 1, for each of `layout.placements`, so that none overlap."""
    columns = []
    next_free_columns = [1] * layout.n_wires
    stages = groupby(layout.placements, lambda placement: (placement.kind, placement.layer))
    for _, placements in stages:
        # A stage starts after the previous one has ended on all wires.
        next_free_columns = [max(next_free_columns)] * layout.n_wires
        for placement in placements:
            crossed_wires = range(min(placement.pair), max(placement.pair) + 1)
            column = max(next_free_columns[wire] for wire in crossed_wires)
            for wire in crossed_wires:
                next_free_columns[wire] = column + 1
            columns.append(column)
    return columns


def _draw_wires(ax: Axes | None, end_columns: list[int]) -> Axes:
    """Draw on `ax`, or on new axes, one wire from column 0 to each of `end_columns`."""
    wires = range(len(end_columns))
    ax = style_axes(ax, ylabel="wire", xticks=[], yticks=wires, ylim=(len(wires) - 0.4, -0.6))
    ax.set_xlim(0, max(end_columns) + 0.6)
    ax.grid(visible=False)
    ax.spines[:].set_visible(False)
    ax.hlines(wires, 0, end_columns, color="black", linewidth=0.8)
    return ax


def _draw_gate(
    ax: Axes,
    column: int,
    wires: Sequence[int],
    label: str,
    color: str,
    *,
    is_controlled: bool = False,
) -> None:
    """Draw a gate as labelled boxes, joined by a vertical line.

    Args:
        ax: The axes to draw on.
        column: The x coordinate.
        wires: The wires that the gate acts on.
        label: The text in each box.
        color: The colour of the line and of the box outlines.
        is_controlled: Whether only the last wire gets a box, and the first a control dot.
    """
    ax.plot([column] * len(wires), wires, color=color, marker="o", markersize=5)
    box_style = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": color}
    target_wires = wires
    if is_controlled:
        target_wires = wires[-1:]
    for wire in target_wires:
        ax.text(column, wire, label, ha="center", va="center", fontsize="small", bbox=box_style)
