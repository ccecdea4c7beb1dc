"""Checks of the delivery guarantees on a real Kafka broker. See docs/benchmarks.md."""
