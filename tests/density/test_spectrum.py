import numpy as np
import pytest

from pennylane_symreg import input_density
from pennylane_symreg.circuits import Encoding
from pennylane_symreg.density import convert_to_density


def compute_p_values(n_wires, n_samples, max_angle):
    encoding = Encoding("angle", n_wires)
    p_values = []
    for seed in range(200):
        X = np.random.default_rng(seed).uniform(0, max_angle, (n_samples, n_wires))
        p_values.append(input_density(encoding, X).compute_noise_p_value())
    return np.array(p_values)


@pytest.mark.parametrize(("n_wires", "n_samples"), [(1, 50), (5, 10), (5, 100)])
def test_noise_p_value_calibration_under_equation_14(n_wires, n_samples):
    p_values = compute_p_values(n_wires, n_samples, max_angle=2 * np.pi)
    assert np.mean(p_values < 0.01) <= 0.03
    assert 0.35 < np.mean(p_values < 0.5) < 0.65


def test_noise_p_value_detects_structure():
    p_values = compute_p_values(n_wires=5, n_samples=50, max_angle=np.pi)
    assert np.all(p_values < 0.01)


def test_describe_reports_spectrum_degeneracies_and_noise():
    report = convert_to_density(np.diag([0.4, 0.2, 0.2, 0.2, 0, 0, 0, 0])).describe()
    assert "0.4, 0.2, 0.2, 0.2, 0, 0, ... (rank 4 of 8)" in report
    assert "1 of dimension 3, 1 of dimension 4" in report
    encoding = Encoding("angle", 5)
    X = np.random.default_rng(0).uniform(0, 2 * np.pi, (100, 5))
    assert "says nothing about the data" in input_density(encoding, X).describe()
    assert "more than chance" in input_density(encoding, X / 2).describe()
