"""Detection of calls into kafka-python that never return.

Several of its methods have no timeout, and can block indefinitely after a broker restart.
"""

import asyncio
import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import FrameType
from typing import NoReturn

from streamsel.errors import BrokerError

_SAMPLE_INTERVAL_SECONDS = 2.0


async def monitor_kafka_calls(timeout: float) -> NoReturn:
    """Sample all threads' stacks, and raise `BrokerError` once one call has lasted `timeout` s.

    Only direct calls from streamsel into kafka-python count. Time in streamsel's own code, such as
    compiling kernels or processing a large message, does not.
    """
    # Durations are sums of intervals and not clock differences, so that time during which the
    # process was suspended does not count.
    durations: dict[FrameType, float] = {}
    while True:
        await asyncio.sleep(_SAMPLE_INTERVAL_SECONDS)
        durations = {
            frame: durations[frame] + _SAMPLE_INTERVAL_SECONDS if frame in durations else 0.0
            for frame in _iter_kafka_call_frames()
        }
        for frame, duration in durations.items():
            if duration >= timeout:
                raise BrokerError(
                    f"{frame.f_code.co_qualname} has not returned after {duration:g} s. "
                    "Kafka may have dropped the request."
                )


def _iter_kafka_call_frames() -> Iterator[FrameType]:
    """Yield every frame of kafka-python, on any thread, whose caller is in streamsel."""
    for innermost_frame in sys._current_frames().values():
        for frame, _ in walk_stack(innermost_frame):
            caller = frame.f_back
            if caller and _get_package(caller) == "streamsel" and _get_package(frame) == "kafka":
                yield frame


def _get_package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
