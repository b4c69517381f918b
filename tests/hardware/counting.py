"""Comparison of a plan with the totals of `qp.Tracker`."""

import pennylane as qp

from pennylane_symreg.cost import plan


def count_planned_and_tracked(device, function, /, *args, **kwargs):
    """Return `(circuits, shots, submissions)` from a dry run of `function`, and from a real run."""
    with qp.Tracker(device) as tracker:
        cost = plan(function, *args, **kwargs)
        assert not tracker.totals, "The dry run submitted circuits."
        function(*args, **kwargs)
    assert tracker.totals.get("executions", 0) > 0
    planned_counts = (cost.circuits, cost.shots, cost.submissions)
    tracked_counts = tuple(tracker.totals.get(key, 0) for key in ("executions", "shots", "batches"))
    return planned_counts, tracked_counts
