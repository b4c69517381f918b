"""Test accuracies in percent, from Zhang, Cai and Lin, Chin. J. Quantum Electron. 42, 123 (2025).

Each triple is HKP-QCNN, GPZ-QCNN and PSO-QCNN. None marks a cell that the paper leaves empty.
"""

type AccuracyTriple = tuple[float | None, float | None, float | None]

ACCURACY_BY_GATES: dict[str, dict[int, AccuracyTriple]] = {
    "Fashion-MNIST": {
        3: (90.9, 90.77, 94.45),
        6: (90.7, 91.62, 94.6),
        8: (90.4, None, 94.7),
        10: (89.9, 89.7, 94.7),
    },
    "MNIST": {
        3: (96.8, 95.25, 98.77),
        6: (97.8, 92.72, 98.96),
        8: (97.2, None, 99.05),
        10: (98.3, 95.91, 99.05),
    },
}
"""Tables 3 and 4."""

ACCURACY_BY_PARAMETERS: dict[str, dict[int, AccuracyTriple]] = {
    "Fashion-MNIST": {
        9: (None, None, 94.7),
        12: (90.9, 90.77, 94.6),
        18: (90.1, 89.57, 94.7),
        36: (89.9, 89.7, None),
    },
    "MNIST": {
        12: (96.8, 95.25, 98.77),
        15: (None, None, 99.05),
        18: (93.8, 97.31, 99.05),
        30: (None, None, 99.05),
        36: (98.3, 95.91, None),
    },
}
"""Tables 5 and 6."""

CNN_ACCURACY = {"Fashion-MNIST": 87.67, "MNIST": 86.32}
"""Table 7."""
