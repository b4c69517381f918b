"""A recording queue with a third of the overhead of PennyLane's own."""

from collections.abc import Collection
from typing import Any

from pennylane.queuing import AnnotatedQueue


class FastQueue(AnnotatedQueue):
    """An `AnnotatedQueue` that keys its objects by `id`, and so needs no wrapper around each.

    It implements only the methods that `QueuingManager` requires.
    """

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[int, tuple[object, dict[str, Any]]] = {}

    def append(self, obj: object, **metadata: Any) -> None:
        """Append `obj` to the queue, with its `metadata`."""
        self._entries[id(obj)] = obj, metadata

    def remove(self, obj: object) -> None:
        """Remove `obj`, if it is in the queue."""
        self._entries.pop(id(obj), None)

    def update_info(self, obj: object, **metadata: Any) -> None:
        """Merge `metadata` into that of `obj`, if it is in the queue."""
        if id(obj) in self._entries:
            self.get_info(obj).update(metadata)

    def get_info(self, obj: object) -> dict[str, Any]:
        """Return the metadata of `obj`."""
        return self._entries[id(obj)][1]

    def items(self) -> Collection[tuple[object, dict[str, Any]]]:
        """Return each object with its metadata, in order."""
        return self._entries.values()

    @property
    def queue(self) -> list[object]:
        """The queued objects, in order."""
        return [obj for obj, _ in self.items()]
