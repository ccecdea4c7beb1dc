"""Dataclass parameters for Typer commands, so that commands can share a group of options."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args, get_origin


def flatten_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees one option per field of each dataclass parameter.

    A dataclass carries Typer's metadata in the annotations of its fields. One that must not depend
    on Typer is passed as `Annotated[TheDataclass, {field_name: typer.Option(...)}]` instead.
    """
    plain_parameters, field_parameters = [], []
    group_types: dict[str, Any] = {}
    for parameter in signature(command).parameters.values():
        base_type, metadata = _split_annotation(parameter.annotation)
        if is_dataclass(base_type):
            group_types[parameter.name] = base_type
            field_parameters += _build_field_parameters(base_type, metadata)
        else:
            plain_parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group_type in group_types.items():
            field_values = {field.name: arguments.pop(field.name) for field in fields(group_type)}
            arguments[name] = group_type(**field_values)
        command(**arguments)

    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in plain_parameters + field_parameters
    ]
    run_command.__dict__["__signature__"] = Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _split_annotation(annotation: Any) -> tuple[Any, Any]:
    """Return `T` and `metadata` for `Annotated[T, metadata]`, and `T` and None for a plain `T`."""
    if get_origin(annotation) is not Annotated:
        return annotation, None
    base_type, metadata = get_args(annotation)
    return base_type, metadata


def _build_field_parameters(
    group_type: Any, metadata_by_field: Mapping[str, Any] | None
) -> list[Parameter]:
    parameters = signature(group_type).parameters
    if metadata_by_field is None:
        return list(parameters.values())
    return [
        parameter.replace(annotation=Annotated[parameter.annotation, metadata_by_field[name]])
        for name, parameter in parameters.items()
    ]
