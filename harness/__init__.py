"""Synthetic data, child processes and delivery checks shared by the tests and the benchmarks."""
