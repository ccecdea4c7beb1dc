from streamsel.local.broker import find_free_port


def test_unbound_ports_are_not_returned_twice():
    # Without deduplication, 1,000 draws from the ephemeral range almost surely collide.
    assert len({find_free_port() for _ in range(1000)}) == 1000
