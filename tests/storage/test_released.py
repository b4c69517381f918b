"""Files and checkpoints of every format version load, warm-start and resume."""

import json
from pathlib import Path

import numpy as np
import pennylane as qp
import pytest

from pennylane_symreg._core.storage.files import FORMAT_VERSION
from tests.storage import readings, released
from tests.storage.fixture_cases import OPERATIONS

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
READINGS_DIRECTORY = FIXTURE_DIRECTORY / "format-2-readings"
VERSIONS_AND_NAMES = [
    (version, name)
    for name, first_version in released.FIRST_VERSIONS.items()
    for version in range(first_version, FORMAT_VERSION + 1)
]


def assert_outputs_match_fixture(case, operation, directory):
    outputs = case.replay_operation(operation, directory)
    with np.load(directory / "expected.npz") as expected_outputs:
        np.testing.assert_allclose(outputs, expected_outputs[operation], atol=1e-7)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("version", "name"), VERSIONS_AND_NAMES)
def test_fixture_reproduces_release_outputs(version, name, operation):
    directory = FIXTURE_DIRECTORY / f"format-{version}" / name
    with np.load(directory / "model.npz") as archive:
        assert json.loads(archive["header.json"])["version"] == version
    assert_outputs_match_fixture(released.CASES[name], operation, directory)


@pytest.mark.parametrize("name", [name for version, name in VERSIONS_AND_NAMES if version == 1])
def test_migrated_model_round_trips(name, tmp_path):
    case = released.CASES[name]
    migrated_model = case.load(FIXTURE_DIRECTORY / "format-1" / name)
    migrated_model.save(tmp_path / "model.npz")
    reloaded_model = case.load(tmp_path)
    np.testing.assert_array_equal(
        case.compute_outputs(reloaded_model), case.compute_outputs(migrated_model)
    )


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", readings.CASES)
def test_format_2_preserves_sample_interpretation_and_seeds(name, operation):
    assert_outputs_match_fixture(readings.CASES[name], operation, READINGS_DIRECTORY / name)


def test_format_2_partial_fit_omits_fourth_channel():
    model = readings.CASES["channels"].load(READINGS_DIRECTORY / "channels")
    model.set_params(checkpoint=None)
    expected = model.prepare(readings.IMAGES)
    model.partial_fit(readings.IMAGES, readings.LABELS)
    np.testing.assert_array_equal(model.prepare(readings.IMAGES), expected)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_leaderboard_counts_whole_circuit(version):
    search = released.CASES["search"].load(FIXTURE_DIRECTORY / f"format-{version}" / "search")
    model = search.best_estimator_
    if hasattr(model, "estimators_"):
        model = model.estimators_[0]
    qnode = model.to_qnode("default.qubit")
    tape = qp.workflow.construct_tape(qnode)(np.eye(4)[0], model.weights_)
    expected = sum(len(operation.wires) == 2 for operation in tape.operations[1:])
    assert search.leaderboard_[0]["two_wire_gates"] == expected


@pytest.mark.parametrize(
    ("version", "name"), [(2, "regressor"), (2, "twirl"), (4, "four-channels")]
)
def test_stored_defaults_do_not_override_another_preset(version, name):
    case = released.CASES[name]
    loaded_model = case.load(FIXTURE_DIRECTORY / f"format-{version}" / name)

    circuits = [
        case.fit_model(model.set_params(preset="hardware"), 1).circuit_
        for model in (loaded_model, case.create_model(checkpoint=None))
    ]

    assert circuits[0] == circuits[1]
