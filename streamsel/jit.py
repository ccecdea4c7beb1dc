"""Numba decorators, with a disk cache that is keyed on all kernel sources.

A compiled kernel contains the functions, constants and types that it uses from other files, but
Numba validates its cache against the kernel's own file only.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.extending import register_jitable

_PACKAGE_DIRECTORY = Path(__file__).parent
# The packages that define kernels. They import only each other and top-level modules.
_KERNEL_PACKAGES = ("data", "gfsfs", "models", "stats")
_COMPILER_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and cache the result on disk."""
    dispatcher = numba.njit(**_COMPILER_OPTIONS, nogil=True, _nrt=True)(function)
    # Raised if neither the source directory nor the user's cache directory is writable.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def jit_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels, without reference counting.

    On small tables, reference counting costs more than the computation. `function` must not
    allocate or return an array. Python callers run it uncompiled.
    """
    return cast(Function, register_jitable(**_COMPILER_OPTIONS, _nrt=False)(function))


def list_kernel_sources() -> list[Path]:
    """Return every source file that can contribute to a compiled kernel."""
    paths = list(_PACKAGE_DIRECTORY.glob("*.py"))
    for package in _KERNEL_PACKAGES:
        paths += (_PACKAGE_DIRECTORY / package).rglob("*.py")
    # An editor's lock file can be a dangling link with the suffix `.py`.
    return sorted(path for path in paths if path.is_file())


@cache
def _hash_kernel_sources() -> str:
    digest = hashlib.sha256()
    for path in list_kernel_sources():
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


class _KernelCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # The hash is in the file name, not in Numba's source stamp: Numba unpickles an index before
        # it compares stamps, which fails if a type in the index has been renamed.
        return f"{super().get_filename_base(fullname, abiflags)}.{_hash_kernel_sources()}"


class _KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _KernelCacheImpl

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        super().save_overload(signature, compile_result)
        # Otherwise every upgrade would add a full set of files. Numba recompiles a missing one.
        for path in Path(self.cache_path).glob("*.nb[ic]"):
            if _hash_kernel_sources() not in path.name:
                with suppress(OSError):
                    path.unlink()
