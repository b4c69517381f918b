"""Write and replay the fixtures of `released.py` and `readings.py`.

Earlier releases run this module, so it may use only the public API that they have.
"""

import shutil
import tempfile
from dataclasses import dataclass

import numpy as np

import pennylane_symreg as sr

OPERATIONS = ("load", "warm_start", "resume")
"""The methods of `FixtureCase` that read a fixture, and the keys of its `expected.npz`."""


@dataclass(frozen=True)
class FixtureCase:
    """An estimator and its training data.

    Its fixture is a directory with a saved model, a checkpoint and the expected outputs.
    """

    estimator_class: type
    params: dict
    X: np.ndarray
    y: np.ndarray | None = None
    random_state: int | None = 0
    resume_lengths: tuple[int, ...] = (4,)  # The total length of each fit that `resume` runs.

    def create_model(self, checkpoint):
        return self.estimator_class(
            checkpoint=checkpoint, random_state=self.random_state, progress=False, **self.params
        )

    def fit_model(self, model, length):
        """Fit `model` for `length` steps, or for `length` iterations if it is a search."""
        if isinstance(model, sr.QCNNSearch):
            model.set_params(n_iterations=length)
        else:
            model.set_params(steps=length)
        if self.y is None:
            return model.fit(self.X)
        return model.fit(self.X, self.y)

    def load(self, directory):
        return sr.load(directory / "model.npz", circuit=self.params.get("circuit"))

    def warm_start(self, directory):
        model = self.load(directory).set_params(warm_start=True)
        return self.fit_model(model, 3)

    def resume(self, directory):
        with tempfile.TemporaryDirectory() as checkpoint:
            shutil.copy(directory / "state.npz", checkpoint)
            for length in self.resume_lengths:
                model = self.fit_model(self.create_model(checkpoint), length)
        return model

    def compute_outputs(self, model):
        if isinstance(model, sr.PatchQGAN):
            return model.sample(2)
        if not hasattr(model, "decision_function"):
            return model.predict(self.X)
        return model.decision_function(self.X)

    def replay_operation(self, operation, directory):
        """Return the outputs of the model that `operation` gives for the fixture in `directory`."""
        model = getattr(self, operation)(directory)
        return self.compute_outputs(model)

    def write_fixture(self, directory):
        model = self.fit_model(self.create_model(directory), 2)
        model.save(directory / "model.npz")
        (directory / "lock").unlink(missing_ok=True)
        expected_outputs = {
            operation: self.replay_operation(operation, directory) for operation in OPERATIONS
        }
        np.savez(directory / "expected.npz", **expected_outputs)


def write_fixtures(cases, output_directory):
    """Write the fixture of each of the `cases` to its subdirectory of `output_directory`."""
    for name, case in cases.items():
        case.write_fixture(output_directory / name)
