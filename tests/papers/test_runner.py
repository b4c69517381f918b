"""The runner stores the results of tasks, resumes from them, and writes the report."""

import json
import sys
import types

import numpy as np
import pytest

from pennylane_symreg.errors import CheckpointError
from pennylane_symreg.papers import reproduce
from pennylane_symreg.papers.runner import Reproduction
from pennylane_symreg.plots.style import create_panels

TASKS = [{"seed": seed} for seed in range(5)]


def test_interrupted_run_resumes_without_repeating_tasks(tmp_path):
    called_seeds = []

    def compute_square(seed):
        called_seeds.append(seed)
        if len(called_seeds) == 4:
            raise KeyboardInterrupt
        return {"square": np.array([seed**2])}

    interrupted_run = Reproduction(output_directory=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted_run.run_tasks("squares", compute_square, TASKS)
    resumed_run = Reproduction(output_directory=tmp_path)
    results = resumed_run.run_tasks("squares", compute_square, TASKS)

    assert called_seeds == [0, 1, 2, 3, 3, 4]
    assert [result["square"][0] for result in results] == [0, 1, 4, 9, 16]


def test_workers_return_results_in_task_order(tmp_path):
    run = Reproduction(output_directory=tmp_path, n_jobs=2)

    assert run.run_tasks("echo", dict, TASKS) == TASKS


def test_experiments_with_equal_tasks_do_not_share_results(tmp_path):
    run = Reproduction(output_directory=tmp_path)
    run.run_tasks("plus", lambda seed: seed, TASKS)

    assert run.run_tasks("minus", lambda seed: -seed, TASKS) == [0, -1, -2, -3, -4]


@pytest.fixture
def stub_paper(monkeypatch):
    def run_experiments(run):
        rows = run.run_tasks("echo", dict, TASKS)
        run.write_table("seeds", rows, "The seeds.")
        empty_figure = create_panels()[0]
        run.write_figure("empty", empty_figure, "Nothing.")

    paper = types.SimpleNamespace(reproduce=run_experiments)
    monkeypatch.setitem(sys.modules, "pennylane_symreg.papers.qgan", paper)


@pytest.mark.usefixtures("stub_paper")
def test_report_contains_tables_figures_seeds_and_versions(tmp_path):
    reproduce("qgan", out=tmp_path, n_jobs=1, progress=False)

    record = json.loads((tmp_path / "run.json").read_text())
    assert record["tasks"] == {"echo": TASKS}
    assert record["numpy"] == np.__version__
    assert (tmp_path / "seeds.csv").read_text().split() == ["seed", *"01234"]
    assert (tmp_path / "seeds.md").read_text() in (tmp_path / "report.md").read_text()
    assert (tmp_path / "empty.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("stub_paper")
def test_quick_run_cannot_overwrite_full_run(tmp_path):
    report_path = reproduce("qgan", out=tmp_path, n_jobs=1, progress=False) / "report.md"
    original_report = report_path.read_text()

    with pytest.raises(CheckpointError, match="quick"):
        reproduce("qgan", out=tmp_path, quick=True)

    assert report_path.read_text() == original_report
