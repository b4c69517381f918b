import csv

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.cli import main
from pennylane_symreg.papers.symmetry.trials import compute_identity_accuracy, train


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_quick_mode_writes_all_experiments(tmp_path):
    command = ["reproduce", "symmetry", "--quick", "--quiet", "--jobs=1", f"--out={tmp_path}"]

    assert main(command) == 0

    parameter_shift_row = read_csv(tmp_path / "parameter-shift.csv")[0]
    assert float(parameter_shift_row["largest gap in weights"]) < 1e-6
    assert len(read_csv(tmp_path / "early-loss.csv")) == 2 * 3 * 6  # Depths, sources, strengths.
    regularizers = {row["regulariser"] for row in read_csv(tmp_path / "weight-decay.csv")}
    assert regularizers == {"theoretical", "weight decay", "unrelated", "pull to identity"}
    assert "Cite nothing" in (tmp_path / "report.md").read_text("utf-8")
    assert (tmp_path / "test-accuracy-curves.png").exists()


def test_identity_control_predicts_sign_of_first_cosine():
    X, y = sr.datasets.make_xy_chain(300, seed=4)
    predictions = np.sign(np.cos(X[100:, 0]))
    expected = np.mean(predictions == y[100:])

    assert compute_identity_accuracy([4])["accuracy"] == [pytest.approx(expected)]


def test_recorded_metrics_match_default_qubit():
    X, y = sr.datasets.make_xy_chain(300, seed=2)
    model = sr.QNNClassifier(preset="paper", steps=3, random_state=7).fit(X[:100], y[:100])
    qnode = model.to_qnode("default.qubit")
    train_margins, test_margins = np.split(y * qnode(X, model.weights_), [100])
    S = model.symmetry_[0].matrix()
    W = qp.matrix(model.circuit_.ansatz.queue, wire_order=range(5))(model.weights_)
    expected = [
        1 - train_margins.mean(),
        1 - test_margins.mean(),
        np.mean(train_margins > 0),
        np.mean(test_margins > 0),
        np.linalg.norm(S @ W - W @ S),
    ]

    result = train(
        draw=2, seeds=[7], settings=[(2, "empirical", 0.2)], n_rows=100, epochs=3, optimizer="adam"
    )

    np.testing.assert_allclose(result["values"][0, 0, :5, -1], expected, atol=1e-9)
