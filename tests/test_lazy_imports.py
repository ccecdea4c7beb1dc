import pytest

from tests.support.python_process import run_python

SLOW_IMPORTS = {"torch", "faust", "sklearn", "numba", "kafka"}


@pytest.mark.parametrize(
    "code",
    [
        "import streamsel",
        "from streamsel.cli.main import app; app(['select', '--help'], standalone_mode=False)",
    ],
    ids=["import", "help"],
)
def test_startup_does_not_import_slow_dependencies(code):
    output = run_python(f"{code}; import sys; print(*sys.modules)")
    loaded_modules = set(output.splitlines()[-1].split())
    assert "streamsel" in loaded_modules
    assert not SLOW_IMPORTS & loaded_modules
