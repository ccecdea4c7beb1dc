"""The device, thread count and autograd mode that a search runs with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from streamsel.errors import DataError


def resolve_device(name: str | None) -> torch.device:
    """Return the named device, or for None CUDA if available. Raise `DataError` if unusable."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.Generator(device)  # `torch.device` only parses the name.
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"torch cannot use device={name!r}. Pass an available device, such as 'cpu'. "
            f"Cause: {cause}"
        ) from error
    return device


@contextmanager
def override_torch_settings() -> Iterator[None]:
    """Enable autograd and use one intra-op thread, then restore the caller's settings.

    The steps are too small to gain from more threads, and stall on them when cores are shared.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
