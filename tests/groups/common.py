"""Shared data, and explicit group elements that serve as oracles."""

import numpy as np
import pennylane as qp

import pennylane_symreg as sr

_RNG = np.random.default_rng(3)
IMAGES = _RNG.uniform(0.1, 1, (12, 4, 4))
TABULAR_SAMPLES = _RNG.uniform(-1, 1, (12, 3))
REFERENCE_WEIGHTS = _RNG.uniform(0.5, 1.5, 6)
LABELS = np.arange(12) % 2
FAST_FIT_OPTIONS = {"steps": 3, "random_state": 0, "progress": False}

# Reversal preserves the label, and negation flips it.
SIGNED_GROUP = sr.FeatureGroup([[2, 1, 0], np.negative], flips_label=[False, True])
# Each element of that group, with its character.
SIGNED_ELEMENTS = [
    (lambda X: X, 1),
    (lambda X: X[..., ::-1], 1),
    (lambda X: -X, -1),
    (lambda X: -X[..., ::-1], -1),
]


def compute_square_orbit(images):
    """Return the four rotations of `images`, followed by their mirror images."""
    rotations = [np.rot90(images, k, axes=(-2, -1)) for k in range(4)]
    return rotations + [rotation[..., ::-1] for rotation in rotations]


def rotate_120_degrees(x):
    """Rotate the first two features by 120 degrees, which is not a signed permutation."""
    cos = np.cos(2 * np.pi / 3)
    sin = np.sin(2 * np.pi / 3)
    return np.array([cos * x[0] - sin * x[1], sin * x[0] + cos * x[1], x[2]])


def apply_reuploading_circuit(x, w):
    """Queue a circuit with no cut: it encodes the features `x` twice, scaled by the weights `w`."""
    for layer in range(2):
        for wire in range(3):
            qp.RY(x[..., wire] * w[3 * layer + wire] + 0.3 * wire + 0.2, wire)
        qp.CNOT([0, 1])
        qp.CRX(0.7, [2, 0])
    return qp.expval(qp.Z(0))


def create_qnode(device="default.qubit", function=apply_reuploading_circuit, **options):
    return qp.QNode(function, qp.device(device, wires=3), **options)


REFERENCE_QNODE = create_qnode()


def compute_twirled_output(X, weights):
    outputs = [
        character * REFERENCE_QNODE(transform(X), weights)
        for transform, character in SIGNED_ELEMENTS
    ]
    return np.mean(outputs, axis=0)


def compute_output_penalty(X, weights):
    residuals = [
        REFERENCE_QNODE(transform(X), weights) - character * REFERENCE_QNODE(X, weights)
        for transform, character in SIGNED_ELEMENTS
    ]
    return np.mean(np.square(residuals))
