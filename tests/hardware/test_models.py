"""The public interface of every model, on devices other than the built-in simulator."""

import pickle
import zipfile
from functools import partial

import numpy as np
import pennylane as qp
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pennylane_symreg as sr
from pennylane_symreg.errors import BudgetExceededError
from tests.hardware.counting import count_planned_and_tracked

X = np.random.default_rng(0).normal(size=(24, 2))
Y = (X.sum(axis=1) > 0).astype(int)
SMALL_OPTIONS = {"n_wires": 2, "encoding": "angle", "batch_size": 2, "random_state": 0}


class FailingDevice(qp.devices.Device):
    """An exact simulator that raises `error` on the call `failing_call`, and has a credential."""

    def __init__(self, failing_call=None, error=RuntimeError):
        super().__init__()
        self.failing_call = failing_call
        self.error = error
        self.call_count = 0
        self.token = "not-a-real-token"

    def execute(self, circuits, execution_config=None):
        self.call_count += 1
        if self.call_count == self.failing_call:
            raise self.error("The connection was lost.")
        return qp.execute(circuits, qp.device("default.qubit"))


def user_circuit(x, weights):
    qp.AngleEmbedding(x, ["a", "b"])
    qp.RY(weights[0], "a")
    qp.CRX(weights[1], ["b", "a"])
    return qp.expval(qp.Z("a"))


def create_user_model(**options):
    node = qp.QNode(user_circuit, qp.device("default.qubit"))
    options = {"batch_size": 2, "random_state": 0} | options
    return sr.QNNClassifier(circuit=node, weight_shapes={"weights": (2,)}, **options)


def create_qnn(**options):
    return sr.QNNClassifier(1, **SMALL_OPTIONS | {"n_init": 1} | options)


def create_qcnn(**options):
    return sr.QCNNClassifier([6, 8], **SMALL_OPTIONS | {"n_init": 1} | options)


def create_search(**options):
    sizes = {"n_particles": 2, "n_iterations": 1, "steps": 2, "n_finalists": 2, "refit_steps": 2}
    return sr.QCNNSearch(2, **SMALL_OPTIONS | sizes | options)


def compute_log_loss(model):
    signs = 2 * Y - 1
    return np.logaddexp(0, -signs * model.decision_function(X)).mean()


@pytest.mark.parametrize("create_model", [create_qnn, create_qcnn, create_user_model])
def test_fitted_model_predicts_on_other_device(create_model):
    model = create_model(steps=20).fit(X, Y)
    exact_values = model.decision_function(X)
    device = qp.device("default.qubit", wires=["x", "y", "z"], seed=0)
    model.set_params(device=device, shots=2000)
    with qp.Tracker(device) as tracker:
        values, errors = model.decision_function(X, return_std=True)

    z_scores = (values - exact_values) / errors
    assert 0.5 < np.sqrt(np.mean(z_scores**2)) < 1.5
    assert [tracker.totals[key] for key in ("executions", "shots", "batches")] == [24, 48000, 1]


@pytest.mark.parametrize("optimizer", ["adam", "spsa"])
def test_warm_start_with_shots_reduces_loss(optimizer):
    model = create_qnn(steps=2, batch_size=8, strength=0).fit(X, Y)
    initial_weights = model.weights_.copy()
    initial_loss = compute_log_loss(model)
    model.set_params(
        device="lightning.qubit", shots=500, optimizer=optimizer, steps=15, warm_start=True
    )
    model.fit(X, Y)

    assert len(model.history_["loss"]) == 17
    assert not np.allclose(model.weights_, initial_weights)
    model.set_params(device=None, shots=None)
    assert compute_log_loss(model) < initial_loss


@pytest.mark.parametrize(
    "create_model", [create_qnn, create_qcnn, partial(sr.QCNNClassifier, "hkp8", n_wires=4)]
)
def test_lightning_adjoint_fit_matches_simulator(create_model):
    options = {"steps": 20, "batch_size": 3, "n_init": 1, "random_state": 0}
    device = qp.device("lightning.qubit", wires=4)
    with qp.Tracker(device) as tracker:
        model = create_model(device=device, **options).fit(X, Y)

    np.testing.assert_allclose(
        model.weights_, create_model(**options).fit(X, Y).weights_, atol=1e-6
    )
    assert tracker.totals["derivatives"] >= 60
    assert tracker.totals["executions"] < 100  # Shifts would take several circuits per sample.


def test_default_penalty_adds_no_circuits():
    device = qp.device("default.qubit", seed=0)
    execution_counts = []
    for strength in (0, 0.5):
        with qp.Tracker(device) as tracker:
            create_qnn(steps=2, strength=strength, device=device, shots=10).fit(X, Y)
        execution_counts.append(tracker.totals["executions"])

    assert execution_counts[0] == execution_counts[1]


@pytest.mark.parametrize(
    "create_model",
    [
        create_qnn,
        create_user_model,
        partial(create_qnn, optimizer="spsa"),
        partial(create_qnn, n_init=2, preset="paper", batch_size=3),
        partial(create_qcnn, encoding="amplitude", strength=0.1),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fit_and_predict_plans_match_tracker(create_model, n_classes):
    device = qp.device("default.qubit", seed=0)
    model = create_model(steps=2, device=device, shots=10)
    y = np.arange(len(X)) % n_classes
    for call in (partial(model.fit, X, y), partial(model.predict, X)):
        planned, tracked = count_planned_and_tracked(device, call)
        assert planned == tracked


def test_qgan_plan_matches_tracker():
    device = qp.device("default.qubit", seed=0)
    images = np.random.default_rng(0).random((6, 2, 2))
    model = sr.PatchQGAN(patches=2, depth=1, steps=2, batch_size=2, device=device, shots=20)
    for call in (partial(model.fit, images), partial(model.sample, 3)):
        planned, tracked = count_planned_and_tracked(device, call)
        assert planned == tracked


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_search_plan_reports_upper_bound(preset):
    device = qp.device("default.qubit", seed=0)
    model = create_search(preset=preset, device=device, shots=10)
    assert "upper bound" in repr(sr.plan(model.fit, X, Y))

    planned, tracked = count_planned_and_tracked(device, model.fit, X, Y)
    for planned_count, tracked_count in zip(planned, tracked, strict=True):
        assert tracked_count <= planned_count <= 20 * tracked_count


def test_rerank_plan_matches_tracker_and_preserves_model():
    device = qp.device("default.qubit", seed=0)
    model = create_search(n_particles=6).fit(X, Y)
    model.to_qnode()(X[0], model.best_estimator_.weights_)  # Fills the circuit's caches.
    pickled_state = pickle.dumps(model)
    sr.plan(model.rerank, X, Y, device=device, shots=10)
    assert pickle.dumps(model) == pickled_state

    planned, tracked = count_planned_and_tracked(
        device, model.rerank, X, Y, device=device, shots=10
    )
    assert planned == tracked


@pytest.mark.parametrize("wrap", [lambda model: model, partial(make_pipeline, StandardScaler())])
def test_plan_preserves_model_and_checkpoint(wrap, tmp_path):
    model = create_qnn(steps=3)
    wrapper = wrap(model).fit(X, Y)
    model.set_params(warm_start=True, device="default.qubit", shots=10, checkpoint=tmp_path / "run")
    pickled_state = pickle.dumps(wrapper)

    wrapper_cost = sr.plan(wrapper.fit, X * 2, Y)
    model_cost = sr.plan(lambda: model.fit(X, Y))
    assert wrapper_cost.circuits == model_cost.circuits > 0
    assert pickle.dumps(wrapper) == pickled_state
    assert not list(tmp_path.iterdir())


def test_plan_counts_clones():
    device = qp.device("default.qubit", seed=0)
    grid = GridSearchCV(create_qnn(steps=1, device=device, shots=10), {"strength": [0, 0.1]}, cv=2)

    planned, tracked = count_planned_and_tracked(device, grid.fit, X, Y)
    assert planned == tracked


@pytest.mark.parametrize("by_name", [False, True])
def test_budget_covers_cross_validation(by_name):
    device = "default.qubit"
    if not by_name:
        device = qp.device("default.qubit", seed=0)
    cross_validate = partial(
        cross_val_score, create_qnn(steps=2, device=device, shots=10), X, Y, cv=3
    )
    circuit_count = sr.plan(cross_validate).circuits
    with sr.budget(circuits=circuit_count) as usage:
        assert np.isfinite(cross_validate()).all()
    assert usage.circuits == circuit_count

    with pytest.raises(BudgetExceededError), sr.budget(circuits=circuit_count // 2) as usage:
        cross_validate(error_score="raise")
    assert circuit_count // 3 <= usage.circuits <= circuit_count // 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_budget_error_propagates_when_all_folds_fail():
    with pytest.raises(BudgetExceededError), sr.budget(circuits=1):
        cross_val_score(create_qnn(steps=2, shots=10), X, Y, cv=2)


@pytest.mark.parametrize(
    "run_in_parallel",
    [
        lambda device: cross_val_score(create_qnn(device=device, shots=10), X, Y, cv=2, n_jobs=2),
        lambda device: create_search(device=device, shots=10, n_jobs=2).fit(X, Y),
    ],
)
@pytest.mark.parametrize("device", [None, "default.qubit", qp.device("default.qubit")])
def test_budget_refuses_worker_processes(run_in_parallel, device):
    with pytest.raises(RuntimeError, match="n_jobs=1"), sr.budget(shots=10**9) as usage:
        run_in_parallel(device)
    assert usage.circuits == 0


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_call", [7, 8])  # The values and the shifts of the fourth step.
def test_device_failure_preserves_last_step_and_resumes(error, failing_call, tmp_path):
    interrupted_model = create_qnn(
        steps=5, device=FailingDevice(failing_call, error), checkpoint=tmp_path
    )
    with pytest.raises(error):
        interrupted_model.fit(X, Y)
    np.testing.assert_allclose(
        interrupted_model.weights_, create_qnn(steps=3).fit(X, Y).weights_, atol=1e-9
    )

    device = FailingDevice()
    resumed_model = create_qnn(steps=5, device=device, checkpoint=tmp_path).fit(X, Y)
    np.testing.assert_allclose(
        resumed_model.weights_, create_qnn(steps=5).fit(X, Y).weights_, atol=1e-9
    )
    assert device.call_count == 10 - (failing_call - 1)  # No finished job runs again.


def test_qgan_resumes_after_device_failure(tmp_path):
    images = np.random.default_rng(0).random((6, 2, 2))
    create_model = partial(
        sr.PatchQGAN, patches=2, depth=1, steps=4, batch_size=2, n_init=1, random_state=0
    )
    reference_model = create_model(device=FailingDevice()).fit(images)
    interrupted_model = create_model(
        device=FailingDevice(reference_model.device.call_count - 1), checkpoint=tmp_path
    )
    with pytest.raises(RuntimeError):
        interrupted_model.fit(images)
    assert interrupted_model.weights_.shape == reference_model.weights_.shape

    resumed_model = create_model(device=FailingDevice(), checkpoint=tmp_path).fit(images)
    np.testing.assert_allclose(resumed_model.weights_, reference_model.weights_, atol=1e-12)
    assert resumed_model.device.call_count <= reference_model.device.call_count / 2


def test_exhausted_budget_preserves_last_step_and_resumes(tmp_path):
    model = create_qnn(steps=5, device="default.qubit", shots=10, checkpoint=tmp_path / "run")
    circuits_per_step = sr.plan(model.fit, X, Y).circuits // 5
    with pytest.raises(BudgetExceededError), sr.budget(circuits=3 * circuits_per_step + 5):
        model.fit(X, Y)
    assert len(model.history_["loss"]) == 3

    with sr.budget(circuits=2 * circuits_per_step):
        model.fit(X, Y)
    assert len(model.history_["loss"]) == 5


def test_budget_error_propagates_from_search():
    with pytest.raises(BudgetExceededError), sr.budget(circuits=40):
        create_search(device="default.qubit", shots=10).fit(X, Y)


@pytest.mark.parametrize("create_model", [create_qnn, create_search])
def test_files_contain_no_device_credentials(create_model, tmp_path):
    device = FailingDevice()
    create_model(steps=1, device=device, checkpoint=tmp_path / "run").fit(X, Y).save(
        tmp_path / "m.npz"
    )

    archive_paths = [path for path in tmp_path.rglob("*") if zipfile.is_zipfile(path)]
    assert len(archive_paths) >= 2
    for path in archive_paths:
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        for encoding in ("utf-8", "utf-32-le"):
            assert device.token.encode(encoding) not in content
    assert sr.load(tmp_path / "m.npz").device is None
