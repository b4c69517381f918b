import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from pennylane_symreg.circuits import (
    Circuit,
    Encoding,
    Outputs,
    build_layered_ansatz,
    build_qcnn_circuit,
)
from pennylane_symreg.hardware import Execution
from pennylane_symreg.symmetry import matrix_symmetry
from pennylane_symreg.training import models
from pennylane_symreg.training.circuits import BuiltinTrainable
from pennylane_symreg.training.config import TrainingConfig
from pennylane_symreg.training.fit import Dataset, train_circuit
from pennylane_symreg.training.loop import TrainingRun
from pennylane_symreg.training.objective import TrainState
from pennylane_symreg.training.optimizers import Optimizer


def draw_samples(circuit, n_samples=12):
    rng = np.random.default_rng(0)
    X = rng.random((n_samples, circuit.encoding.n_features))
    signs = rng.choice([-1.0, 1.0], n_samples)
    return X, signs


def create_initial_state(circuit, config, seed, affine=None):
    weights = np.random.default_rng(seed).normal(size=circuit.ansatz.n_weights)
    head = config.create_head(Outputs())
    return TrainState.create_initial(
        weights, head.create_parameters(affine), config.optimizer, seed
    )


def run_training(circuit, config, state, *, steps, n_samples=12, generators=(), device=None):
    X, signs = draw_samples(circuit, n_samples)
    execution = Execution(device)
    trainable = BuiltinTrainable(circuit)
    result = train_circuit(
        trainable,
        config.create_head(Outputs()),
        config,
        Dataset(trainable.encode_inputs(X, execution), signs[None]),
        initial_runs=[[TrainingRun(state)]],
        steps=steps,
        generators=generators,
        execution=execution,
    )
    return result.runs[0]


def concatenate_params(state):
    return np.concatenate([state.weights, state.head_params])


@pytest.mark.parametrize("loss", ["cross_entropy", "linear"])
@pytest.mark.parametrize(
    ("n_generators", "identity_pull", "n_samples", "device"),
    [
        (0, 0, 3, None),
        (0, 0, 13, None),
        (0, 0.4, 3, None),
        (1, 0.4, 3, None),
        (2, 0.4, 3, None),
        (2, 0.4, 3, "default.qubit"),
    ],
)
@pytest.mark.parametrize("encoding", ["dense_angle", "amplitude"])  # Complex and real states.
@settings(derandomize=True, max_examples=3, deadline=None)
@given(seed=st.integers(0, 99))
def test_step_matches_finite_difference_of_objective(
    loss, n_generators, identity_pull, n_samples, device, encoding, seed
):
    rng = np.random.default_rng(seed)
    ansatz = build_layered_ansatz(2, 2, entangler="CNOT")
    circuit = Circuit(Encoding(encoding, 2), ansatz, (0, 1))
    matrices = [unitary_group.rvs(4, random_state=rng) for _ in range(n_generators)]
    generators = [matrix_symmetry(S) for S in matrices]
    config = TrainingConfig(
        optimizer=Optimizer("gd", 1.0),
        loss=loss,
        train_readout=loss != "linear",
        strength=0.7,
        identity_pull=identity_pull,
        weight_decay=0.3,
    )
    X, signs = draw_samples(circuit, n_samples)

    def compute_terms(params):
        weights = params[:-2]
        scale = np.sinh(params[-2])
        offset = params[-1]
        W = qp.matrix(ansatz.queue, wire_order=[0, 1])(weights)
        outputs = circuit.create_qnode("default.qubit")(X, weights)
        if loss == "linear":
            sample_losses = 1 - signs * outputs
        else:
            sample_losses = np.log1p(np.exp(-signs * (scale * outputs + offset)))
        penalty = 0
        if matrices:
            penalty = np.mean([np.linalg.norm(S @ W @ S.conj().T - W) for S in matrices]) / 2
        identity_distance = np.linalg.norm(W - np.eye(4)) / 2
        return np.array([sample_losses.mean(), penalty, identity_distance, weights @ weights / 2])

    state = create_initial_state(circuit, config, seed, affine=(2.0, -0.3))
    run = run_training(
        circuit, config, state, steps=1, n_samples=n_samples, generators=generators, device=device
    )

    initial_params = concatenate_params(state)
    gradient = initial_params - concatenate_params(run.state)  # The learning rate is 1.
    delta = 1e-5 * rng.normal(size=10)
    term_differences = compute_terms(initial_params + delta) - compute_terms(initial_params - delta)
    expected_change = term_differences @ [1, 0.7, identity_pull, 0.3] / 2
    assert gradient @ delta == pytest.approx(expected_change, abs=1e-12)

    expected_loss, expected_penalty, _, _ = compute_terms(initial_params)
    if not matrices:
        expected_penalty = None
    assert run.records[0] == pytest.approx((expected_loss, expected_penalty))


@pytest.mark.parametrize("optimizer", ["adam", "nesterov", "spsa"])
def test_continued_training_matches_uninterrupted_training(optimizer):
    config = TrainingConfig(optimizer=Optimizer(optimizer, half_life=20), batch_size=4)
    circuit = build_qcnn_circuit("hkp2", n_wires=3)
    initial_state = create_initial_state(circuit, config, 5)

    uninterrupted_run = run_training(circuit, config, initial_state, steps=150)
    first_run = run_training(circuit, config, initial_state, steps=70)
    continued_run = run_training(circuit, config, first_run.state, steps=80)

    np.testing.assert_array_equal(
        concatenate_params(uninterrupted_run.state), concatenate_params(continued_run.state)
    )
    unmodified_state = create_initial_state(circuit, config, 5)
    np.testing.assert_array_equal(
        concatenate_params(initial_state), concatenate_params(unmodified_state)
    )


def test_mean_spsa_update_approximates_gradient():
    circuit = build_qcnn_circuit("hkp1", n_wires=2)

    def compute_update(optimizer_name, seed):
        optimizer = Optimizer(optimizer_name, 1.0)
        config = TrainingConfig(optimizer=optimizer, loss="linear", train_readout=False)
        state = create_initial_state(circuit, config, 1)._replace(seed=seed)
        run = run_training(circuit, config, state, steps=1)
        return state.weights - run.state.weights

    gradient = compute_update("gd", 0)
    mean_update = np.mean([compute_update("spsa", seed) for seed in range(600)], axis=0)
    assert np.linalg.norm(mean_update - gradient) < 0.15 * np.linalg.norm(gradient)


def test_lazy_states_match_cached_states(monkeypatch):
    circuit = build_qcnn_circuit("hkp1", n_wires=3, encoding="angle")
    config = TrainingConfig(batch_size=4)
    trainable = BuiltinTrainable(circuit)
    X, _ = draw_samples(circuit)

    def compute_trained_outputs(max_cached_amplitudes, *, expect_cached):
        monkeypatch.setattr(models, "MAX_CACHED_AMPLITUDES", max_cached_amplitudes)
        inputs = trainable.encode_inputs(X, Execution())
        assert isinstance(inputs, np.ndarray) == expect_cached
        run = run_training(circuit, config, create_initial_state(circuit, config, 0), steps=5)
        model = trainable.create_model(Execution())
        return model(run.state.weights, inputs)

    cached_outputs = compute_trained_outputs(2**24, expect_cached=True)
    lazy_outputs = compute_trained_outputs(64, expect_cached=False)
    np.testing.assert_allclose(cached_outputs, lazy_outputs, atol=1e-12)


def test_identity_pull_has_zero_gradient_at_identity():
    circuit = Circuit(Encoding("angle", 2), build_layered_ansatz(2, 2), (0,))

    def take_step_from_identity(config):
        state = create_initial_state(circuit, config, 0)._replace(weights=np.zeros(8))
        run = run_training(circuit, config, state, steps=1)
        return concatenate_params(run.state)

    params_without_pull = take_step_from_identity(TrainingConfig())
    params_with_pull = take_step_from_identity(TrainingConfig(identity_pull=1))
    np.testing.assert_allclose(params_without_pull, params_with_pull, atol=1e-6)
