"""The MetaFS benchmarks. See docs/benchmarks.md."""
