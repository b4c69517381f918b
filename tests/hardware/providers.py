"""The tests that each provider's plugin must pass, on its offline backend."""

import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from pennylane_symreg.hardware import Route
from tests.hardware.counting import count_planned_and_tracked

X = np.random.default_rng(0).normal(size=(40, 2))
Y = (X[:, 0] > 0).astype(int)
Y_THREE_CLASSES = np.arange(40) % 3
SHOTS = 2000
# Five standard errors, since Braket takes no seed, and the bias of a few noisy gates.
TOLERANCE = 5 / SHOTS**0.5 + 0.08


def fit_classifier(encoding="angle"):
    """Return a two-wire classifier that is fitted to `X` and `Y` on the default simulator."""
    # Qiskit drops a CZ before a measurement, and its noise with it, so the entangler is CNOT.
    model = sr.QNNClassifier(
        1, steps=60, entangler="CNOT", n_wires=2, encoding=encoding, n_init=1, random_state=0
    )
    return model.fit(X, Y)


def add_zne(device_or_qnode, scale_factors=(1, 3)):
    """Attach zero-noise extrapolation: global folding by `scale_factors`, Richardson's method."""
    return qp.noise.mitigate_with_zne(
        device_or_qnode, list(scale_factors), qp.noise.fold_global, qp.noise.richardson_extrapolate
    )


class ProviderChecks:
    """Subclasses define a `device` fixture with at least three wires."""

    def test_prediction_matches_plan_and_exact_values(self, device):
        for encoding in ("angle", "amplitude"):
            model = fit_classifier(encoding)
            expected = model.decision_function(X[:3])
            model.set_params(device=device, shots=SHOTS)
            planned, tracked = count_planned_and_tracked(device, model.predict, X[:2])
            values, errors = model.decision_function(X[:3], return_std=True)

            assert planned == tracked == (2, 2 * SHOTS, 1)
            assert abs(values - expected).max() < abs(model.scale_) * TOLERANCE
            assert (errors > 0).all()
            assert errors.max() < 1.01 * abs(model.scale_) / SHOTS**0.5

    def test_warm_start_matches_plan(self, device):
        model = fit_classifier().set_params(device=device, shots=SHOTS, warm_start=True)
        for optimizer in ("adam", "spsa"):
            initial_weights = model.weights_.copy()
            model.set_params(steps=1, batch_size=1, optimizer=optimizer)
            planned, tracked = count_planned_and_tracked(device, model.fit, X, Y)

            assert planned == tracked
            assert 0 < abs(model.weights_ - initial_weights).max() < 1

    def test_gradient_with_wire_labels_and_mid_circuit_measurement(self, device):
        def circuit(x, w):
            qp.RY(x[0], "b")
            qp.cond(qp.measure("b"), qp.RY)(w[0], "a")
            return qp.probs(wires=["b", "a"])

        route = Route(circuit, device, shots=SHOTS)
        values, pullback = route.linearize(np.full((1, 1), 2.0), [1.0])
        gradient = pullback(np.eye(4)[3:])

        p = np.sin(1) ** 2  # The probability that wire "b" is measured as 1.
        expected = [[1 - p, 0, p * np.cos(0.5) ** 2, p * np.sin(0.5) ** 2]]
        np.testing.assert_allclose(values, expected, atol=TOLERANCE / 2)
        np.testing.assert_allclose(gradient, p * np.sin(1) / 2, atol=TOLERANCE / 2)

    def test_standard_error_includes_wire_correlation(self, device):
        def circuit(x, w):
            qp.Hadamard(0)
            qp.CNOT([0, 1])
            return qp.expval(qp.Z(0) + qp.Z(1))

        estimate = Route(circuit, device, shots=SHOTS).estimate(X[:1], np.zeros(1))

        # Each shot gives 2 or -2. Independent wires would have a standard deviation of sqrt(2).
        assert 1.8 < estimate.standard_error[0] * SHOTS**0.5 < 2.01

    def test_twirl_averages_group_elements_within_shots(self, device):
        wire = device.wires[0]

        @qp.qnode(device, shots=SHOTS)
        def circuit(x):
            qp.RY(x[0], wire)
            return qp.expval(qp.Z(wire))

        twirled = sr.twirl(circuit, "reversal")
        sample = np.array([0.3, 2.5])
        planned, tracked = count_planned_and_tracked(device, twirled, sample)

        assert planned == tracked == (2, SHOTS, 2)
        assert twirled(sample) == pytest.approx(np.cos(sample).mean(), abs=TOLERANCE)

    def test_measured_penalty_approximates_exact_penalty(self, device):
        def circuit(x, w):
            qp.AngleEmbedding(x, [0, 1], "Y")
            qp.RX(w[0], 0)
            qp.CRZ(w[1], [0, 1])
            return qp.expval(qp.Z(0))

        w = np.array([1.5, 0.7])
        options = {"symmetry": "product", "squared": True, "normalize": True}
        exact_penalty = sr.symmetry_penalty(circuit, {"x": X}, {"w": w}, **options)
        measured_penalty = sr.symmetry_penalty(
            circuit, {"x": X}, {"w": w}, method="measured", device=device, shots=SHOTS, **options
        )

        assert exact_penalty(w) > 0.8
        assert abs(measured_penalty(w) - exact_penalty(w)) < 0.3

    def test_budget_stops_fit_between_submissions(self, device):
        model = fit_classifier().set_params(device=device, shots=10, warm_start=True, steps=5)
        model.set_params(optimizer="spsa", batch_size=1)
        circuits_per_step = sr.plan(model.fit, X, Y).circuits // 5
        with (
            qp.Tracker(device) as tracker,
            pytest.raises(sr.errors.BudgetExceededError),
            sr.budget(device, circuits=2 * circuits_per_step),
        ):
            model.fit(X, Y)

        assert tracker.totals["executions"] == 2 * circuits_per_step
        assert len(model.history_["loss"]) == 60 + 2

    def test_qgan_sampling_and_training(self, device):
        images = np.random.default_rng(0).random((8, 2, 2))
        qgan = sr.PatchQGAN(n_wires=2, n_ancillas=1, depth=1, steps=2, random_state=0).fit(images)
        expected_images = qgan.sample(2)
        qgan.set_params(device=device, shots=SHOTS)
        sampled_images, errors = qgan.sample(2, return_std=True)
        qgan.set_params(warm_start=True, steps=1, batch_size=1, shots=50)
        planned, tracked = count_planned_and_tracked(device, qgan.fit, images)

        assert np.all(abs(sampled_images - expected_images) < 5 * errors + 0.15)
        assert planned == tracked

    def test_multiclass_standard_errors(self, device):
        model = sr.QNNClassifier(1, steps=20, random_state=0).fit(X, Y_THREE_CLASSES)
        expected = model.decision_function(X[:2])
        model.set_params(device=device, shots=SHOTS)
        values, errors = model.decision_function(X[:2], return_std=True)

        max_scale = abs(model.scale_).max()
        assert abs(values - expected).max() < max_scale * TOLERANCE
        assert 0 < errors.min() < errors.max() < max_scale / SHOTS**0.5

    def test_calibrated_hardware_preset_follows_simulator(self, device):
        model = sr.QNNClassifier(preset="hardware", n_wires=3, steps=100, random_state=0)
        expected = model.fit(X, Y).decision_function(X[:8])
        model.set_params(device=device, shots=SHOTS)
        planned, tracked = count_planned_and_tracked(device, model.calibrate_head, X[8:16])

        assert planned == tracked == (8, 8 * SHOTS, 1)
        assert abs(model.decision_function(X[:8]) - expected).max() < 0.3 * expected.std()
