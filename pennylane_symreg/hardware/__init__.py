"""Execution of circuits on any PennyLane device, including those of hardware providers."""

from .estimates import Estimate
from .execution import Execution
from .providers import get_device_name
from .route import Route

__all__ = ["Estimate", "Execution", "Route", "get_device_name"]
