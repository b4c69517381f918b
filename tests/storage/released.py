"""The models whose files and checkpoints are stored for each format version.

Run `python tests/storage/released.py OUTPUT_DIRECTORY` with the release that introduces a format.
It also records what that release computes from each file, which later releases must reproduce.
"""

import sys
from pathlib import Path

import numpy as np
import pennylane as qp

import pennylane_symreg as sr

if __package__:
    from .fixture_cases import FixtureCase, write_fixtures
else:  # A script has its own directory on the import path, but not the repository root.
    from fixture_cases import FixtureCase, write_fixtures

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (24, 3))
COLOUR_IMAGES = RNG.random((6, 3, 2, 5))
FOUR_CHANNEL_IMAGES = RNG.random((24, 4, 2, 2))
GREY_IMAGES = RNG.random((24, 3, 3))
BINARY_LABELS = X[:, 0] > 0
MULTICLASS_LABELS = np.array(list("abc" * 8))


@qp.qnode(qp.device("default.qubit", wires=3))
def circuit(x, w, b):
    qp.AngleEmbedding(x, range(3), "Y")
    qp.BasicEntanglerLayers(w, range(3))
    qp.RY(b, 0)
    return qp.expval(qp.Z(0))


USER_CIRCUIT_PARAMS = {"circuit": circuit, "weight_shapes": {"w": (1, 3), "b": ()}}
SEARCH_PARAMS = {"n_gates": 3, "n_particles": 3, "steps": 10, "refit_steps": 5, "strength": 0.1}
ARCHITECTURE_PARAMS = SEARCH_PARAMS | {"preset": "accurate", "max_two_wire_gates": 4}
HARDWARE_PARAMS = {"preset": "hardware", "n_wires": 3}
QGAN_PARAMS = {"depth": 1, "preset": "paper"}
LABEL_FLIPPING_GROUP = sr.FeatureGroup([[2, 1, 0]], flips_label=[True])

# Each key is the name of a fixture's directory.
CASES = {
    "qnn": FixtureCase(
        sr.QNNClassifier, {"n_init": 2, "optimizer": "nesterov"}, X, MULTICLASS_LABELS
    ),
    "list": FixtureCase(sr.QNNClassifier, {"symmetry": ["spectral", "local"]}, X, BINARY_LABELS),
    "own": FixtureCase(sr.QNNClassifier, USER_CIRCUIT_PARAMS, X, BINARY_LABELS),
    "search": FixtureCase(sr.QCNNSearch, SEARCH_PARAMS, X, MULTICLASS_LABELS),
    "table-qgan": FixtureCase(sr.PatchQGAN, QGAN_PARAMS, X * [1, 10, 100]),
    "colour-qgan": FixtureCase(sr.PatchQGAN, QGAN_PARAMS, COLOUR_IMAGES),
    "twirl": FixtureCase(sr.QNNClassifier, {"symmetry": LABEL_FLIPPING_GROUP}, X, BINARY_LABELS),
    "four-channels": FixtureCase(sr.QCNNClassifier, {}, FOUR_CHANNEL_IMAGES, BINARY_LABELS),
    "architectures": FixtureCase(sr.QCNNSearch, ARCHITECTURE_PARAMS, X, MULTICLASS_LABELS),
    "regressor": FixtureCase(sr.QCNNRegressor, {"early_stopping": True}, X, np.square(X[:, :2])),
    "output-penalty": FixtureCase(
        sr.QNNClassifier, {"symmetry": "reversal", "enforce": "outputs"}, X, MULTICLASS_LABELS
    ),
    "qgan": FixtureCase(sr.PatchQGAN, {"depth": 1}, COLOUR_IMAGES),
    "hardware": FixtureCase(sr.QNNClassifier, HARDWARE_PARAMS, GREY_IMAGES, MULTICLASS_LABELS),
    "hardware-search": FixtureCase(
        sr.QCNNSearch, SEARCH_PARAMS | HARDWARE_PARAMS, X, BINARY_LABELS
    ),
}
FIRST_VERSIONS = (
    dict.fromkeys(CASES, 1)
    | dict.fromkeys(["twirl", "architectures", "regressor", "output-penalty", "qgan"], 2)
    | {"four-channels": 3}
    | dict.fromkeys(["hardware", "hardware-search"], 5)
)

if __name__ == "__main__":
    write_fixtures(CASES, Path(sys.argv[1]))
