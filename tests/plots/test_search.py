import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import pennylane_symreg as sr
from pennylane_symreg import QCNNSearch, plots

SEARCH_PLOTS = [
    plots.plot_block,
    plots.plot_circuit,
    plots.plot_convergence,
    plots.plot_front,
    plots.plot_particles,
]


@pytest.fixture(scope="module", params=["default", "paper"])
def searches(request):
    X, y = load_iris(return_X_y=True)
    return [
        QCNNSearch(
            3,
            preset=request.param,
            multi_class="ovr",
            n_wires=4,
            n_particles=4,
            n_iterations=2,
            steps=10,
            refit_steps=0,
            random_state=seed,
        ).fit(X, y)
        for seed in range(2)
    ]


@pytest.fixture
def ax():
    return Figure().subplots()


def compute_running_best(search):
    trained_rows = [row for row in search.history_ if row["status"] == "trained"]
    return [
        min(row["fitness"] for row in trained_rows if row["round"] <= round_index)
        for round_index in range(3)
    ]


def test_convergence_plot_shows_mean_running_best(searches, ax):
    expected = np.mean([compute_running_best(search) for search in searches], axis=0)

    assert plots.plot_convergence(searches, ax=ax) is ax

    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)


def test_particle_coordinates_match_gates(searches, ax):
    expected_gates = [np.reshape(row["block"], (3, -1))[:, 0] for row in searches[0].history_]

    plots.plot_particles(searches[0], ax=ax)

    points = ax.collections[0].get_offsets()
    np.testing.assert_allclose(points[:, 1], np.ravel(expected_gates), atol=0.75)
    np.testing.assert_array_equal(np.rint(points[:, 0]), [1, 2, 3] * 12)


def test_front_line_matches_pareto_front(searches, ax):
    expected = [[row["two_wire_gates"], row["accuracy"]] for row in searches[0].front_]

    plots.plot_front(searches[0], ax=ax)

    assert ax.lines[1].get_xydata().tolist() == expected


def test_block_diagram_labels_target_wires(ax):
    plots.plot_block([6, 4, 1, 8, 13], ax=ax)

    boxes = [(text.get_text(), *text.get_position()) for text in ax.texts]
    assert boxes == [("RY", 1, 0), ("X", 2, 0), ("X", 3, 0), ("RZ", 4, 1)]


def test_circuit_diagram_shows_layers_and_readout(searches, ax):
    plots.plot_circuit(searches[0], ax=ax)

    labels = [text.get_text() for text in ax.texts]
    positions = [text.get_position() for text in ax.texts]
    assert [labels.count(label) for label in ("$U_1$", "$P_1$", "$U_2$", "$P_2$")] == [8, 2, 2, 1]
    _, readout_wire = positions[-1]
    assert readout_wire == 2
    assert len(set(positions)) == len(positions)


@pytest.mark.parametrize("plot_function", SEARCH_PLOTS)
def test_unfitted_search_raises(plot_function, ax):
    with pytest.raises(NotFittedError):
        plot_function(QCNNSearch(), ax=ax)


@pytest.mark.parametrize("model", [sr.QNNClassifier(), sr.QNNRegressor(), sr.PatchQGAN()])
@pytest.mark.parametrize("plot_function", SEARCH_PLOTS)
def test_unsupported_model_error_names_type(model, plot_function):
    with pytest.raises(TypeError, match=f"QCNNSearch.*{type(model).__name__}"):
        plot_function(model)
