import uuid

import pytest

from streamsel.local.broker import Broker, find_free_port


@pytest.fixture(scope="module")
def bootstrap(tmp_path_factory):
    """The address of a broker that the tests of one module share."""
    with Broker(tmp_path_factory.mktemp("kafka"), find_free_port()) as broker:
        yield broker.address


@pytest.fixture
def job():
    """A unique job name."""
    return f"job-{uuid.uuid4().hex[:8]}"
