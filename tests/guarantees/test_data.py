"""Input data is interpreted correctly, or raises an error."""

import runpy

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
import scipy.stats
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import pennylane_symreg as sr
from pennylane_symreg.qgan import frechet_distance
from tests.guarantees.common import (
    FAST_FIT_PARAMS,
    X,
    assert_close,
    build_classifier_circuit,
    create_small_search,
    embed_angles,
    y,
)


def create_images(*shape):
    return np.random.default_rng(0).integers(1, 255, (len(y), *shape), dtype="u1")


@pytest.mark.parametrize("shape", [(4, 4, 1), (4, 4, 3), (5, 8, 3), (8, 3, 1), (6, 6, 4)])
@pytest.mark.parametrize(
    "model",
    [
        sr.QNNClassifier(**FAST_FIT_PARAMS),
        sr.QCNNClassifier(**FAST_FIT_PARAMS),
        create_small_search(),
    ],
)
def test_channel_axis_does_not_affect_classifier(model, shape):
    channels_last = create_images(*shape)
    channels_first = np.moveaxis(channels_last, 3, 1)
    actual = clone(model).fit(channels_first, y).decision_function(channels_first)
    expected = clone(model).fit(channels_last, y).decision_function(channels_last)
    assert_close(actual, expected)


@pytest.mark.parametrize("patches", [None, (2, 2)])
def test_channel_axis_does_not_affect_generated_images(patches):
    channels_last = create_images(4, 4, 3)
    channels_first = np.moveaxis(channels_last, 3, 1)
    actual = sr.PatchQGAN(patches=patches, **FAST_FIT_PARAMS).fit(channels_first).sample(3)
    expected = sr.PatchQGAN(patches=patches, **FAST_FIT_PARAMS).fit(channels_last).sample(3)
    assert_close(np.moveaxis(actual, 1, 3), expected)
    assert_close(frechet_distance(channels_first, channels_last), 0, 1e-6)


@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 8, 3), (4, 8, 3), (1, 8, 1)])
@pytest.mark.parametrize("model", [sr.QNNClassifier(), sr.QCNNSearch(), sr.PatchQGAN()])
def test_ambiguous_channel_axis_raises(model, shape):
    with pytest.raises(ValueError, match="axis 1 or on axis 3"):
        model.fit(create_images(*shape), y)


def test_qgan_preserves_column_units(tmp_path):
    offsets = np.array([50, -3, 0])
    scales = np.array([10, 0.01, 1e5])
    reference = sr.PatchQGAN(**FAST_FIT_PARAMS).fit(X)
    sr.PatchQGAN(**FAST_FIT_PARAMS).fit(offsets + scales * X).save(tmp_path / "model")
    generated_samples = sr.load(tmp_path / "model").sample(5)
    assert_close((generated_samples - offsets) / scales, reference.sample(5))

    with_constant_column = np.c_[X, np.full(len(X), 7)]
    model = sr.PatchQGAN(**FAST_FIT_PARAMS).fit(with_constant_column)
    assert_close(model.sample(5)[:, 3], np.full(5, 7.0))


def test_flattened_images_match_shaped_images():
    digits = load_digits(n_class=2)
    flat_model = sr.PatchQGAN(**FAST_FIT_PARAMS).fit(digits.data)
    shaped_model = sr.PatchQGAN(**FAST_FIT_PARAMS).fit(digits.images)
    assert_close(flat_model.sample(2), shaped_model.sample(2).reshape(2, 64))


@pytest.mark.parametrize("load_dataset", [load_iris, load_wine, load_breast_cancer, load_digits])
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
def test_samples_bypassing_pipeline_raise(load_dataset, scaler):
    samples, labels = load_dataset(return_X_y=True)
    pipeline = make_pipeline(scaler, sr.QNNClassifier())
    with pytest.raises(ValueError, match=r"X_unlabeled.*transform_input"):
        pipeline.fit(samples[::5], labels[::5], qnnclassifier__X_unlabeled=samples)

    # From scikit-learn 1.10, a pipeline transforms `X_val` by default.
    pipeline = make_pipeline(scaler, create_small_search(), transform_input=None)
    with pytest.raises(ValueError, match=r"X_val.*transform_input"):
        pipeline.fit(samples[::5], labels[::5], qcnnsearch__X_val=samples, qcnnsearch__y_val=labels)


def test_transform_input_routes_unlabeled_samples():
    with sklearn.config_context(enable_metadata_routing=True):
        model = sr.QNNClassifier(**FAST_FIT_PARAMS).set_fit_request(X_unlabeled=True)
        steps = [("scale", StandardScaler()), ("model", model)]
        pipeline = Pipeline(steps, transform_input=["X_unlabeled"])
        pipeline.fit(900 * X, y, X_unlabeled=900 * X[::-1])
        decisions = pipeline.decision_function(900 * X)
    reference = sr.QNNClassifier(**FAST_FIT_PARAMS).fit(X, y, X_unlabeled=X[::-1])
    assert_close(decisions, reference.decision_function(X), 1e-6)


@pytest.mark.parametrize("load_dataset", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_same_scale_unlabeled_samples_pass_validation(load_dataset):
    samples, labels = load_dataset(return_X_y=True)
    rng = np.random.default_rng(0)
    model = sr.QNNClassifier(strength=0, **FAST_FIT_PARAMS).set_params(steps=0)
    # The labelled samples cover two classes, while the unlabelled samples cover all.
    class_indices = [np.flatnonzero(labels == label) for label in (0, 1)]
    for samples_per_class in [1, 2, 4, 10, 40] * 4:
        subset = np.concatenate(
            [rng.choice(indices, samples_per_class) for indices in class_indices]
        )
        model.fit(samples[subset], labels[subset], X_unlabeled=samples)
        assert model.n_features_in_ == samples.shape[1]


def test_discovery_rejects_unlabeled_samples_in_other_units():
    with pytest.raises(ValueError, match="not on the scale"):
        sr.discover_symmetries(embed_angles, X, y, X_unlabeled=np.degrees(X))


def create_predict_functions(samples, path):
    """Return `predict` of a search on `samples`, and of the script that it exports to `path`."""
    search = create_small_search().fit(samples, y)
    search.export(path)
    script = runpy.run_path(str(path))
    assert_close(script["decision_function"](samples), search.decision_function(samples))
    return search.predict, script["predict"]


def test_exported_script_rejects_same_inputs_as_model(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b')\nraise SystemExit #", "c"])
    invalid_tables = [
        frame.iloc[:, ::-1],
        frame.iloc[:, :1],
        frame[:0],
        frame * [1, np.inf, 1],
        np.ma.masked_greater(X, 0.9),
    ]
    images = create_images(3, 5, 6)
    invalid_images = [images[:, :, :4], images[0], 0 * images, images + 1j]
    for samples, invalid_inputs in [(frame, invalid_tables), (images, invalid_images)]:
        for predict in create_predict_functions(samples, tmp_path / "model.py"):
            for invalid_input in invalid_inputs:
                with pytest.raises(ValueError):
                    predict(invalid_input)


@pytest.mark.parametrize(
    "model", [sr.QNNClassifier(**FAST_FIT_PARAMS), create_small_search(encoding="angle")]
)
@pytest.mark.parametrize("symmetry", [qp.SWAP([0, 1]), "XX", ["spectral", np.eye(4)[::-1]]])
def test_explicit_symmetry_after_pca_raises(model, symmetry):
    with pytest.raises(ValueError, match="3 features are reduced to 2 principal"):
        clone(model).set_params(n_wires=2, symmetry=symmetry, strength=1).fit(X, y)


def test_accelerator_tensors_match_arrays():
    torch = pytest.importorskip("torch")

    class AcceleratorTensor(torch.Tensor):
        """Like a CUDA tensor, it has to be copied to the CPU first."""

        __module__ = "torch"

        def __array__(self, *_, **__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def numpy(self, *, force=False):
            if force:
                return self.cpu().numpy(force=True)
            return self.__array__()

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    samples = torch.tensor(X).as_subclass(AcceleratorTensor)
    labels = torch.tensor(y).as_subclass(AcceleratorTensor)
    for model in (sr.QNNClassifier(**FAST_FIT_PARAMS), create_small_search()):
        expected = clone(model).fit(X, y, X).decision_function(X)
        assert_close(model.fit(samples, labels, list(samples)).decision_function(samples), expected)

    expected = sr.PatchQGAN(n_wires=3, **FAST_FIT_PARAMS).fit(X).generate(X)
    assert_close(
        sr.PatchQGAN(n_wires=3, **FAST_FIT_PARAMS).fit(samples).generate(samples), expected
    )

    weights = {"w": np.ones((2, 3))}
    penalty = sr.symmetry_penalty(build_classifier_circuit(), {"x": samples}, weights)
    reference_penalty = sr.symmetry_penalty(build_classifier_circuit(), {"x": X}, weights)
    assert_close(penalty(**weights), reference_penalty(**weights))


def test_density_integration_resolves_narrow_spike():
    def encode_spike(x):
        qp.RY(np.where(np.abs(x[0] - 0.4321) < 0.002, np.pi, 0), 0)

    density = sr.input_density(encode_spike, [scipy.stats.uniform()])
    assert_close(density.matrix()[1, 1], 0.004, 2e-4)
