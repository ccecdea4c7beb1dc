"""Pickles and producer names of earlier releases. No other module knows their internal names.

A pickle holds a state of built-in types and arrays, with `PICKLE_VERSION`. One of release 0.2.0
holds instance attributes, among them internal classes from modules that no longer exist.

`import streamsel` imports this module, so it imports only the standard library.
"""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from streamsel.errors import FormatError

PICKLE_VERSION = 1

PUBLISH_FINGERPRINT_FORMAT = (
    "({status.st_size}, {status.st_mtime_ns}, "
    "Reading(header={options.header!r}, encoding={options.encoding!r}, "
    "delimiter={options.delimiter!r}, decimal={options.decimal!r}, dates={options.dates!r}, "
    "missing={options.missing!r}, number_repeats={options.number_repeats!r}, "
    "exclude={options.exclude!r}), {groups!r}, {pinned_names!r})"
)
"""The text that `streamsel publish` hashes into its producer name, which checkpoints store."""


def validate_pickle_version(version: int) -> None:
    """Raise `FormatError` if a pickle was written by a later release."""
    if version > PICKLE_VERSION:
        raise FormatError(
            f"The pickle has format version {version}, but this release of streamsel reads up to "
            f"version {PICKLE_VERSION}. Upgrade streamsel."
        )


def migrate_selection_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled state of a `Selection` in the current version."""
    if "version" in state:
        validate_pickle_version(state["version"])
        return state
    fields: dict[str, Any] = dict(state, conditional_bits=[None] * len(state["features"]))
    fields |= {"row_dependence": [], "effective_rows": None, "suspected_leaks": []}
    fields["training_rows"] = None
    events, coverage, verdicts = (fields.pop(name) for name in ("events", "_coverage", "_verdicts"))
    return {
        "version": PICKLE_VERSION,
        "fields": fields,
        "events": events,
        "coverage": coverage.share,
        "test_result": None,
        "decision_history": {
            "enabled": verdicts.enabled,
            "name_runs": [(index, _migrate_names(names)) for index, names in verdicts._names],
            "screening_runs": [(run.indices, *run.figures.T[:2]) for run in verdicts._screened],
            "records": [
                *(record for run in verdicts._screened for record in _migrate_verdicts(run)),
                *((index, *ruling) for index, ruling in verdicts._rulings.items()),
            ],
        },
    }


def install_legacy_modules() -> None:
    """Let `pickle` import the module paths of release 0.2.0."""
    # Last in the list, so it is consulted only for modules that do not exist.
    sys.meta_path.append(_LegacyModuleFinder())


class _LegacyObject:
    """Receives the attributes of an instance whose class no longer exists."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class _LegacyScreened(NamedTuple):
    indices: Any
    figures: Any  # Columns: bits, p-value, minimum p-value.
    passed: Any
    verdicts: Any  # Columns: code, member index, residual bits; all stored as floats.


class _LegacyRuling(NamedTuple):
    outcome: str
    other: int | str | None
    residual_bits: float | None
    displaced: bool


def _migrate_names(names: Any) -> Any:
    if isinstance(names, _LegacyObject):
        return {"prefix": vars(names)["_prefix"], "numbers": vars(names)["_numbers"]}
    return names


def _migrate_verdicts(run: _LegacyScreened) -> Iterator[tuple[Any, ...]]:
    """Yield the fields of a `DecisionRecord` for each candidate of `run`."""
    for column, (code, member, bits) in zip(
        run.passed.tolist(), run.verdicts.tolist(), strict=True
    ):
        outcome = ("unjudged", "not_significant", "redundant", "over_cap")[int(code)]
        yield run.indices[int(column)], outcome, *((int(member), bits) if member >= 0 else ())


class _LegacyOnlineSelector:
    def __new__(cls) -> NoReturn:
        raise FormatError(
            "An OnlineSelector that streamsel 0.2.0 pickled cannot be loaded. Load it with 0.2.0, "
            "call snapshot(), and pass the result to OnlineSelector.restore."
        )


# For each old module, its pickled names: a replacement class, or the class's new module.
_LEGACY_MODULES: dict[str, dict[str, type | str]] = {
    "streamsel.api.selecting": {"OnlineSelector": _LegacyOnlineSelector},
    "streamsel.data.names": {"Numbered": _LegacyObject},
    "streamsel.gfsfs.coverage": {"Coverage": _LegacyObject},
    "streamsel.gfsfs.options": {"Options": "streamsel.options"},
    "streamsel.gfsfs.verdicts": {
        "Verdicts": _LegacyObject,
        "_Screened": _LegacyScreened,
        "_Ruling": _LegacyRuling,
    },
    "streamsel.stream": {},
    "streamsel.stream.messages": {"JobOptions": "streamsel.options"},
    "streamsel.stream.status": {"JobStatus": "streamsel.protocol.status"},
}


class _LegacyModuleFinder:
    """The finder and loader of `_LEGACY_MODULES`."""

    def find_spec(self, name: str, _path: Any, _target: Any = None) -> ModuleSpec | None:
        if name not in _LEGACY_MODULES:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=not _LEGACY_MODULES[name])

    def create_module(self, _spec: ModuleSpec) -> None:
        """Use the default module type."""

    def exec_module(self, module: ModuleType) -> None:
        for name, replacement in _LEGACY_MODULES[module.__name__].items():
            if isinstance(replacement, str):
                replacement = getattr(import_module(replacement), name)
            setattr(module, name, replacement)
