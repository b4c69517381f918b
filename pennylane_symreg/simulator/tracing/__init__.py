"""Record a circuit once, and then run its program without PennyLane's tape."""

from .arguments import SampleBatch
from .cache import TraceCache
from .execution import Replay
from .source import Recording, TapeSource
from .trace import Trace
from .validation import cache_trace_validation, call_user_code

__all__ = [
    "Recording",
    "Replay",
    "SampleBatch",
    "TapeSource",
    "Trace",
    "TraceCache",
    "cache_trace_validation",
    "call_user_code",
]
