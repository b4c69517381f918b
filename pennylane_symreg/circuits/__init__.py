"""Circuits as data: gates, encodings, ansatze and the QCNN."""

from .ansatz import Ansatz, Gate
from .circuit import Circuit, Outputs, ProbsCircuit
from .encodings import Encoding
from .layered import build_layered_ansatz
from .qcnn import build_qcnn_circuit, qcnn_qnode

__all__ = [
    "Ansatz",
    "Circuit",
    "Encoding",
    "Gate",
    "Outputs",
    "ProbsCircuit",
    "build_layered_ansatz",
    "build_qcnn_circuit",
    "qcnn_qnode",
]
