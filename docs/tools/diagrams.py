"""The flowcharts and circuit diagrams of the concept pages. The package builds the circuits."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pennylane as qp
from matplotlib.patches import FancyBboxPatch

import pennylane_symreg as sr
from pennylane_symreg.circuits import Encoding, build_layered_ansatz
from pennylane_symreg.circuits.blocks import HKP_BLOCKS, HKP_POOLING
from pennylane_symreg.plots.style import COLORS, create_panels

BOX_COLORS = {"facecolor": "#e3f0f8", "edgecolor": COLORS[0]}
GATE_BOX_STYLE = {"boxstyle": "round", **BOX_COLORS}
ARROW_STYLE = {"arrowstyle": "->", "color": "black", "shrinkA": 0, "shrinkB": 0}


class Box(NamedTuple):
    """A node of a flowchart."""

    text: str
    caption: str = ""  # Drawn below the box.


def draw_flowchart(*rows, loop_label=None):
    """Draw rows of boxes, with an arrow from each box to the next in its row.

    Args:
        *rows: Lists of `Box`. `None` leaves a column empty.
        loop_label: The label of an arrow from the first row's last box back to its first, if any.
    """
    n_columns = max(map(len, rows))
    figure, grid = create_panels(size=(1.9 * n_columns, 1.5 * len(rows) + 0.3))
    ax = grid[0, 0]
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(len(rows) - 0.25, -0.4))
    ax.set_axis_off()
    for y, row in enumerate(rows):
        x_positions = [x for x, box in enumerate(row) if box is not None]
        for x, next_x in zip(x_positions, [*x_positions[1:], None], strict=True):
            draw_box(ax, row[x], x, y)
            if next_x is not None:
                ax.annotate("", xy=(next_x - 0.4, y), xytext=(x + 0.4, y), arrowprops=ARROW_STYLE)
    if loop_label is not None:
        last_x = len(rows[0]) - 1
        ax.plot([last_x, last_x, 0], [0.24, 0.5, 0.5], color="black", linewidth=1)
        ax.annotate("", xy=(0, 0.24), xytext=(0, 0.5), arrowprops=ARROW_STYLE)
        ax.text(last_x / 2, 0.55, loop_label, ha="center", va="top")
    return figure


def draw_box(ax, box, x, y):
    ax.add_patch(FancyBboxPatch((x - 0.38, y - 0.22), 0.76, 0.44, "round,pad=0.02", **BOX_COLORS))
    ax.text(x, y, box.text, ha="center", va="center")
    ax.text(x, y + 0.3, box.caption, ha="center", va="top", color=COLORS[1], fontsize="small")


def draw_circuits(circuits, *, size):
    """Draw circuits side by side.

    Args:
        circuits: The operations of each circuit, by title. A single circuit gets no title.
        size: The width and height of the whole figure, in inches.
    """
    width, height = size
    width_ratios = [
        qp.tape.QuantumScript(operations).graph.get_depth() + 2 for operations in circuits.values()
    ]
    panel_size = (width / len(circuits), height)
    figure, grid = create_panels(1, len(circuits), size=panel_size, width_ratios=width_ratios)
    for ax, (title, operations) in zip(grid[0], circuits.items(), strict=True):
        draw_operations(ax, operations)
        if len(circuits) > 1:
            ax.set_title(title, fontsize="medium")
    return figure


def draw_operations(ax, operations):
    """Draw `operations` and their wires on `ax`, each operation in the first free column."""
    n_wires = 1 + max(wire for operation in operations for wire in operation.wires)
    next_free_columns = [0] * n_wires
    for operation in operations:
        spanned_wires = range(min(operation.wires), max(operation.wires) + 1)
        column = max(next_free_columns[wire] for wire in spanned_wires)
        for wire in spanned_wires:
            next_free_columns[wire] = column + 1
        draw_operation(ax, operation, column)
    right_edge = max(next_free_columns) - 0.2
    ax.hlines(range(n_wires), -0.8, right_edge, color="black", linewidth=0.8, zorder=0)
    ax.set(ylim=(n_wires - 0.4, -0.6))
    ax.set_axis_off()


def draw_operation(ax, operation, column):
    """Draw one operation.

    Args:
        ax: The axes to draw on.
        operation: A one-wire gate, a gate with one control, or a state preparation.
        column: The x coordinate.
    """
    wires = operation.wires
    draw_label = partial(ax.text, ha="center", va="center", bbox=GATE_BOX_STYLE)
    if isinstance(operation, qp.StatePrep):
        draw_label(column, np.mean(wires), "\n\nx / |x|\n\n")
        return
    label = operation.name.removeprefix("Pauli")
    if len(wires) == 2:
        ax.plot([column, column], list(wires), color="black", linewidth=1)
        ax.plot(column, wires[0], "o", color="black", markersize=5)
        label = label.removeprefix("C").replace("NOT", "X")  # The gate on the target wire.
    draw_label(column, wires[-1], label, fontsize="small")


def list_operations(ansatz):
    return ansatz.queue(np.zeros(ansatz.n_weights)).decomposition()


def draw_encodings():
    circuits = {"amplitude": [qp.StatePrep(np.eye(4)[0], [0, 1])]}
    for name in ("angle", "dense_angle", "tree"):
        circuits[name] = list_operations(Encoding(name, 2).ansatz)
    return draw_circuits(circuits, size=(8, 1.8))


def draw_layered_circuit(n_wires, **ansatz_options):
    encoding = list_operations(Encoding("angle", n_wires).ansatz)
    layers = list_operations(build_layered_ansatz(n_wires, 2, **ansatz_options))
    return draw_circuits({"circuit": encoding + layers}, size=(7, 0.5 * n_wires))


def draw_qcnn():
    model = sr.QCNNClassifier(n_wires=8, steps=0, preprocess=None).fit(np.eye(256)[:2], [0, 1])
    figure, grid = create_panels(size=(8, 3.6))
    sr.plots.plot_circuit(model, ax=grid[0, 0])
    return figure


def draw_qcnn_blocks():
    circuits = {
        "hkp8": list_operations(HKP_BLOCKS["hkp8"]),
        "pooling": list_operations(HKP_POOLING),
    }
    return draw_circuits(circuits, size=(7, 1.8))


# For each figure's name, the function that draws it.
DIAGRAMS = {
    "pipeline": partial(
        draw_flowchart,
        [
            Box("sample $x$", "augmentation\nchanges the sample"),
            Box("encoded state\n$\\rho(x)$"),
            Box("trained\nunitary $W$", "the unitary penalty\nconstrains $W$"),
            Box("output $f(x)$", "the twirl\naverages the output"),
            Box("decision\n$d(x)$", "the output penalty\ncompares decisions"),
        ],
    ),
    "discovery-steps": partial(
        draw_flowchart,
        [
            Box("candidate\ngroups"),
            Box("are the inputs\nsymmetric?", "the ratio,\nfrom all samples"),
            Box("do the labels\nagree?", "the veto,\nfrom labelled samples"),
            Box("take the largest\nmovement", "or no group"),
        ],
    ),
    "search-steps": partial(
        draw_flowchart,
        [
            Box("particles, such\nas [6, 6, 8]"),
            Box("a block each:\nRY, RY, CNOT"),
            Box("train a QCNN\nfor each"),
            Box("score on\nvalidation data"),
        ],
        loop_label="move towards the best",
    ),
    "jit-steps": partial(
        draw_flowchart,
        [
            Box("arguments", "plain QNode"),
            Box("your Python\nfunction"),
            Box("PennyLane's\ntape"),
            Box("simulation"),
        ],
        [
            Box("arguments", "sr.jit"),
            Box("recorded formula\nfor the angles", "checked on each call"),
            None,
            Box("simulation"),
        ],
    ),
    "encodings": draw_encodings,
    "qnn": partial(draw_layered_circuit, n_wires=4),
    "qgan": partial(draw_layered_circuit, n_wires=5, rotations=("RY",)),
    "qcnn": draw_qcnn,
    "blocks": draw_qcnn_blocks,
}
