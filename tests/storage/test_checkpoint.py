"""`CheckpointStore`: resuming, locking and cached values."""

import subprocess
import sys

import numpy as np
import pytest

from pennylane_symreg._core.storage.store import CheckpointStore, RunIdentity
from pennylane_symreg.errors import CheckpointError

IDENTITY = RunIdentity(kind="fit", data=[1, 2], settings={"rate": 0.1})


def lock_run(directory, identity=IDENTITY):
    return CheckpointStore(directory).lock_run(identity)


def test_saved_state_resumes(tmp_path):
    directory = tmp_path / "new" / "directory"
    with lock_run(directory) as resume_point:
        assert resume_point.state is None
        resume_point.save({"w": np.ones(2)})
    with lock_run(directory) as resume_point:
        assert resume_point.state["w"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("changed_fields", "message"),
    [
        ({"kind": "search"}, "other than a search"),
        ({"data": [1, 3]}, "other data"),
        ({"settings": {"rate": 0.2}}, "`rate`"),
        ({"settings": {"rate": 0.1, "depth": 2}}, "`depth`"),
    ],
)
def test_identity_mismatch_raises_and_preserves_state(tmp_path, changed_fields, message):
    with lock_run(tmp_path) as resume_point:
        resume_point.save(7)
    original_bytes = (tmp_path / "state.npz").read_bytes()
    other_identity = IDENTITY._replace(**changed_fields)
    with pytest.raises(CheckpointError, match=message), lock_run(tmp_path, other_identity):
        pass
    assert (tmp_path / "state.npz").read_bytes() == original_bytes
    with lock_run(tmp_path) as resume_point:
        assert resume_point.state == 7


def test_file_path_as_checkpoint_raises(tmp_path):
    path = tmp_path / "notes"
    path.write_text("keep")
    with pytest.raises(CheckpointError, match="Pass a directory"), lock_run(path):
        pass


def test_killed_process_releases_lock(tmp_path):
    script = (
        "from pathlib import Path\n"
        "from pennylane_symreg._core.storage.store import CheckpointStore, RunIdentity\n"
        f"store = CheckpointStore(Path({str(tmp_path)!r}))\n"
        f"with store.lock_run({IDENTITY!r}) as resume_point:\n"
        "    resume_point.save(7)\n"
        "    input('ready\\n')\n"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        with pytest.raises(CheckpointError, match="Another run"), lock_run(tmp_path):
            pass
        process.kill()
    partial_path = tmp_path / f".{'a' * 32}.partial"
    unrelated_path = tmp_path / "unrelated.partial"
    partial_path.touch()
    unrelated_path.touch()
    with lock_run(tmp_path) as resume_point:
        assert resume_point.state == 7
    assert unrelated_path.exists()
    assert not partial_path.exists()


def test_get_or_compute_runs_once_and_skips_non_final_values(tmp_path):
    store = CheckpointStore(tmp_path)
    values = iter([1, 2, 3])
    results = [
        store.get_or_compute("key", lambda: next(values), is_final=lambda value: value > 1)
        for _ in range(3)
    ]
    assert results == [1, 2, 2]
