"""Side-by-side timing, shared by the benchmarks."""

from time import perf_counter
from typing import NamedTuple

import numpy as np


class Timing(NamedTuple):
    """The result and the run times of one function."""

    result: object
    first_seconds: float  # The first call, which includes any tracing and compilation.
    median_seconds: float  # The median of the calls after the first.


def time_call(function):
    """Call `function` once, and return its result and the elapsed seconds."""
    start = perf_counter()
    result = function()
    return result, perf_counter() - start


def time_functions(functions, *, atol=1e-9, n_rounds=5, round_seconds=0.3):
    """Check that several functions return the same result, and then time them.

    The calls are interleaved, so that a temporary slowdown of the machine affects all functions.

    Args:
        functions: Functions without arguments, by name. The first gives the expected result.
        atol: The absolute tolerance of the check. `None` skips the check.
        n_rounds: The number of passes over `functions`.
        round_seconds: How long each function is repeated in a round. It runs at least once.

    Returns:
        A `Timing` for each name, in the order of `functions`.
    """
    first_calls = {name: time_call(function) for name, function in functions.items()}
    if atol is not None:
        expected, _ = next(iter(first_calls.values()))
        for name, (result, _) in first_calls.items():
            np.testing.assert_allclose(result, expected, rtol=0, atol=atol, err_msg=name)

    durations = {name: [] for name in functions}
    for _ in range(n_rounds):
        for name, function in functions.items():
            durations[name] += _time_repeated_calls(function, round_seconds)

    return {
        name: Timing(result, first_seconds, float(np.median(durations[name])))
        for name, (result, first_seconds) in first_calls.items()
    }


def _time_repeated_calls(function, min_seconds):
    """Call `function` until `min_seconds` have passed, and return the seconds of each call."""
    deadline = perf_counter() + min_seconds
    durations = [time_call(function)[1]]
    while perf_counter() < deadline:
        durations.append(time_call(function)[1])
    return durations
