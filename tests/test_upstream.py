"""The package works with the latest JAX, and without Lightning's binary."""

import subprocess
import sys

import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose
from pennylane_lightning.lightning_qubit import LightningQubit

import pennylane_symreg as sr
from pennylane_symreg._core.upstream import select_default_device

X, y = sr.datasets.make_shifted_majority(12, n_features=3)

# PennyLane calls `is_concrete` while it constructs AmplitudeEmbedding, before the device runs.
JAX_SCRIPT = """
import pennylane as qp
import pennylane_symreg as sr

def circuit(x, w):
    qp.AmplitudeEmbedding(x, [0], normalize=True)
    qp.RY(w, 0)
    return qp.expval(qp.Z(0))

qnode = {construction}
import jax
x = jax.numpy.array([1.0, 0.0])

def compute_loss(w):
    traced_x = w[0] ** 0 * x
    return qnode(traced_x, w[0])

gradient = jax.jit(jax.grad(compute_loss))(jax.numpy.array([0.4]))
print(gradient[0])
"""


def run_script(source):
    pytest.importorskip("jax")
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return process.stdout


@pytest.mark.xfail(reason="see `enable_jax_support`", raises=AssertionError, strict=True)
def test_pennylane_supports_installed_jax():
    source = """
import jax, pennylane as qp

def count_failures(function):
    try:
        function(jax.numpy.ones(1))
    except (AttributeError, ImportError):
        return 1
    return 0

print(count_failures(jax.jit(qp.math.is_abstract)) + count_failures(qp.math.toarray))
"""
    assert int(run_script(source)) == 0


def test_import_leaves_jax_unchanged():
    source = """
import jax
import pennylane_symreg as sr
for name in sr.__all__:
    getattr(sr, name)
print(hasattr(jax.core, "is_concrete"), hasattr(jax.core, "concrete_or_error"))
"""
    assert run_script(source).split() == ["False", "False"]


def test_device_compiles_gradient_in_new_process():
    construction = "qp.QNode(circuit, qp.device('symreg.qubit'))"
    output = run_script(JAX_SCRIPT.format(construction=construction))
    assert float(output) == pytest.approx(-np.sin(0.4), abs=1e-5)


def test_jit_compiles_gradient_on_other_device_in_new_process():
    construction = "sr.jit(qp.QNode(circuit, qp.device('default.qubit')))"
    output = run_script(JAX_SCRIPT.format(construction=construction))
    assert float(output) == pytest.approx(-np.sin(0.4), abs=1e-5)


@pytest.fixture
def without_lightning(monkeypatch):
    """Make Lightning raise its own `ImportError`, as it does where it has no binary."""
    monkeypatch.setattr(LightningQubit, "_CPP_BINARY_AVAILABLE", False)
    select_default_device.cache_clear()
    yield
    select_default_device.cache_clear()


def queue_circuit(x, w):
    qp.AngleEmbedding(x, range(3), rotation="Y")
    qp.BasicEntanglerLayers(w, range(3))
    return qp.expval(qp.Z(0))


@pytest.mark.skipif(not LightningQubit._CPP_BINARY_AVAILABLE, reason="Lightning has no binary.")
def test_default_device_prefers_lightning():
    assert sr.qcnn_qnode("hkp1", n_wires=2).device.name == "lightning.qubit"


def test_default_device_selection_draws_no_global_random_number():
    select_default_device.cache_clear()
    initial_state = np.random.get_state()[1:3]  # noqa: NPY002
    select_default_device()
    np.testing.assert_equal(np.random.get_state()[1:3], initial_state)  # noqa: NPY002


@pytest.mark.parametrize(
    "options", [{}, {"circuit": queue_circuit, "weight_shapes": {"w": (1, 3)}}]
)
def test_to_qnode_works_without_lightning(without_lightning, options):
    model = sr.QNNClassifier(steps=2, random_state=0, **options).fit(X, y)
    outputs = model.to_qnode()(model.prepare(X), model.weights_)
    assert_allclose(outputs * model.scale_ + model.offset_, model.decision_function(X))


def test_search_and_qgan_qnodes_work_without_lightning(without_lightning):
    search = sr.QCNNSearch(3, n_wires=2, n_particles=2, n_iterations=0, steps=2, refit_steps=0)
    gan = sr.PatchQGAN(steps=1, random_state=0).fit(np.abs(X))
    search.set_params(random_state=0).fit(X, y)
    assert search.to_qnode().device.name == "default.qubit"
    assert gan.to_qnode().device.name == "default.qubit"


def test_qcnn_qnode_works_without_lightning(without_lightning):
    qnode = sr.qcnn_qnode([6, 6, 8], n_wires=2)
    assert qnode([1, 0, 0, 0], np.array([0, np.pi / 3, 0, 0])) == pytest.approx(0.5)


def test_measured_penalty_works_without_lightning(without_lightning):
    penalty = sr.symmetry_penalty(
        lambda w: qp.RX(w, 0), weights={"w": 0.3}, symmetry="Z", method="measured"
    )
    assert penalty(np.pi / 3) == pytest.approx(np.sqrt(2))


def test_exported_script_works_without_lightning(without_lightning):
    model = sr.QNNClassifier(steps=2, random_state=0).fit(X, y)
    namespace = {}
    exec(model.export(), namespace)
    assert_allclose(namespace["decision_function"](X), model.decision_function(X))
