"""Estimators reject ambiguous samples, and silently drop no feature or channel."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.utils import get_tags

import pennylane_symreg as sr
from tests.guarantees.common import create_small_search

MODELS = [
    sr.QNNClassifier(steps=1),
    sr.QCNNClassifier(steps=1),
    sr.QNNRegressor(steps=1),
    sr.QCNNRegressor(steps=1),
    create_small_search(),
]
y = np.arange(40) % 2


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("feature_count", [4, 16])
def test_signed_unit_norm_samples_require_explicit_preprocess(model, feature_count):
    X = Normalizer().fit_transform(draw_normal(40, feature_count))
    with pytest.raises(ValueError, match=r"preprocess='standardize'.*preprocess='states'"):
        clone(model).fit(X, y)

    state_model = clone(model).set_params(preprocess="states").fit(X, y)
    np.testing.assert_array_equal(state_model.prepare(X), X)

    table_model = clone(model).set_params(preprocess="standardize").fit(X, y)
    features = Normalizer().transform(table_model.prepare(X))
    negated_features = Normalizer().transform(table_model.prepare(-X))
    overlaps = np.sum(features * negated_features, axis=1)
    assert np.abs(overlaps).max() < 0.9999


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("load_dataset", [load_wine, load_breast_cancer])
def test_unit_norm_samples_with_unequal_scales_require_explicit_preprocess(model, load_dataset):
    X = Normalizer().fit_transform(load_dataset().data[:40, :8])
    with pytest.raises(ValueError, match=r"deviation.*preprocess='standardize'.*'states'"):
        clone(model).fit(X, y)


@pytest.mark.parametrize(
    "X",
    [
        np.eye(8)[np.arange(40) % 8],
        Normalizer().fit_transform(load_digits().data),
        sr.datasets.make_ising_chain(40, n_wires=6)[0].real,
    ],
)
def test_resolvable_single_sign_unit_norm_samples_pass_as_states(X):
    model = sr.QNNClassifier(steps=0).fit(X, np.arange(len(X)) % 2)
    np.testing.assert_array_equal(model.prepare(X), X)


def test_paper_preset_rejects_signed_unit_norm_samples_only_as_amplitudes():
    X = Normalizer().fit_transform(draw_normal(40, 4))
    model = sr.QCNNClassifier(preset="paper", steps=1)
    with pytest.raises(ValueError, match=r"preprocess='standardize'.*preprocess='states'"):
        model.fit(X, y)
    model.set_params(preprocess="states").fit(X, y)
    np.testing.assert_array_equal(model.prepare(X), X)
    angle_model = sr.QNNClassifier(preset="paper", steps=1).fit(X, y)
    np.testing.assert_array_equal(angle_model.prepare(X), X)


def test_standardize_option_learns_normalized_table():
    X = draw_normal(200, 4)
    model = make_pipeline(Normalizer(), sr.QNNClassifier(preprocess="standardize", random_state=0))
    labels = X[:, 0] > 0
    model.fit(X[:100], labels[:100])
    assert model.score(X[100:], labels[100:]) > 0.85


def test_choose_strength_rejects_ambiguous_samples():
    model = make_pipeline(Normalizer(), sr.QNNClassifier(steps=1))
    with pytest.raises(ValueError, match="preprocess='states'"):
        sr.choose_strength(model, draw_normal(40, 4), y, progress=False)


@pytest.mark.parametrize("channel_axis", [1, 3])
@pytest.mark.parametrize("model", MODELS)
def test_channel_mean_includes_fourth_channel_unless_opaque(model, channel_axis):
    def fit_and_prepare(images):
        if images.ndim == 4:
            images = np.moveaxis(images, 3, channel_axis)
        return clone(model).set_params(random_state=0).fit(images, y).prepare(images)

    images = np.random.default_rng(0).random((40, 5, 5, 4))
    expected = fit_and_prepare(images.mean(axis=3))
    np.testing.assert_allclose(fit_and_prepare(images), expected, atol=1e-9)

    images[..., 3] = 1
    expected = fit_and_prepare(images[..., :3].mean(axis=3))
    np.testing.assert_allclose(fit_and_prepare(images), expected, atol=1e-9)


def test_exported_script_reads_fourth_channel():
    images = np.random.default_rng(0).random((40, 5, 5, 4))
    model = sr.QCNNClassifier(steps=1).fit(images, y)
    script_globals = {}
    exec(model.export(), script_globals)
    np.testing.assert_allclose(script_globals["prepare"](images), model.prepare(images))


@pytest.mark.parametrize(
    ("shape", "constant_index", "message"),
    [
        ((1025,), np.s_[:, 0], "1 feature"),
        ((6, 6, 4), np.s_[..., 3], "fourth channel"),
    ],
)
def test_partial_fit_rejects_unusable_new_feature(shape, constant_index, message):
    X = np.random.default_rng(0).random((40, *shape))
    first_batch = X.copy()
    first_batch[constant_index] = 1
    model = (
        sr.QNNClassifier(steps=1, random_state=0).fit(first_batch, y).partial_fit(first_batch, y)
    )
    weights = model.weights_
    with pytest.raises(ValueError, match=f"{message}.*X_unlabeled"):
        model.partial_fit(X, y)
    np.testing.assert_array_equal(model.weights_, weights)
    model = clone(model).partial_fit(first_batch, y, [0, 1], X_unlabeled=X).partial_fit(X, y)
    assert not np.allclose(model.prepare(X), model.prepare(first_batch))


@pytest.mark.parametrize("shape", [(12,), (3, 4)])
@pytest.mark.parametrize("batch_size", [5, 100])
def test_partial_fit_learns_features_constant_in_first_batch(shape, batch_size, tmp_path):
    labels = np.r_[np.zeros(50, int), np.random.default_rng(1).integers(2, size=500)]
    informative_features = np.tile(3 * labels[:, None], 4)
    X = np.c_[informative_features, draw_normal(550, 8)].reshape(-1, *shape)
    model = sr.QNNClassifier(random_state=0).partial_fit(X[:50], labels[:50], [0, 1])
    model.save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    for batch_indices in np.arange(50, 550).reshape(-1, batch_size).tolist() * 2:
        model.partial_fit(X[batch_indices], labels[batch_indices])
    assert model.score(X, labels) > 0.9


def create_late_varying_dataset(shape):
    """Return samples whose informative features are constant in the first 50, and their labels."""
    labels = np.r_[np.zeros(50, int), np.random.default_rng(1).integers(2, size=250)]
    X = draw_normal(300, np.prod(shape))
    X[:, : X.shape[1] // 3] = 3 * labels[:, None]
    return X.reshape(-1, *shape), labels


@pytest.mark.parametrize("shape", [(4,), (12,), (3, 4)])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_later_call_learns_features_constant_in_first_fit(shape, method):
    X, labels = create_late_varying_dataset(shape)
    model = sr.QNNClassifier(steps=5, warm_start=True, random_state=0).fit(X[:40], y)
    model.set_params(steps=200)
    getattr(model, method)(X, labels)
    assert model.score(X, labels) > 0.9


@pytest.mark.parametrize("shape", [(4,), (12,), (3, 4)])
def test_split_warm_start_matches_single_call_after_new_feature(shape):
    X, labels = create_late_varying_dataset(shape)

    def compute_decisions(step_counts):
        model = sr.QNNClassifier(steps=2, warm_start=True, random_state=0).fit(X[:40], y)
        for steps in step_counts:
            model.set_params(steps=steps).fit(X, labels)
        return model.decision_function(X)

    np.testing.assert_array_equal(compute_decisions([6]), compute_decisions([2, 2, 2]))


def test_fitted_model_streams_flat_digits():
    X, labels = load_digits(n_class=3, return_X_y=True)
    model = sr.QNNClassifier(random_state=0).fit(X[:150], labels[:150])
    is_initially_blank = ~X[:150].any(axis=0)
    assert X[150:, is_initially_blank].any()
    for batch_indices in np.arange(150, 510).reshape(-1, 20):
        model.partial_fit(X[batch_indices], labels[batch_indices])
    assert model.score(X, labels) > 0.9


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_qgan_warm_start_extends_range(shape):
    images = draw_normal(40, *shape)
    first_batch = images / 10
    first_batch[:, 0] = 0
    model = sr.PatchQGAN(steps=1, warm_start=True, random_state=0).fit(first_batch).fit(images)
    expected = sr.PatchQGAN(steps=1).fit(images).pixel_range_
    np.testing.assert_array_equal(model.pixel_range_, expected)
    assert model.sample(20).std(axis=0).all()


@pytest.mark.parametrize("shape", [(12,), (3, 4)])
def test_refitted_components_match_full_fit_up_to_rotation(shape):
    X = draw_normal(80, 12) @ draw_normal(12, 12)
    X[:40, :3] = 7
    X = X.reshape(-1, *shape)
    streamed_model = sr.QNNClassifier(steps=0).partial_fit(X[:40], y, [0, 1])
    streamed_model.partial_fit(X[40:], y)
    full_model = sr.QNNClassifier(steps=0).fit(X, np.r_[y, y])

    def compute_gram_matrix(model):
        components = np.arctanh(2 / np.pi * model.prepare(X) - 1)  # The inverse of the angle stage.
        return components @ components.T

    expected = compute_gram_matrix(full_model)
    np.testing.assert_allclose(compute_gram_matrix(streamed_model), expected, atol=1e-8)


def test_partial_fit_streams_images_with_blank_borders():
    digits = load_digits(n_class=2)
    model = sr.QNNClassifier(random_state=0)
    for batch_indices in np.arange(360).reshape(-1, 20).tolist() * 3:
        model.partial_fit(digits.images[batch_indices], digits.target[batch_indices], [0, 1])
    assert model.score(digits.images, digits.target) > 0.9


def test_first_batch_must_determine_all_components():
    with pytest.raises(ValueError, match="6 principal components need more than 6 samples"):
        sr.QNNClassifier().partial_fit(draw_normal(6, 12), y[:6], [0, 1])


def test_table_batch_after_one_hot_first_batch_raises():
    model = sr.QNNClassifier().partial_fit(np.eye(4), y[:4], [0, 1])
    with pytest.raises(ValueError, match="preprocess='standardize'"):
        model.partial_fit(draw_normal(40, 4), y)


def split_by_year(feature_count):
    """Return 40 early and 100 late samples, whose first feature is a year in disjoint ranges."""
    X = draw_normal(140, feature_count)
    X[:, 0] = np.r_[np.linspace(2010, 2015, 40), np.linspace(2019, 2024, 100)]
    return X[:40], X[40:]


@pytest.mark.parametrize("feature_count", [1, 4])
def test_fit_accepts_shifted_unlabelled_samples(feature_count):
    X, later_samples = split_by_year(feature_count)
    model = sr.QNNClassifier(steps=1).fit(X, y, later_samples)
    np.testing.assert_allclose(model.preprocessor_.centre, np.r_[X, later_samples].mean(axis=0))
    search = create_small_search().fit(X, y, later_samples, X_val=later_samples[:40], y_val=y)
    assert search.n_features_in_ == feature_count


def test_identity_pipeline_accepts_shifted_unlabelled_samples():
    X, later_samples = split_by_year(4)
    pipeline = make_pipeline(SimpleImputer(), sr.QNNClassifier(steps=1))
    model = pipeline.fit(X, y, qnnclassifier__X_unlabeled=later_samples)[-1]
    np.testing.assert_allclose(model.preprocessor_.centre, np.r_[X, later_samples].mean(axis=0))


@pytest.mark.parametrize(("shift", "scale"), [(3, 2), (1, 1), (0, 3)])
def test_pipeline_rejects_unscaled_samples_in_overlapping_range(shift, scale):
    X, unlabelled = np.split(shift + scale * draw_normal(140, 4), [40])
    pipeline = make_pipeline(StandardScaler(), sr.QNNClassifier(steps=1))
    with pytest.raises(ValueError, match="transform_input"):
        pipeline.fit(X, y, qnnclassifier__X_unlabeled=unlabelled)
    scaled_unlabelled = StandardScaler().fit(X).transform(unlabelled)
    pipeline.fit(X, y, qnnclassifier__X_unlabeled=scaled_unlabelled)


def test_scaling_pipeline_requires_transform_input_for_shifted_samples():
    X, later_samples = split_by_year(4)
    scaler = StandardScaler().fit(X)
    expected = scaler.transform(np.r_[X, later_samples]).mean(axis=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = sr.QNNClassifier(steps=1).set_fit_request(X_unlabeled=True)
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
        with pytest.raises(ValueError, match="transform_input"):
            pipeline.fit(X, y, X_unlabeled=later_samples)
        pipeline.set_params(transform_input=["X_unlabeled"]).fit(X, y, X_unlabeled=later_samples)
    np.testing.assert_allclose(model.preprocessor_.centre, expected, atol=1e-9)


@pytest.mark.parametrize("scale", [255, [1, 1, 1, 1000]])
def test_mismatched_units_raise_outside_pipeline(scale):
    X = 5 + np.random.default_rng(0).random((40, 4))
    with pytest.raises(ValueError, match="not on the scale"):
        sr.QNNClassifier().fit(X, y, X_unlabeled=X * scale)


@pytest.mark.parametrize("model", [*MODELS, sr.PatchQGAN()])
def test_tags_declare_image_input(model):
    assert get_tags(model).input_tags.three_d_array


def test_qgan_images_argument_excluded_from_metadata_routing():
    model = sr.PatchQGAN(steps=1, depth=1)
    assert not model.get_metadata_routing().fit.requests
    model.fit(images=draw_normal(4, 2, 2))
    assert model.sample(3).shape == (3, 2, 2)
