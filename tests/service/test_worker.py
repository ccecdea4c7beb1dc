"""The worker's retry behaviour, with mock processors."""

from unittest.mock import MagicMock, Mock

import pytest

from streamsel.errors import BrokerError, FormatError
from streamsel.service import worker as worker_module
from streamsel.service.settings import WorkerSettings

RETRIED_RESULTS = pytest.mark.parametrize(
    "recovery_result", [None, BrokerError("fenced")], ids=["hanging_transaction", "broker_error"]
)


@pytest.fixture
def from_checkpoint(monkeypatch):
    mock = Mock()
    monkeypatch.setattr(worker_module.PartitionProcessor, "from_checkpoint", mock)
    return mock


@pytest.fixture
def worker(clock, monkeypatch):
    monkeypatch.setattr(worker_module, "WorkerMetrics", MagicMock())
    agent = worker_module._Worker(WorkerSettings(stall_timeout=60))
    agent.set_partitions({0})
    return agent


@RETRIED_RESULTS
def test_recovery_is_retried_after_backoff(worker, from_checkpoint, clock, recovery_result):
    processor, operation = Mock(), Mock()
    from_checkpoint.side_effect = [recovery_result, processor]
    worker._call_processor(0, operation)
    worker._call_processor(0, operation)
    assert from_checkpoint.call_count == 1
    operation.assert_not_called()
    clock.now += 2
    worker._call_processor(0, operation)
    operation.assert_called_once_with(processor)


@RETRIED_RESULTS
def test_recovery_retries_end_after_stall_timeout(worker, from_checkpoint, clock, recovery_result):
    from_checkpoint.side_effect = [recovery_result] * 2
    worker._call_processor(0, Mock())
    clock.now += 61
    with pytest.raises(BrokerError, match="stall_timeout=60"):
        worker._call_processor(0, Mock())


def test_broker_error_in_operation_closes_processor(worker, from_checkpoint):
    worker._call_processor(0, Mock(side_effect=BrokerError("fenced")))
    from_checkpoint.return_value.close.assert_called_once_with()


def test_format_error_is_not_retried(worker, from_checkpoint):
    from_checkpoint.side_effect = FormatError("corrupt checkpoint")
    with pytest.raises(FormatError):
        worker._call_processor(0, Mock())
