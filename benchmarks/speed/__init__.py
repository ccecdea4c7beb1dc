"""Speed and memory of the library, the command line and the worker. See docs/benchmarks.md."""
