"""Memory use is bounded, oversized inputs raise, and threads and interrupts are safe."""

import json
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler

import pennylane_symreg as sr
from pennylane_symreg.errors import StorageError, TooLargeError
from tests.devices import DEFAULT_DEVICE
from tests.guarantees.common import (
    FAST_FIT_PARAMS,
    X,
    assert_close,
    build_classifier_circuit,
    create_small_search,
    create_user_circuit_model,
    y,
)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (sr.QCNNClassifier(**FAST_FIT_PARAMS), (240, 3, 200, 200)),
        (create_small_search(), (240, 200, 200, 3)),
        (sr.QNNClassifier(**FAST_FIT_PARAMS), (240, 120_000)),
        (sr.QNNClassifier(**FAST_FIT_PARAMS), (120_000, 240)),
        (sr.PatchQGAN(**FAST_FIT_PARAMS), (450_000, 8, 8)),
    ],
)
def test_integer_data_conversion_bounds_peak_memory(model, shape, tmp_path):
    samples = np.random.default_rng(0).integers(1, 255, shape, dtype="u1")
    labels = np.arange(len(samples)) % 2
    clone(model).fit(samples[:20], labels[:20])  # Compile the kernels before tracing memory.
    model = clone(model).set_params(checkpoint=tmp_path)
    if shape == (120_000, 240):
        model.set_params(n_wires=2)  # Keep the encoded samples small, since a fit must store them.
    tracemalloc.start()
    model.fit(samples, labels)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.5 * samples.nbytes


@pytest.mark.parametrize("shape", [(60, 9), (30, 400), (1100, 1200)])
def test_principal_components_match_scikit_learn(shape):
    samples = np.random.default_rng(0).normal(size=shape) * np.arange(1, shape[1] + 1)
    model = sr.QNNClassifier(n_wires=3, **FAST_FIT_PARAMS).fit(samples, np.arange(len(samples)) % 2)
    standardized_samples = StandardScaler().fit_transform(samples)
    pca = PCA(3, svd_solver="full").fit(standardized_samples)
    components = pca.transform(standardized_samples) / np.sqrt(pca.explained_variance_.mean())
    expected = np.pi / 2 * (1 + np.tanh(0.4 * components))
    assert_close(model.prepare(samples), expected, 1e-8)


INTERRUPT_SCRIPT = """
import signal, numpy as np, pennylane_symreg as sr
images = np.random.default_rng(0).random((20, 8, 8))
sr.PatchQGAN(steps=2).fit(images)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in np.linspace(0.01, 0.02, 60):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        sr.PatchQGAN(steps=10**4, progress=False).fit(images)
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timer.")
def test_interrupt_in_kernel_raises_keyboard_interrupt():
    subprocess.run([sys.executable, "-c", INTERRUPT_SCRIPT], check=True, timeout=200)


def compare_threaded_and_sequential_scores():
    sys.setswitchinterval(1e-5)
    models = [
        create_user_circuit_model(build_classifier_circuit(), steps=10, identity_pull=0.1),
        sr.QNNClassifier(device=DEFAULT_DEVICE, batch_size=2, **FAST_FIT_PARAMS),
        create_small_search(device="default.qubit", strength=0.1),
    ]
    for model in models:
        options = {"cv": 4, "scoring": "neg_log_loss", "error_score": "raise"}
        with joblib.parallel_config(backend="threading"):
            threaded_scores = cross_val_score(model, X, y, n_jobs=4, **options)
            sequential_scores = cross_val_score(model, X, y, n_jobs=1, **options)
        assert_close(threaded_scores, sequential_scores)


def test_threaded_scores_match_sequential():
    script = (
        "from tests.guarantees import test_resources\n"
        "test_resources.compare_threaded_and_sequential_scores()"
    )
    repository_root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200, cwd=repository_root)


def replace_in_header(path, old_text, new_text):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.dumps(json.loads(members["header.json"]))
    assert old_text in header
    members["header.json"] = header.replace(old_text, new_text)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("model", "old_text", "new_text"),
    [
        (sr.QNNClassifier(**FAST_FIT_PARAMS), '"n_wires": 4', '"n_wires": 1000000000'),
        (sr.QNNClassifier(**FAST_FIT_PARAMS), '"tuple": [2, 3]', '"tuple": [2, 90]'),
        (sr.QNNClassifier(**FAST_FIT_PARAMS), '"weight": 5', '"weight": 10000000000'),
        (sr.QNNClassifier(**FAST_FIT_PARAMS), '"name": "CZ"', '"name": "about"'),
        (
            sr.QCNNClassifier(**FAST_FIT_PARAMS),
            '"image_shape": {"tuple": [2, 2',
            '"image_shape": {"tuple": [90000, 90000',
        ),
        (sr.PatchQGAN(**FAST_FIT_PARAMS), '"n_wires": 4', '"n_wires": 40'),
        (sr.PatchQGAN(**FAST_FIT_PARAMS), '"depth": 6', '"depth": 1000000000'),
        (sr.PatchQGAN(**FAST_FIT_PARAMS), '"depth": 6', '"depth": 7'),
        (sr.PatchQGAN(**FAST_FIT_PARAMS), '"n_ancillas": 2', '"n_ancillas": 3'),
    ],
)
def test_load_enforces_constructor_limits(model, old_text, new_text, tmp_path):
    images = np.random.default_rng(0).random((24, 2, 2))
    clone(model).fit(images, y).save(tmp_path / "model")
    replace_in_header(tmp_path / "model", old_text, new_text)
    with pytest.raises(StorageError):
        sr.load(tmp_path / "model")


@pytest.mark.parametrize(
    "model",
    [
        sr.QNNClassifier(10**9),
        sr.QNNClassifier(n_wires=10**9),
        sr.QNNClassifier(n_init=10**9),
        create_user_circuit_model(build_classifier_circuit(), weight_shapes=(10**9, 3)),
        sr.QCNNSearch(n_particles=10**9),
        sr.PatchQGAN(depth=10**9),
    ],
)
def test_oversized_params_raise_before_allocation(model):
    with pytest.raises(TooLargeError, match="limit"):
        model.fit(X, y)
