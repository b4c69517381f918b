"""CUDA tensors give the same values as CPU tensors, and their results stay on the GPU."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.guarantees.common import FAST_FIT_PARAMS, X, assert_close, build_classifier_circuit, y

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
WEIGHTS = np.random.default_rng(0).normal(size=(2, 3))


def create_qnode(**options):
    return qp.QNode(
        build_classifier_circuit(), qp.device("symreg.qubit", wires=3, seed=0), **options
    )


def build_penalty_function(symmetry):
    def compute_penalty(x, w):
        qnode = create_qnode()
        penalty = sr.symmetry_penalty(qnode, data={"x": x}, weights={"w": w}, symmetry=symmetry)
        return penalty(w)

    return compute_penalty


def evaluate_torch_layer(x, w):
    circuit = build_classifier_circuit()
    qnode = qp.QNode(lambda inputs, w: circuit(inputs, w), qp.device("symreg.qubit"))
    layer = qp.qnn.TorchLayer(sr.jit(qnode), {"w": (2, 3)}).to(x)
    layer.qnode_weights["w"] = w
    return layer(x)


FUNCTIONS = {
    "device": create_qnode(),
    "parameter-shift": create_qnode(diff_method="parameter-shift"),
    "jit": sr.jit(create_qnode()),
    "batched jit": sr.jit(create_qnode(), batch="x"),
    "layer": evaluate_torch_layer,
    "twirl": sr.twirl(create_qnode(), "reversal"),
    "unitary penalty": build_penalty_function("spectral"),
    "output penalty": build_penalty_function("reversal"),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_cuda_values_and_gradients_match_cpu(name, dtype, tolerance):
    results = {}
    for device in ("cpu", "cuda"):
        samples = torch.tensor(X, dtype=dtype, device=device)
        weights = torch.tensor(WEIGHTS, dtype=dtype, device=device, requires_grad=True)
        value = FUNCTIONS[name](samples, weights)
        value.sum().backward()
        assert value.device == weights.grad.device == weights.device
        results[device] = torch.cat([value.detach().ravel(), weights.grad.ravel()]).cpu().numpy()
    assert_close(results["cuda"], results["cpu"], tolerance)


def test_estimator_accepts_cuda_tensors():
    samples = torch.tensor(X, device="cuda")
    labels = torch.tensor(y, device="cuda")
    decisions = sr.QNNClassifier(**FAST_FIT_PARAMS).fit(samples, labels).decision_function(samples)
    assert_close(decisions, sr.QNNClassifier(**FAST_FIT_PARAMS).fit(X, y).decision_function(X))
