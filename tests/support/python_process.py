"""Python code in a new interpreter, for behaviour that depends on the environment at start-up."""

import os
import subprocess
import sys


def run_python(code, **environment):
    """Run `code` with additional environment variables, and return its standard output."""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True)
