"""Check at tiny sizes that the benchmarks still match the package's internals. Nothing is timed."""

import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS_DIRECTORY = Path(__file__).parents[1] / "benchmarks"


def load_script(relative_path, monkeypatch):
    """Return the globals of the benchmark at `relative_path`, without running its `main`."""
    path = BENCHMARKS_DIRECTORY / relative_path
    monkeypatch.syspath_prepend(path.parent)
    return runpy.run_path(path)


@pytest.mark.parametrize(
    ("directory_name", "dependencies"),
    [("speed", ["jax", "torch"]), ("accuracy", ["qiskit_ibm_runtime", "torch"])],
)
def test_scripts_import(directory_name, dependencies):
    if not all(map(find_spec, dependencies)):
        pytest.skip(f"The scripts need {dependencies}.")
    directory = BENCHMARKS_DIRECTORY / directory_name
    module_names = sorted(path.stem for path in directory.glob("*.py"))
    # A subprocess keeps the scripts' JAX configuration out of the other tests.
    command = [sys.executable, "-c", f"import {', '.join(module_names)}"]
    subprocess.run(command, cwd=directory, check=True)


def test_lightning_baseline_matches_estimator(monkeypatch):
    pytest.importorskip("pennylane_lightning.lightning_qubit_ops")
    script = load_script("speed/lightning.py", monkeypatch)
    jobs = script["build_training_jobs"]("hkp1", n_wires=4, n_samples=2)

    np.testing.assert_allclose(jobs["Ours"](), jobs["By hand"](), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("model_name", "n_weights"), [("CZ chain", 48), ("mirror ansatz", 57)])
def test_image_classifiers_use_custom_circuits(model_name, n_weights, monkeypatch):
    script = load_script("accuracy/symmetry_gain.py", monkeypatch)
    build_model = script["TASKS"]["mnist-0-8"].model_builders[model_name]
    X = np.random.default_rng(0).random((4, 64))

    model = build_model(strength=0, steps=1, preprocess=None, progress=False, random_state=0)
    model.fit(X, [0, 1, 0, 1])

    assert model.weights_.size == n_weights
    assert model.circuit_.readout == (0, 1, 2)
