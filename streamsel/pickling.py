"""The pickled form of public structs: their fields as built-in types, with a version."""

from typing import Any

import msgspec

from streamsel.migration import PICKLE_VERSION, validate_pickle_version


def reduce_struct(struct: msgspec.Struct) -> tuple[Any, ...]:
    """Implement `__reduce__`."""
    return restore_struct, (type(struct), PICKLE_VERSION, msgspec.to_builtins(struct))


def restore_struct[Struct](struct_type: type[Struct], version: int, fields: Any) -> Struct:
    """Invert `reduce_struct`. Pickles refer to this function by its module and name."""
    validate_pickle_version(version)
    return msgspec.convert(fields, struct_type)
