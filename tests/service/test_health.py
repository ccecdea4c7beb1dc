from streamsel.service.health import Health


def test_agent_is_live_but_not_ready_until_it_joins_group(clock):
    health = Health(timeout=60)
    assert health.get_liveness_error() is None
    assert health.get_readiness_error() == "The process has not joined its consumer group."
    health.set_component_error("group", None)
    assert health.get_readiness_error() is None


def test_heartbeat_timeout_fails_liveness_and_readiness_until_next_heartbeat(clock):
    health = Health(timeout=60)
    health.set_component_error("group", None)
    clock.now += 61
    expected_error = "No heartbeat for 61 s; the timeout is 60 s."
    assert health.get_liveness_error() == expected_error
    assert health.get_readiness_error() == expected_error
    health.record_heartbeat()
    assert health.get_readiness_error() is None
