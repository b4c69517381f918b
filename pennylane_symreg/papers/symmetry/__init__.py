"""The symmetry paper's classifier experiments, with controls.

The paper uses one draw of its data set. Here each run has a separate draw, so a mean describes the
task and not one particular data set. The optimiser, the entangler and the settings of the
few-sample experiments are not known to us, and are our choices.
"""

from ..runner import Reproduction
from .few_samples import report_few_samples
from .training import report_training


def reproduce(run: Reproduction) -> None:
    """Run all experiments, and write their tables and figures."""
    report_training(run)
    report_few_samples(run)
