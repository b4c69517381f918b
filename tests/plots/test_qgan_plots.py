import numpy as np
import pytest
from matplotlib.figure import Figure

import pennylane_symreg as sr
from pennylane_symreg import plots
from pennylane_symreg.plots import qgan as qgan_plots
from pennylane_symreg.qgan import frechet_distance

IMAGES = np.random.default_rng(0).random((12, 3, 4))


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


def fit_qgan(seed=0):
    return sr.PatchQGAN(steps=20, snapshot_every=2, random_state=seed).fit(IMAGES)


def test_image_grid_layout(ax):
    rows = [IMAGES[:3], IMAGES[3:5]]

    assert plots.plot_images(rows, labels=["a", "$b_$"], pixel_range=(0, 2), ax=ax) is ax

    grid_image = ax.images[0].get_array()
    assert grid_image.shape == (7, 14, 3)
    np.testing.assert_allclose(grid_image[4:, 5:9, 0], IMAGES[4] / 2)
    ax.figure.draw_without_rendering()  # Raises if "$b_$" is parsed as mathtext.


def test_image_grid_accepts_array_options(ax):
    rows = [IMAGES[:1], IMAGES[1:2]]

    plots.plot_images(rows, labels=np.array([10, 20]), pixel_range=np.array([0, 2]), ax=ax)

    assert [label.get_text() for label in ax.get_yticklabels()] == ["10", "20"]
    np.testing.assert_allclose(ax.images[0].get_array()[:3, :, 0], IMAGES[0] / 2)


def test_flat_images_reshape_to_squares(ax):
    plots.plot_images(np.arange(8).reshape(2, 4), ax=ax)

    second_image = ax.images[0].get_array()[:, 3:, 1]
    np.testing.assert_allclose(second_image, np.array([[4, 5], [6, 7]]) / 7)


def test_mismatched_image_sizes_raise(ax):
    with pytest.raises(ValueError, match="one size"):
        plots.plot_images([IMAGES, IMAGES[:, :2]], ax=ax)


def test_sample_plot_submits_no_circuits(ax):
    model = fit_qgan()
    expected_last_image = model.sample(2, random_state=0)[1] / IMAGES.max()
    model.set_params(device="default.qubit", shots=5)

    with sr.budget(circuits=0):
        plots.plot_qgan_samples(model, n=2, ax=ax)

    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "4", "8", "12", "16", "20"]
    np.testing.assert_allclose(ax.images[0].get_array()[-3:, -4:, 0], expected_last_image)
    assert model.shots == 5


@pytest.mark.parametrize(
    ("features", "label_prefix", "scale"), [("pixels", "Pixel", 1), ("inception", "FID", 4)]
)
def test_distance_plot_shows_mean_and_metric_name(ax, monkeypatch, features, label_prefix, scale):
    # Doubling the features multiplies the Fréchet distance by 4.
    monkeypatch.setattr(qgan_plots, "inception_features", lambda images: 2 * images)
    models = [fit_qgan(seed) for seed in (0, 1)]
    distances = [frechet_distance(model.sample(30, random_state=0), IMAGES) for model in models]

    plots.plot_qgan_distance(models, IMAGES, features=features, n=30, ax=ax)

    assert ax.lines[0].get_xydata()[-1] == pytest.approx([20, scale * np.mean(distances)])
    assert ax.get_ylabel().startswith(label_prefix)
