"""Generation, validation and suggestion of column names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any, overload

from streamsel.errors import DataError

_MAX_SEARCHED_NAMES = 20_000
_MAX_DIGITS = 20  # Enough for any 64-bit index, and below the length at which `int` raises.


class GeneratedNames(Sequence[str]):
    """The lazy sequence of `f"{prefix}{number}"` for each of `numbers`.

    >>> names = GeneratedNames("x", range(5))[2:]
    >>> list(names), names.index("x3"), "x03" in names
    (['x2', 'x3', 'x4'], 1, False)
    >>> names.prefix, names.numbers
    ('x', range(2, 5))
    """

    def __init__(self, prefix: str, numbers: range) -> None:
        self._prefix, self._numbers = prefix, numbers

    @property
    def prefix(self) -> str:
        """The text before each number."""
        return self._prefix

    @property
    def numbers(self) -> range:
        """The number of each name."""
        return self._numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> GeneratedNames: ...
    def __getitem__(self, index: int | slice) -> str | GeneratedNames:
        if isinstance(index, slice):
            return GeneratedNames(self._prefix, self._numbers[index])
        return f"{self._prefix}{self._numbers[index]}"

    def __iter__(self) -> Iterator[str]:
        return iter([f"{self._prefix}{number}" for number in self._numbers])

    def __contains__(self, name: Any) -> bool:
        digits = str(name).removeprefix(self._prefix)[:_MAX_DIGITS]
        number = int(digits) if digits.isdecimal() else -1
        return number in self._numbers and name == f"{self._prefix}{number}"


def validate_unique_names(names: Sequence[str]) -> None:
    """Raise `DataError` if a name occurs more than once."""
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise DataError(f"The feature name {name!r} occurs {count} times. Use unique names.")


def suggest_names(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid names that are closest to `name`, or else the first few.

    >>> suggest_names("agge", ["sex", "Age"])
    "Did you mean 'Age'?"
    """
    candidates = list(islice(valid_names, _MAX_SEARCHED_NAMES))
    keys = [candidate.casefold() for candidate in candidates]
    suggestions = [
        candidate
        for match in get_close_matches(name.casefold(), set(keys))
        for candidate, key in zip(candidates, keys, strict=True)
        if key == match
    ]
    if suggestions:
        return f"Did you mean {' or '.join(map(repr, suggestions[:3]))}?"
    examples = [repr(candidate[:40]) for candidate in candidates[:5]]
    return f"The first names are {', '.join(examples)}."
