import ast
from pathlib import Path

import streamsel


def test_type_checking_imports_match_the_lazy_exports():
    imports = {
        (node.module, alias.name)
        for node in ast.walk(ast.parse(Path(streamsel.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    exports = {
        (f"streamsel.{module}", name)
        for module, names in streamsel._MODULES.items()
        for name in names
    }
    assert imports == exports


def test_every_public_name_resolves():
    assert all(getattr(streamsel, name) for name in streamsel.__all__)
