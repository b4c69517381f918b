import matplotlib.pyplot as plt
import numpy as np
import pennylane as qp
import pytest
from matplotlib.figure import Figure

import pennylane_symreg as sr
from pennylane_symreg.plots import curve

X, y = sr.datasets.make_xy_chain(20, n_wires=2)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(("band", "margin"), [("std", 1.0), ("interval", 4.302653 / 3**0.5)])
def test_band_width(ax, band, margin):
    curve([[1, 1], [2, 2], [3, 3]], band=band, ax=ax)

    y_coordinates = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert y_coordinates.min() == pytest.approx(2 - margin)
    assert y_coordinates.max() == pytest.approx(2 + margin)


def test_history_plot_averages_models(ax):
    models = [sr.QNNClassifier(steps=4, random_state=seed).fit(X, y) for seed in (0, 1)]

    sr.plots.plot_history(models, metric="penalty", ax=ax)
    sr.plots.plot_history(models[0], ax=ax)

    expected = (models[0].history_["penalty"] + models[1].history_["penalty"]) / 2
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_missing_history_error_gives_remedy():
    model = sr.QNNClassifier(steps=2, strength=0.0)
    with pytest.raises(ValueError, match="after `fit`"):
        sr.plots.plot_history(model)
    with pytest.raises(ValueError, match="track_penalty"):
        sr.plots.plot_history(model.fit(X, y), metric="penalty")


def test_spectrum_accepts_penalty_density_and_matrix(ax):
    def circuit(x, weights):
        qp.RY(x[0], 0)
        qp.RX(weights[0], 0)
        return qp.expval(qp.Z(0))

    samples = np.array([[0], [0], [0], [np.pi]])
    penalty = sr.symmetry_penalty(circuit, {"x": samples}, {"weights": np.ones(1)})

    for source in (penalty, penalty.density, np.diag([0.25, 0.75])):
        sr.plots.plot_spectrum(source, ax=ax)
        np.testing.assert_allclose(ax.lines[-1].get_ydata(), [0.75, 0.25])


def test_default_axes_open_new_figure_and_preserve_rcparams():
    plt.close(plt.figure())  # Resolves the backend, which is itself in `rcParams`.
    original_rcparams = dict(plt.rcParams)

    ax = sr.plots.plot_spectrum(np.eye(2) / 2)

    assert ax.figure is plt.gcf()
    assert dict(plt.rcParams) == original_rcparams
    plt.close(ax.figure)


def test_search_history_error_suggests_plot_convergence():
    search = sr.QCNNSearch(2, n_particles=1, n_iterations=0, steps=2, refit_steps=0).fit(X, y)
    for model in (search, search.best_estimator_):
        with pytest.raises(ValueError, match="plot_convergence"):
            sr.plots.plot_history(model)
