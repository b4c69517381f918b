"""The experiments of the two papers, and the demo. Each paper is a module with `reproduce(run)`."""

from .runner import PAPERS, reproduce

__all__ = ["PAPERS", "reproduce"]
