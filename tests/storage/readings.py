"""Runs whose samples or seeds format 2 interpreted differently. They must keep that interpretation.

Run `python tests/storage/readings.py OUTPUT_DIRECTORY` with release 0.2.0.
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
TABLE = RNG.normal(size=(20, 4))
UNIT_VECTORS = TABLE / np.linalg.norm(TABLE, axis=1, keepdims=True)
IMAGES = RNG.random((20, 4, 2, 2))
ISING_STATES, _ = sr.datasets.make_ising_chain(20, n_wires=3)
LABELS = np.arange(20) % 2


@qp.qnode(qp.device("default.qubit"))
def circuit(x, w):
    qp.RY(x[0] + x[1], 0)  # On Booleans, + is a logical OR.
    qp.RX(w[0], 0)
    return qp.expval(qp.Z(0))


def create_case(estimator_class, params, X, *, random_state=1):
    # The second resumption checks that a checkpoint keeps its conventions once it is rewritten.
    return FixtureCase(
        estimator_class, params, X, LABELS, random_state=random_state, resume_lengths=(3, 4)
    )


SEARCH_PARAMS = {"n_gates": 2, "n_particles": 2, "steps": 5, "refit_steps": 0}
EARLY_STOPPING_PARAMS = {"early_stopping": True, "validation_fraction": 0.3}

# Each key is the name of a fixture's directory.
CASES = {
    "real-states": create_case(sr.QNNClassifier, {}, UNIT_VECTORS),
    "real-states-search": create_case(sr.QCNNSearch, SEARCH_PARAMS, UNIT_VECTORS),
    "channels": create_case(sr.QCNNClassifier, {}, IMAGES),
    "channels-search": create_case(sr.QCNNSearch, SEARCH_PARAMS, IMAGES),
    "ising": create_case(sr.QNNClassifier, {}, ISING_STATES),
    "ising-search": create_case(sr.QCNNSearch, SEARCH_PARAMS, ISING_STATES),
    "booleans": create_case(sr.QNNClassifier, {"circuit": circuit, "weight_shapes": 1}, TABLE > 0),
    "mirror": create_case(sr.QNNClassifier, {"symmetry": "mirror"}, TABLE),
    "mirror-search": create_case(sr.QCNNSearch, {"symmetry": "mirror", **SEARCH_PARAMS}, TABLE),
    "permutations": create_case(sr.QNNClassifier, {"symmetry": "permutations"}, IMAGES[:, 0]),
    "unseeded": create_case(sr.QNNClassifier, EARLY_STOPPING_PARAMS, TABLE, random_state=None),
    "unseeded-search": create_case(
        sr.QCNNSearch, {"strength": 0.1, **SEARCH_PARAMS}, TABLE, random_state=None
    ),
}

if __name__ == "__main__":
    write_fixtures(CASES, Path(sys.argv[1]))
