"""Observe the PyTorch functions that a user's code calls."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pennylane as qp
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .interception import intercept_qnodes

# Functions in which a tensor's first axis, or an argument of 0, does not select samples.
_SAMPLE_WISE_FUNCTIONS = re.compile(
    r"batch_norm|conv.*d|dropout.*|linear|pad|.*pool.*|size|to|type_as"
)
# Functions that can combine samples without a change of shape or an axis argument to show it.
_CROSS_SAMPLE_FUNCTIONS = {
    "cdist",
    "einsum",
    "flipud",
    "numpy",
    "roll",
    "scaled_dot_product_attention",
}


class TorchCallObserver(TorchFunctionMode):
    """Passes the name, the arguments and the result of each PyTorch function to `callback`."""

    def __init__(self, callback: Callable[[str, list[Any], Any], None]) -> None:
        super().__init__()
        self._callback = callback

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if kwargs is None:
            kwargs = {}
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        self._callback(name, [*args, *kwargs.values()], result)
        return result


class BatchAxisMonitor:
    """Detects, within one call, an operation that may combine the samples of a batch.

    It has false positives, so a comparison of calls has to confirm `may_combine_samples`.
    """

    def __init__(self, batch_size: int) -> None:
        self.may_combine_samples = False
        self._batch_size = batch_size
        self._is_in_qnode = False

    @contextmanager
    def observe_calls(self) -> Iterator[None]:
        """Inspect the operations outside QNodes for the duration of the context."""
        with intercept_qnodes(self._call_qnode), TorchCallObserver(self._inspect_call):
            yield

    def _call_qnode(self, qnode: qp.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._is_in_qnode = True
        result = qnode(*args, **kwargs)
        self._is_in_qnode = False
        return result

    def _inspect_call(self, name: str, arguments: list[Any], result: Any) -> None:
        if self._is_in_qnode or _SAMPLE_WISE_FUNCTIONS.fullmatch(name):
            return
        if not self._preserves_batch_axis(name, arguments, result):
            self.may_combine_samples = True

    def _preserves_batch_axis(self, name: str, arguments: list[Any], result: Any) -> bool:
        leaves = tree_leaves(arguments)
        batches = list(filter(self._has_batch_axis, leaves))
        if not batches:
            return True
        if name in ("__getitem__", "__setitem__"):
            index = next(iter(tree_leaves(arguments[1])), Ellipsis)
            return index is Ellipsis or (isinstance(index, slice) and index == slice(None))
        if name in _CROSS_SAMPLE_FUNCTIONS:
            return False
        if name.endswith(("matmul", "mm")) and len(batches) > 1:
            return False
        batch_axis_indices = (0, -batches[0].ndim)
        if any(type(leaf) is int and leaf in batch_axis_indices for leaf in leaves):
            return False
        outputs = filter(torch.is_tensor, tree_leaves(result))
        return all(map(self._has_batch_axis, outputs))

    def _has_batch_axis(self, value: Any) -> bool:
        return torch.is_tensor(value) and value.shape[:1] == (self._batch_size,)
