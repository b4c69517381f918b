"""Traces of the blocks of W, so that the penalty need not lower the circuit on every call."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from .._core.types import Arguments, Tape, Tensor, WireOrder
from ..circuits.capture.split import Cut
from ..simulator.tracing import Recording, Replay, TapeSource, Trace, TraceCache


class TracedBlocks:
    """Replays each block of W from a trace, where a trace is valid for the circuit's code.

    Each block's recording contains all the blocks, so validating the first validates them all.

    Args:
        cut: The circuit, separated into its encoding and its trainable blocks.
        to_arguments: Converts the weights to the circuit's keyword arguments.
    """

    def __init__(self, cut: Cut, to_arguments: Callable[[Any], Arguments] = dict) -> None:
        record_blocks = partial(_record_blocks, cut, to_arguments)
        sources = [
            TapeSource(record_blocks, partial(_select_block, cut.wires, block_index))
            for block_index in range(len(cut.blocks))
        ]
        self._first_cache = TraceCache(sources[0])
        self._later_sources = sources[1:]
        # The key is a trace of the first block, which identifies one state of the circuit's code.
        self._later_caches: WeakKeyDictionary[Trace, list[TraceCache]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        # A `WeakKeyDictionary` cannot be pickled.
        return {**vars(self), "_later_caches": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _later_caches=WeakKeyDictionary())

    def __call__(self, weights: Arguments | Tensor) -> list[Replay] | None:
        """Return each block's replay at `weights`, or None if the circuit has to be recorded."""
        first_replay = self._first_cache(weights)
        if first_replay is None:
            return None
        if first_replay.trace not in self._later_caches:
            caches = [TraceCache(source, validate=False) for source in self._later_sources]
            self._later_caches[first_replay.trace] = caches
        replays = [first_replay]
        for cache in self._later_caches[first_replay.trace]:
            replay = cache(weights)
            if replay is None:
                return None
            replays.append(replay)
        return replays


def _record_blocks(
    cut: Cut, to_arguments: Callable[[Any], Arguments], weights: Arguments | Tensor
) -> Recording:
    """Record all blocks of `cut` at `weights` on one tape. Its `structure` is their lengths."""
    blocks = cut.record_ansatz(to_arguments(weights))
    block_lengths = tuple(map(len, blocks))
    return Recording(Tape(chain(*blocks)), structure=block_lengths)


def _select_block(wires: WireOrder, block_index: int, recording: Recording) -> Recording:
    """Return the block at `block_index` of a `recording` from `_record_blocks`, on `wires`."""
    block_lengths = recording.structure
    start = sum(block_lengths[:block_index])
    gates = recording.tape.operations[start : start + block_lengths[block_index]]
    return Recording(Tape(gates), wires, may_prepare=False)
