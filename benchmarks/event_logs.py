"""Record the events and explanations of many selections, to compare two versions of the code.

Run `python -m benchmarks.event_logs DATA_DIRECTORY OUTPUT_DIRECTORY` on each version and compare
the output directories with `diff -r`. Only the public API is used.
"""

import hashlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import typer
from scipy import sparse

import streamsel

_MAX_EXPLAINED_COLUMNS = 1500

type Case = tuple[str, list[Any]]
"""A file name and the values to write to it, one JSON document per line."""


def describe_selection(selection: streamsel.Selection, names: list[str]) -> list[Any]:
    """Return the events, the result and the explanations of evenly spaced columns."""
    step = 1 + len(names) // _MAX_EXPLAINED_COLUMNS
    explanations = [selection.explain(name) for name in names[::step]]
    return [*selection.events, selection.to_dict(), *explanations, *selection.near_misses]


def generate_stream(
    seed: int, n_rows: int, n_classes: int
) -> tuple[Any, dict[str, Any], list[str]]:
    """Return a target, columns of every storage type, and their group labels.

    The columns are noise, noisy copies of 12 causes, and one XOR pair. Two groups have more than
    64 columns. `n_classes=0` gives a regression target with missing values.
    """
    rng = np.random.default_rng(seed)
    causes, xor_inputs = rng.normal(size=(12, n_rows)), rng.integers(2, size=(2, n_rows))
    signal = np.linspace(1.5, 0.3, 12) @ causes + 4.0 * (xor_inputs[0] ^ xor_inputs[1])
    y = signal + rng.normal(size=n_rows)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    else:
        y[rng.random(n_rows) < 0.05] = np.nan
    converters = [
        lambda x: x,
        lambda x: np.where(rng.random(n_rows) < 0.1, np.nan, x).astype(np.float32),
        lambda x: x > 0,
        lambda x: np.clip(np.round(x), -2, 2).astype(np.int8),
        lambda x: np.array(list("abc"))[np.digitize(x, [-1, 1])],
        lambda x: np.round(x * 20).astype(np.int64).astype(str),
    ]
    sizes = rng.choice([1, 1, 2, 4, 7], 70)
    sizes[[20, 45]] = 90, 600
    columns, labels = {}, []
    for group_index, size in enumerate(sizes):
        for index in range(size):
            weight = rng.choice([0, 0, 0.3, 1, 3])
            values = rng.normal(size=n_rows) + weight * causes[rng.integers(12)]
            columns[f"g{group_index}_{index}"] = converters[rng.integers(len(converters))](values)
        if group_index == 5:
            columns |= {"xor_a": xor_inputs[0], "xor_b": xor_inputs[1]}
        labels += [f"g{group_index}"] * (len(columns) - len(labels))
    return y, columns, labels


def run_with_restores(y: Any, columns: dict[str, Any], labels: list[str], seed: int) -> list[Any]:
    """Add the columns in random order with periodic restores; return events and snapshot hashes."""
    selector, records = streamsel.OnlineSelector(y, max_features=20, coverage=None), []
    names = list(columns)
    order = np.random.default_rng(seed).permutation(len(names)).tolist()
    last_indices = {labels[index]: index for index in order}
    for count, index in enumerate(order):
        records += selector.add_feature(names[index], columns[names[index]], labels[index])
        if last_indices[labels[index]] == index:
            records += selector.end_group(labels[index])
        if count == len(order) - 100:
            records += selector.pin({"pinned_copy": columns[names[1]]})
        if count % 97 == 0:
            snapshot = selector.snapshot()
            records.append(hashlib.sha256(snapshot).hexdigest())
            selector = streamsel.OnlineSelector.restore(snapshot)
    return [*records, *selector.finish(), selector.selection.to_dict()]


def iter_generated_cases() -> Iterator[Case]:
    """Yield cases with groups, large groups, pinned columns, whole groups and restores."""
    for seed, (n_rows, n_classes) in enumerate(product((150, 1500, 5000), (2, 6, 0))):
        y, columns, labels = generate_stream(seed, n_rows, n_classes)
        names = list(columns)
        small_groups = [f"part{index // 5}" for index in range(len(names))]
        variants: dict[str, dict[str, Any]] = {
            "single_columns": {},
            "groups": {"feature_groups": labels},
            "cap_1": {"feature_groups": labels, "max_features": 1},
            "cap_3": {"feature_groups": labels, "max_features": 3},
            "cap_20": {"feature_groups": labels, "max_features": 20, "alpha": 0.3, "bins": 4},
            "pins": {"feature_groups": labels, "pinned": names[3:300:40], "max_features": 18},
            "whole_groups": {"feature_groups": small_groups, "whole_groups": True},
            "whole_groups_pins": {
                "feature_groups": small_groups,
                "whole_groups": True,
                "pinned": names[:2],
                "max_features": 13,
            },
            "coverage_stop": {"feature_groups": labels, "coverage": 0.15},
        }
        prefix = f"generated-{n_rows}-{n_classes}"
        for variant, options in variants.items():
            selection = streamsel.select(columns, y, **options)
            yield f"{prefix}-{variant}", describe_selection(selection, names)
        yield f"{prefix}-restores", run_with_restores(y, columns, labels, seed)


def iter_dataset_cases(data_directory: Path) -> Iterator[Case]:
    """Yield cases for each `.npz` file with arrays `X` and `y`."""
    for path in sorted(data_directory.glob("*.npz")):
        with np.load(path) as arrays:
            X, y = arrays["X"], arrays["y"]
        indices = np.arange(X.shape[1])
        variants: dict[str, tuple[Any, dict[str, Any]]] = {
            "defaults": (X, {}),
            "small_groups": (np.asfortranarray(X), {"feature_groups": indices // 8}),
            "large_groups": (X, {"feature_groups": indices // 700, "max_features": 20}),
            "whole_groups": (X, {"feature_groups": indices // 3, "whole_groups": True}),
            "sparse_pins": (sparse.csc_array(X > 0), {"pinned": [1, 4], "max_features": 10}),
        }
        names = [f"x{index}" for index in indices]
        for variant, (table, options) in variants.items():
            selection = streamsel.select(table, y, **options)
            yield f"{path.stem}-{variant}", describe_selection(selection, names)


def record_event_logs(data_directory: Path, output_directory: Path) -> None:
    """Write one JSON Lines file per case."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for cases in (iter_generated_cases(), iter_dataset_cases(data_directory)):
        for name, records in cases:
            lines = msgspec.json.Encoder().encode_lines(records)
            (output_directory / f"{name}.jsonl").write_bytes(lines)


if __name__ == "__main__":
    typer.run(record_event_logs)
