"""`save` and `load` of fitted models."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from sklearn.exceptions import NotFittedError

import pennylane_symreg as sr
from pennylane_symreg import QCNNClassifier, QNNClassifier
from pennylane_symreg.errors import StorageError

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
X = np.sin(np.arange(36.0) ** 1.5).round(3).reshape(12, 3)
LABELS = np.array(["a", "b", "c"] * 4)
# The settings of the fit that wrote `fit_checkpoint_v1`, at 5 steps. None is left to a preset.
CHECKPOINT_V1_PARAMS = {"preset": "paper", "depth": 1, "symmetry": "spectral", "random_state": 0}


def test_new_process_gives_identical_predictions(tmp_path):
    images = np.random.default_rng(0).random((12, 5, 7))
    model = QCNNClassifier([(6, 1), (11, 0)], n_wires=4, strength=0.1, steps=5).fit(images, LABELS)
    model.save(tmp_path / "model")
    np.save(tmp_path / "images.npy", images)
    script = (
        "import numpy as np, pennylane_symreg as sr\n"
        "print(sr.load('model').predict_proba(np.load('images.npy')).tolist())"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert json.loads(stdout) == model.predict_proba(images).tolist()


@pytest.mark.parametrize(
    ("symmetry", "n_wires"),
    [("spectral", 2), ("local", 2), (qp.SWAP([0, 1]), 3), (np.diag([1, 1j] * 4), 3)],
)
def test_load_restores_fitted_attributes(tmp_path, symmetry, n_wires):
    frame = pd.DataFrame(X, columns=["p", "q", "r"])
    labels = pd.Series(["no", "yes"] * 6)
    model = QNNClassifier(
        symmetry=symmetry, n_wires=n_wires, steps=4, batch_size=3, warm_start=True
    )
    model.fit(frame, labels).save(tmp_path / "model")
    loaded_model = sr.load(tmp_path / "model")
    assert loaded_model.feature_names_in_.tolist() == ["p", "q", "r"]
    assert loaded_model.predict(frame).tolist() == model.predict(frame).tolist()
    np.testing.assert_array_equal(loaded_model.symmetry_[0].matrix(), model.symmetry_[0].matrix())
    np.testing.assert_equal(loaded_model.history_, model.history_)

    loaded_model.fit(frame, labels)
    model.fit(frame, labels)
    np.testing.assert_allclose(loaded_model.weights_, model.weights_, atol=1e-12)


def test_saved_file_omits_device(tmp_path):
    device = qp.device("default.qubit")
    device.token = "not-a-real-token"
    model = QNNClassifier(steps=1, callbacks=lambda *_: None).fit(X, LABELS)
    expected = model.decision_function(X)
    model.set_params(device=device, shots=10).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"token" not in content
    assert b"default.qubit" not in content
    np.testing.assert_array_equal(sr.load(tmp_path / "model").decision_function(X), expected)
    assert model.device is device


def test_symmetry_round_trips(tmp_path):
    symmetry = sr.spectral_symmetry(np.diag([0.1, 0.2, 0.3, 0.4]))
    symmetry.save(tmp_path / "S")
    np.testing.assert_array_equal(sr.load(tmp_path / "S").matrix(), symmetry.matrix())


def test_invalid_save_and_load_calls_raise(tmp_path):
    model = QNNClassifier(steps=1, checkpoint=tmp_path)
    with pytest.raises(NotFittedError):
        model.save(tmp_path / "model")
    model.fit(X, LABELS).save(tmp_path / "model")
    with pytest.raises(StorageError, match="checkpoint="):
        sr.load(tmp_path / "state.npz")
    with pytest.raises(ValueError, match="Leave out `circuit`"):
        sr.load(tmp_path / "model", circuit=print)


@pytest.mark.parametrize("name", ["qnn", "qcnn"])
def test_format_1_model_loads(name):
    model = sr.load(FIXTURE_DIRECTORY / f"{name}_classifier_v1.npz")
    decisions_path = FIXTURE_DIRECTORY / "classifier_decisions_v1.json"
    expected = json.loads(decisions_path.read_text())[name]
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)


def test_format_1_checkpoint_resumes(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "fit_checkpoint_v1", tmp_path / "run")
    executed_steps = []
    model = QNNClassifier(steps=8, **CHECKPOINT_V1_PARAMS)
    expected = model.fit(X, LABELS == "a").weights_
    model.set_params(
        checkpoint=tmp_path / "run", callbacks=lambda _, step: executed_steps.append(step)
    )
    np.testing.assert_allclose(model.fit(X, LABELS == "a").weights_, expected, atol=1e-6)
    assert executed_steps == [6, 7, 8]


@pytest.mark.parametrize("symmetry", [["spectral", "ZZ"], ["spectral", "local"]])
def test_symmetry_list_round_trips_at_zero_strength(symmetry, tmp_path):
    samples = np.random.default_rng(0).random((10, 2))
    labels = np.arange(10) % 2
    model = QNNClassifier(symmetry=symmetry, strength=0, steps=1).fit(samples, labels)
    model.save(tmp_path / "model")
    loaded_model = sr.load(tmp_path / "model")
    loaded_model.set_params(strength=0.1, warm_start=True).fit(samples, labels)
    assert loaded_model.symmetry_[0].kind == "spectral"
    assert len(loaded_model.symmetry_) > 1
