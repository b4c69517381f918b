"""The search paper's tables and figures, with every baseline run here on the same inputs."""

from ..runner import Reproduction
from .experiments import run_experiments
from .figures import write_figures
from .tables import write_tables


def reproduce(run: Reproduction) -> None:
    """Run all experiments, and write their tables and figures."""
    results = run_experiments(run)
    write_tables(run, results)
    write_figures(run, results)
