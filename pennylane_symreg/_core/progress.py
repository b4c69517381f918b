"""The progress bar of all long-running jobs."""

from typing import Any

from tqdm import tqdm

_DEFAULT_DELAY_SECONDS = 2.0


def create_progress_bar(progress: bool | None, *, total: int, label: str, **options: Any) -> tqdm:
    """Create a progress bar on stderr.

    Args:
        progress: True shows the bar, False hides it, and None shows it after two seconds.
        total: The number of steps.
        label: The text in front of the bar.
        **options: Passed to `tqdm`.
    """
    delay = 0.0
    if progress is None:
        delay = _DEFAULT_DELAY_SECONDS
    return tqdm(total=total, desc=label, disable=progress is False, delay=delay, **options)
