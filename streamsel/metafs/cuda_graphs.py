"""A training step as a CUDA graph: one launch instead of a few hundred kernel launches."""

import threading
from collections.abc import Callable
from functools import cache

import torch

_CAPTURE_LOCK = threading.Lock()  # torch can capture only one graph at a time per process.


class CudaGraphStep:
    """Runs `step` eagerly on the first call, captures it on the second, and then replays it.

    Parameters
    ----------
    step : callable
        Must not synchronize with the host, and must update its persistent tensors in place.
    generator : torch.Generator
        The CUDA generator that `step` draws from. Each replay advances it.
    """

    def __init__(self, step: Callable[[], None], generator: torch.Generator) -> None:
        self._step = step
        self._generator = generator
        self._is_warmed_up = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        """Run the step exactly once."""
        with torch.cuda.device(self._generator.device):
            if not self._is_warmed_up:
                self._run_warm_up_step()
                return
            self._graph = self._graph or self._capture_graph()
            self._graph.replay()

    def _run_warm_up_step(self) -> None:
        """Run eagerly, so that optimizer state and library workspaces exist before the capture."""
        with _CAPTURE_LOCK:
            side_stream = _get_side_stream(torch.cuda.current_device())
            side_stream.wait_stream(torch.cuda.current_stream())
            try:
                with torch.cuda.stream(side_stream):
                    self._step()
            finally:
                torch.cuda.current_stream().wait_stream(side_stream)
        self._is_warmed_up = True

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        with _CAPTURE_LOCK:
            graph = torch.cuda.CUDAGraph()
            side_stream = _get_side_stream(torch.cuda.current_device())
            graph.register_generator_state(self._generator)
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                self._step()
        return graph


@cache
def _get_side_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, because cuBLAS keeps a workspace for every stream it uses."""
    return torch.cuda.Stream(device_index)
