import pytest

from streamsel.service import health, watchdog, worker


class FakeClock:
    now = 1000.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    fake_clock = FakeClock()
    for module in (health, watchdog, worker):
        monkeypatch.setattr(module, "time", fake_clock)
    return fake_clock
