"""Decorators that compile kernels lazily, cache them on disk, and release the GIL."""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import cfunc, njit
from numba.core import event

_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

# numba invalidates a cached kernel only when the file that defines it changes. These files contain
# code that kernels call, so a hash of their content is part of the cache key.
_DEPENDENCY_FILES = (
    "tables.py",
    "simd.py",
    "steps.py",
    "wide.py",
    "tiles.py",
    "sweep.py",
    "readout.py",
)

helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_JIT_OPTIONS)
"""Decorate a function that only kernels call."""

hot_helper = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_JIT_OPTIONS)
"""Decorate a helper for inner loops. It has no reference counting, so it cannot allocate arrays."""

reducing_helper = njit(
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    **_JIT_OPTIONS | {"fastmath": {"contract", "reassoc"}},
)
"""Decorate a helper whose sums may be reassociated, so that LLVM can vectorise them."""


class _CompilationListener(event.Listener):
    """Prints a notice when numba starts to compile."""

    def on_start(self, _: object) -> None:
        _print_compilation_notice()

    def on_end(self, _: object) -> None:
        pass


@cache  # Once per process.
def _print_compilation_notice() -> None:
    print("pennylane_symreg: compiling its kernels, which takes a few seconds.", file=sys.stderr)


def _decorate_with_disk_cache(
    decorator: Callable[..., Any], function: Callable[..., Any], **options: Any
) -> Any:
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in _DEPENDENCY_FILES)
    function.__qualname__ += f"_{sha256(sources).hexdigest()[:8]}"
    try:
        return decorator(cache=True, **options)(function)
    except RuntimeError:  # No cache directory is writable, so every process compiles.
        return decorator(**options)(function)


def compile_c_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` as a C callback with a numba `signature`, or load it from the cache."""
    with event.install_listener("numba:compile", _CompilationListener()):
        return _decorate_with_disk_cache(partial(cfunc, signature), function, error_model="numpy")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that Python calls, with positional arguments only.

    The first call compiles it, or loads it from the disk cache. Other kernels can call it through
    its `dispatcher` attribute.
    """
    dispatcher = _decorate_with_disk_cache(njit, function, no_cfunc_wrapper=True, **_JIT_OPTIONS)

    @wraps(function)
    def call_kernel(*arguments: object) -> Any:
        try:
            if dispatcher.overloads:
                return dispatcher(*arguments)
            with event.install_listener("numba:compile", _CompilationListener()):
                return dispatcher(*arguments)
        except SystemError as error:
            # numba runs Python code to return arrays. If a signal handler raises there, as it does
            # for KeyboardInterrupt, numba wraps the exception in a SystemError.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    call_kernel.dispatcher = dispatcher  # type: ignore[attr-defined]
    return call_kernel
