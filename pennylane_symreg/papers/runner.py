"""Run a paper's seeded tasks, store each result as it completes, and write the report."""

import json
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joblib import Parallel, delayed

from .._core.progress import create_progress_bar
from .._core.storage import compute_fingerprint
from .._core.storage.store import CheckpointStore, RunIdentity
from .._core.table import Table
from .._core.validation import validate_choice
from ..errors import CheckpointError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAPERS = ("symmetry", "qgan", "pso-qcnn")

_RECORDED_PACKAGES = ("pennylane-symreg", "pennylane", "numpy", "scipy", "numba", "scikit-learn")

type Task = dict[str, Any]
"""The keyword arguments of one call, as JSON values. They include its seed."""


@dataclass(kw_only=True)
class Reproduction:
    """The options, the stored results and the report of one paper's `reproduce` function.

    Attributes:
        output_directory: The directory to which all files are written.
        quick: Whether to shrink the experiments to a smoke test.
        n_jobs: The number of joblib workers. It never changes a result.
        data_directory: The directory of the image datasets, if the user passed one.
        progress: Whether to show progress bars.
        tasks: The tasks so far, by the name of their experiment.
        sections: The sections of the report so far, as Markdown.
    """

    output_directory: Path
    quick: bool = False
    n_jobs: int | None = None
    data_directory: Path | None = None
    progress: bool = False
    tasks: dict[str, list[Task]] = field(default_factory=dict, repr=False)
    sections: list[str] = field(default_factory=list, repr=False)

    @property
    def store(self) -> CheckpointStore:
        """The checkpoint that holds the result of each task."""
        return CheckpointStore(self.output_directory / "tasks")

    def run_tasks(
        self, name: str, function: Callable[..., Any], tasks: Iterable[Task]
    ) -> list[Any]:
        """Return `function(**task)` for each task, computing only the results not yet stored.

        Args:
            name: The name of the experiment. Experiments with equal tasks do not share results.
            function: The function to call. Its result must depend only on its arguments.
            tasks: The arguments of each call.
        """
        tasks = list(tasks)
        self.tasks.setdefault(name, []).extend(tasks)
        store = self.store
        keys = [f"{name}-{compute_fingerprint(task)[:20]}" for task in tasks]
        pending = {key: task for key, task in zip(keys, tasks, strict=True) if key not in store}
        calls = (delayed(_run_task)(key, function, task) for key, task in pending.items())
        n_completed = len(tasks) - len(pending)
        with create_progress_bar(
            self.progress, total=len(tasks), label=name, initial=n_completed
        ) as progress_bar:
            # This process stores the results, since a worker may not share its file system.
            for key, result in Parallel(self.n_jobs, return_as="generator_unordered")(calls):
                store.put(key, result)
                progress_bar.update()
        # New results are read back too, so that resumed and uninterrupted runs agree exactly.
        return [store.get(key) for key in keys]

    def verify_dataset(self, name: str, dataset: object) -> None:
        """Record the fingerprint of `dataset`, and raise if another is stored under `name`."""
        fingerprint = compute_fingerprint(dataset)
        stored_fingerprint = self.store.get_or_compute(f"data-{name}", lambda: fingerprint)
        if stored_fingerprint != fingerprint:
            raise CheckpointError(
                f"The results in {self.output_directory} come from other {name} files, and were "
                "not modified. Pass the same files, or another output directory."
            )

    def write_table(
        self, name: str, rows: Iterable[dict[str, Any]], caption: str, *, digits: int = 3
    ) -> Table:
        """Write a table as Markdown and CSV, and add it to the report.

        Args:
            name: The stem of the two files, and the heading in the report.
            rows: The values of each row, by column name.
            caption: The text above the table.
            digits: As for `Table`.
        """
        table = Table(rows, digits=digits)
        section = f"## {name}\n\n{caption}\n\n{table.to_markdown()}\n"
        self.sections.append(section)
        (self.output_directory / f"{name}.md").write_text(section, encoding="utf-8")
        (self.output_directory / f"{name}.csv").write_text(table.to_csv(), encoding="utf-8")
        return table

    def write_figure(self, name: str, figure: Figure, caption: str) -> None:
        """Write a figure as PNG, and add it to the report.

        Args:
            name: The stem of the file, and the heading in the report.
            figure: The figure to save.
            caption: The text above the figure.
        """
        figure.savefig(self.output_directory / f"{name}.png", dpi=120)
        self.sections.append(f"## {name}\n\n{caption}\n\n![{name}]({name}.png)\n")


def reproduce(
    paper: str,
    *,
    out: str | Path | None = None,
    quick: bool = False,
    n_jobs: int | None = -1,
    data: str | Path | None = None,
    progress: bool = True,
) -> Path:
    """Run one paper's experiments, or resume them, and write its tables and figures.

    Args:
        paper: `"symmetry"`, `"qgan"` or `"pso-qcnn"`.
        out: The output directory; `results/<paper>`, or `results/<paper>-quick`, by default.
        quick: Whether to shrink every experiment to a smoke test, whose numbers are meaningless.
        n_jobs: The number of joblib workers; -1 uses all cores. It never changes a result.
        data: The directory of the image datasets, for `"pso-qcnn"`.
        progress: Whether to show progress bars.

    Returns:
        The output directory. In it, `report.md` holds every table and figure, and `run.json` holds
        the seeds and the package versions.

    Raises:
        CheckpointError: If the output directory is in use, or holds the results of another paper,
            mode, version or dataset.
    """
    validate_choice(paper, "paper", PAPERS)
    if out:
        output_directory = Path(out)
    elif quick:
        output_directory = Path(f"results/{paper}-quick")
    else:
        output_directory = Path(f"results/{paper}")
    data_directory = None
    if data is not None:
        data_directory = Path(data)
    run = Reproduction(
        output_directory=output_directory,
        quick=quick,
        n_jobs=n_jobs,
        data_directory=data_directory,
        progress=progress,
    )

    versions = {name: version(name) for name in _RECORDED_PACKAGES}
    settings = {"paper": paper, "quick": quick} | versions
    identity = RunIdentity("reproduction", (), settings | {"source code": _read_package_source()})
    with run.store.lock_run(identity) as resume_point:
        assert resume_point.save is not None
        resume_point.save(None)  # This records the identity before any task runs.
        paper_module = import_module(f".{paper.replace('-', '_')}", __package__)
        paper_module.reproduce(run)
        _write_report(run, paper, settings)
    return output_directory


def _read_package_source() -> list[str]:
    """Return the text of every module of the package, sorted by path."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [path.read_text(encoding="utf-8") for path in paths]


def _run_task(key: str, function: Callable[..., Any], task: Task) -> tuple[str, Any]:
    return key, function(**task)


def _write_report(run: Reproduction, paper: str, settings: dict[str, Any]) -> None:
    record = settings | {"python": platform.python_version(), "tasks": run.tasks}
    record_json = json.dumps(record, indent=1) + "\n"
    (run.output_directory / "run.json").write_text(record_json, encoding="utf-8")

    heading = f"# symreg reproduce {paper}\n\nSeeds and versions are in `run.json`.\n"
    if run.quick:
        heading += "\n**Quick mode: this only checks that the experiments run. Cite nothing.**\n"
    report = "\n".join([heading, *run.sections])
    (run.output_directory / "report.md").write_text(report, encoding="utf-8")
