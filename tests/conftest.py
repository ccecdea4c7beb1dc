import numpy as np
import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.file_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
