"""The limits and rules that convert confidence bounds into the status of a candidate."""

from typing import Literal

type Status = Literal["accepted", "rejected", "undecided", "vetoed"]
"""The result of testing a candidate. Only a group can be `"vetoed"`, by the labels."""

MAX_RATIO = 0.05
"""The limit on `Asymmetry.ratio` below which a candidate counts as a symmetry."""

VETO_LEVEL = 0.01
"""The significance level at which a class-wise test refutes a candidate."""


def classify_interval(lower: float, upper: float, limit: float) -> Status:
    """Compare a confidence interval with a limit.

    Args:
        lower: The lower bound. Above `limit`, it rejects the candidate.
        upper: The upper bound. Below `limit`, it accepts the candidate.
        limit: The value that separates symmetries from other candidates.
    """
    if upper < limit:
        return "accepted"
    if lower > limit:
        return "rejected"
    return "undecided"


def combine_statuses(primary: Status, secondary: Status) -> Status:
    """Combine the results of two tests of one candidate.

    `secondary` can accept a candidate that `primary` leaves undecided. Rejection requires both.
    """
    if primary == "accepted" or (primary == "undecided" and secondary == "accepted"):
        return "accepted"
    if primary == secondary == "rejected":
        return "rejected"
    return "undecided"
