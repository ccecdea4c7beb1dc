"""The `streamsel` command: argument parsing and terminal output.

Command modules import large libraries lazily, so that `--help` is fast.
"""
