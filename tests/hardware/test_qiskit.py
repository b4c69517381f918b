import numpy as np
import pennylane as qp
import pytest

import pennylane_symreg as sr
from tests.hardware.providers import ProviderChecks, X, fit_classifier

pytest.importorskip("pennylane_qiskit")
fake_provider = pytest.importorskip("qiskit_ibm_runtime.fake_provider")
noise = pytest.importorskip("qiskit_aer.noise")

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*IBMFractionalTranslationPlugin is deprecated:DeprecationWarning"
)


def create_fake_ibm_device(wires=5):
    return qp.device(
        "qiskit.remote",
        wires=wires,
        backend=fake_provider.FakeManilaV2(),
        simulator={"seed_simulator": 0},
        seed_transpiler=0,
    )


def create_noisy_aer_device(error_rate=0.005):
    noise_model = noise.NoiseModel()
    noise_model.add_all_qubit_quantum_error(noise.depolarizing_error(error_rate, 2), ["cx", "cz"])
    return qp.device("qiskit.aer", wires=["p", "q", "r"], noise_model=noise_model, seed_simulator=0)


class TestFakeIBMBackend(ProviderChecks):
    @pytest.fixture
    def device(self):
        return create_fake_ibm_device()


class TestNoisyAer(ProviderChecks):
    @pytest.fixture
    def device(self):
        return create_noisy_aer_device()


def test_noise_model_affects_predictions():
    model = fit_classifier().set_params(device=create_noisy_aer_device(error_rate=1), shots=2000)
    outputs = (model.decision_function(X[:5]) - model.offset_) / model.scale_

    assert np.abs(outputs).max() < 0.1


@pytest.mark.parametrize("wires", [[1, 0], ["a", "b"]])
def test_remote_device_with_nonstandard_wires_raises(wires):
    with pytest.raises(ValueError, match="0 to n - 1 in order"):
        fit_classifier().set_params(device=create_fake_ibm_device(wires), shots=10).predict(X)


@pytest.mark.parametrize(
    "create_device", [create_fake_ibm_device, create_noisy_aer_device, lambda: "qiskit.aer"]
)
def test_sampling_device_without_shots_raises(create_device):
    with pytest.raises(ValueError, match="always samples"):
        sr.plan(fit_classifier().set_params(device=create_device()).predict, X)


def test_remote_device_name_without_backend_raises():
    with pytest.raises(ValueError, match="needs more than a name"):
        fit_classifier().set_params(device="qiskit.remote", shots=10).predict(X)
