"""Each form of `random_state` seeds a whole fit, and a checkpoint keeps the drawn seed."""

import shutil

import numpy as np
import pennylane as qp
import pytest
from sklearn.base import clone

import pennylane_symreg as sr
from pennylane_symreg._core.storage.store import CheckpointStore
from tests.guarantees.common import X, create_small_search, y

EARLY_STOPPING_PARAMS = {"early_stopping": True, "validation_fraction": 0.3}
MODELS = {
    "qnn": sr.QNNClassifier(1, steps=2, **EARLY_STOPPING_PARAMS),
    "qcnn": sr.QCNNRegressor("hkp1", steps=2, strength=0.1, **EARLY_STOPPING_PARAMS),
    "search": create_small_search(strength=0.1),
    "qgan": sr.PatchQGAN(depth=1, steps=2, batch_size=2),
}


def seed_global_state(seed):
    np.random.seed(seed)  # noqa: NPY002 - `random_state=None` reads the global state.


parametrize_random_state = pytest.mark.parametrize(
    "create_state", [seed_global_state, np.random.RandomState, np.random.default_rng]
)


def create_model(name, **params):
    params.setdefault("random_state", None)
    return clone(MODELS[name]).set_params(**params)


class CallbackDevice(qp.devices.Device):
    """An exact device that calls `before_job` with the number of each job."""

    def __init__(self, before_job=lambda job_number: None):
        super().__init__()
        self.before_job = before_job
        self.job_count = 0

    def execute(self, circuits, execution_config=None):
        self.job_count += 1
        self.before_job(self.job_count)
        return qp.execute(circuits, qp.device("default.qubit"))


@parametrize_random_state
@pytest.mark.parametrize("name", MODELS)
def test_random_state_seeds_weights_and_symmetry(name, create_state):
    reference = create_model(name, random_state=create_state(1)).fit(X, y)
    same_seed_model = create_model(name, random_state=create_state(1)).fit(X, y)
    other_seed_model = create_model(name, random_state=create_state(2)).fit(X, y)
    integer_seed_model = create_model(name, random_state=reference.seed_).fit(X, y)
    expected_matrix = reference.symmetry_[0].matrix()
    for model in (same_seed_model, integer_seed_model):
        np.testing.assert_array_equal(model.weights_, reference.weights_)
        np.testing.assert_array_equal(model.symmetry_[0].matrix(), expected_matrix)
    assert not np.allclose(other_seed_model.symmetry_[0].matrix(), expected_matrix)


@parametrize_random_state
@pytest.mark.parametrize("name", ["qnn", "search"])
def test_random_state_seeds_validation_split(name, create_state):
    first_model = create_model(name, random_state=create_state(1)).fit(X, y)
    second_model = create_model(name, random_state=create_state(2)).fit(X, y)
    assert not np.allclose(first_model.prepare(X), second_model.prepare(X))


@pytest.mark.parametrize("name", MODELS)
def test_unseeded_run_continues_with_original_seed(name, tmp_path):
    if name == "search":
        total_length = {"n_iterations": 1}
        remaining_length = {"n_iterations": 1}
    else:
        total_length = {"steps": 4}
        remaining_length = {"steps": 2}
    original = create_model(name, checkpoint=tmp_path / "run").fit(X, y)
    original.save(tmp_path / "model")
    reference = create_model(name, random_state=original.seed_, **total_length).fit(X, y)
    resumed_model = create_model(name, checkpoint=tmp_path / "run", **total_length)
    warm_model = sr.load(tmp_path / "model").set_params(warm_start=True, **remaining_length)
    for model in (resumed_model, warm_model):
        np.testing.assert_array_equal(model.fit(X, y).weights_, reference.weights_)


def count_repeated_jobs(run, directory):
    """Count the jobs that `run(device, checkpoint)` repeats after a kill in its second job."""

    def copy_checkpoint(job_number):
        if job_number == 2:
            shutil.copytree(directory / "run", directory / "killed")

    uninterrupted_device = CallbackDevice(copy_checkpoint)
    resumed_device = CallbackDevice()
    run(uninterrupted_device, directory / "run")
    run(resumed_device, directory / "killed")
    return 1 + resumed_device.job_count - uninterrupted_device.job_count


@pytest.mark.parametrize("create_state", [lambda: None, np.random.default_rng])
@pytest.mark.parametrize("name", MODELS)
def test_kill_in_unseeded_fit_loses_no_job(name, create_state, tmp_path):
    def run_fit(device, checkpoint):
        model = create_model(name, random_state=create_state(), optimizer="spsa")
        model.set_params(device=device, checkpoint=checkpoint).fit(X[:10], y[:10])

    assert count_repeated_jobs(run_fit, tmp_path) == 0


@pytest.mark.parametrize("name", MODELS)
def test_kill_in_unseeded_prediction_loses_no_job(name, tmp_path, monkeypatch):
    monkeypatch.setattr("pennylane_symreg.hardware.route.MAX_SAMPLES_PER_SUBMISSION", 2)
    model = create_model(name).fit(X, y)

    def run_prediction(device, checkpoint):
        model.set_params(device=device, checkpoint=checkpoint)
        if name == "qgan":
            return model.sample(4)
        return model.predict(X[:4])

    assert count_repeated_jobs(run_prediction, tmp_path) == 0
    assert not list(tmp_path.glob("*/unfinished*"))


def test_concurrent_and_subsequent_calls_get_separate_entries(tmp_path):
    store = CheckpointStore(tmp_path / "noise")
    with (
        store.keep_until_success("key", 1) as first_value,
        store.keep_until_success("key", 2) as concurrent_value,
    ):
        assert first_value == 1
        assert concurrent_value == 2
    with store.keep_until_success("key", 3) as subsequent_value:
        assert subsequent_value == 3
