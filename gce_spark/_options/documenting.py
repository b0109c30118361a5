"""Each option's one description, as `help`, `--help`, pyspark.ml and the manual show it."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from gce_spark._options.groups import OptionGroup
from gce_spark._options.kinds import Choices

Function = TypeVar("Function", bound=Callable[..., Any])


def lists_options(call: type[OptionGroup]) -> Callable[[Function], Function]:
    """Append a call's options to its function's docstring."""

    def decorate(function: Function) -> Function:
        lines = [
            textwrap.fill(_entry(key, field), 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for key, field in call.model_fields.items()
        ]
        own = inspect.cleandoc(function.__doc__ or "")
        function.__doc__ = "\n".join([own, "", "Options, with their defaults in brackets:", *lines])
        return function

    return decorate


def describe_option(field: FieldInfo) -> str:
    """What an option means, with its default in brackets."""
    default = field.default
    if isinstance(default, list):
        default = ",".join(f"{item:g}" if isinstance(item, float) else item for item in default)
    shown = default is not None and default is not False and default not in ("", {})
    return f"{field.description} ({default})" if shown else str(field.description)


def choices_of(annotation: Any) -> list[str]:
    if isinstance(annotation, Choices):
        return list(annotation)
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices_of(part)]


def _entry(key: str, field: FieldInfo) -> str:
    choices = ", ".join(map(repr, choices_of(field.rebuild_annotation())))
    return f"{key}: {describe_option(field)}." + f" Choices: {choices}." * bool(choices)
