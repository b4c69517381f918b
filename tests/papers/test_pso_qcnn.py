import csv
import json

import numpy as np
import pennylane as qp
import pytest
from scipy.ndimage import zoom

from pennylane_symreg.papers import reproduce
from pennylane_symreg.papers.pso_qcnn.baselines import (
    build_gpz_circuit,
    compute_cnn_margin,
    count_cnn_parameters,
)
from pennylane_symreg.papers.pso_qcnn.inputs import extract_centre_strip


def test_centre_strip_matches_bilinear_resize():
    image = np.random.default_rng(0).random((28, 28))
    expected = zoom(image, (256 / 28, 1 / 28), order=1, mode="nearest", grid_mode=True)

    np.testing.assert_allclose(extract_centre_strip(image[None])[0], expected[:, 0], atol=1e-12)


def compute_torch_logits(parameters, X):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    n_features = X.shape[1]
    first_convolution = nn.Conv1d(1, 2, 2, padding=1)
    second_convolution = nn.Conv1d(2, 2, 2, padding=1)
    linear = nn.Linear(n_features // 2, 2)
    tensors = iter(torch.tensor(parameters).split([4, 2, 8, 2, n_features, 2]))
    for layer in (first_convolution, second_convolution, linear):
        # PyTorch orders the axes of its weights in reverse.
        weight = next(tensors).reshape(layer.weight.shape[::-1])
        layer.weight.data = weight.permute(*reversed(range(weight.ndim)))
        layer.bias.data = next(tensors)

    activations = torch.tensor(X)[:, None]
    for convolution in (first_convolution, second_convolution):
        activations = nn.MaxPool1d(2)(convolution(activations).relu())
    return linear(activations.transpose(1, 2).flatten(1)).detach().numpy()


@pytest.mark.parametrize(("n_features", "n_parameters"), [(8, 26), (16, 34)])
def test_cnn_matches_pytorch(n_features, n_parameters):
    rng = np.random.default_rng(0)
    parameters = rng.normal(0.2, 1, n_parameters)
    X = rng.normal(size=(7, n_features))

    logits = compute_torch_logits(parameters, X)

    assert count_cnn_parameters(n_features) == n_parameters
    assert np.ptp(logits[:, 0]) > 0
    expected = logits[:, 1] - logits[:, 0]
    np.testing.assert_allclose(compute_cnn_margin(parameters, X), expected, atol=1e-12)


def test_gpz_circuit_has_published_weight_counts():
    circuits = [build_gpz_circuit(block) for block in ("hkp1", "hkp3", "hkp8")]

    assert [circuit.ansatz.n_weights for circuit in circuits] == [12, 18, 36]


def test_gpz_circuit_propagates_bit_flip_to_readout():
    # With zero weights, each pair's two CNOTs copy the discarded wire onto the retained one.
    x = np.zeros(12)
    x[10] = np.pi
    qnode = build_gpz_circuit("hkp1").create_qnode(qp.device("default.qubit"))

    assert qnode(x, np.zeros(12)) == pytest.approx(-1)


def test_quick_mode_writes_tables_figures_and_seeds(tmp_path):
    output_directory = reproduce("pso-qcnn", out=tmp_path, quick=True, n_jobs=1, progress=False)

    figure_names = {path.stem for path in output_directory.glob("*.png")}
    assert figure_names == {f"figure-{number}" for number in (5, 7, 9, 10)}
    with (output_directory / "table-7.csv").open() as file:
        square_row, strip_row = csv.DictReader(file)
    assert square_row["input"] == "16x16"
    assert strip_row["input"] == "strip"
    assert float(square_row["logistic, 257 parameters"]) > 98
    run_record = json.loads((output_directory / "run.json").read_text())
    assert {task["random_state"] for task in run_record["tasks"]["searches"]} == {0, 1}
