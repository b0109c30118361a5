"""Each public function's settings: from what a user gave to one frozen object, and its help."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from gce_spark._host.messages import silence
from gce_spark._options.groups import (
    Aligning,
    Counting,
    Drifting,
    Encoding,
    Evaluating,
    Exporting,
    Extending,
    FeatureOptions,
    FrequencyLimits,
    LookupTable,
    NeighborSearch,
    OptionGroup,
    Output,
    Reading,
    Saving,
    Training,
    Writing,
)
from gce_spark._options.kinds import MOST_DIMENSIONS, Choices
from gce_spark._values import names
from gce_spark._values.vocabulary import Limits
from gce_spark.errors import SettingsError

G = TypeVar("G", bound=OptionGroup)
Call = TypeVar("Call", bound=Output)

_LABEL = "Name the column to predict in label (--label)."
_BACKFILL = "fit and run take their input as the log. For another log, fit, and encode with events."
_ONCE = "With id_column each row counts once, and update makes a model follow its table."
_NO_BUDGET = "Sums by key have no budget, and periods are all kept apart. Drop it."
# For words that people bring from other libraries and commands: an option, and what to do with it.
_MEANT = {
    **dict.fromkeys(("y", "target", "target_column", "target_col"), ("label", _LABEL)),
    **dict.fromkeys(("events", "backfill"), ("time_column", _BACKFILL)),
    **dict.fromkeys(("refresh", "remember"), ("id_column", _ONCE)),
    **dict.fromkeys(("max_cells", "max_affinity_sums", "open_periods"), ("features", _NO_BUDGET)),
}

Function = TypeVar("Function", bound=Callable[..., Any])


class ForRead(Reading, Output):
    pass


class ForCount(Counting, Output):
    pass


class ForTrain(Training, FrequencyLimits, FeatureOptions, Output):
    pass


class ForFit(ForCount, Training):
    @property
    def limits(self) -> Limits:
        return super().limits._replace(min_count=self.min_count or self.entry.min_count)


class ForSavedFit(ForFit, Saving):
    pass


class ForExtend(ForCount, Extending):
    pass


class ForEncode(Encoding, Output):
    pass


class ForWrite(ForEncode, Writing):
    pass


class ForRun(ForSavedFit, ForWrite):
    pass


class ForNeighbors(NeighborSearch, Exporting, Output):
    pass


class ForExport(Exporting, LookupTable, Output):
    pass


class ForDiff(Aligning, Output):
    pass


class ForDrift(Drifting, Output):
    pass


class ForEvaluate(ForFit, Evaluating):
    pass


@contextmanager
def resolve_options(call: type[Call], options: Mapping[str, Any]) -> Iterator[Call]:
    """A public function's settings. Unknown options are refused, and `quiet` is honoured."""
    check_known(options, call)
    settings = build(call, options)
    with silence(settings.quiet):
        yield settings


def build(group: type[G], options: Mapping[str, Any]) -> G:
    """The group's own keys among `options`, validated. None stands for the default."""
    try:
        return group.model_validate(own(options, group))
    except ValidationError as error:
        # Of an option with several forms, the complaint about the form that was meant.
        problems = [p for p in error.errors() if p["loc"][:1] == error.errors()[0]["loc"][:1]]
        problem = min(problems, key=lambda p: (p["type"].endswith("_type"), -len(p["loc"])))
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise SettingsError(f"{reason}.") from None
        name = str(problem["loc"][0])
        if name in ("dim", "dims") and "than" in problem["type"]:
            reason = f"give from 1 to {MOST_DIMENSIONS:,}"
        raise SettingsError(
            f"Bad value {options.get(name)!r:.200} for {name} ({flag(name)}): "
            f"{reason[0].lower()}{reason[1:]}."
        ) from None


def own(options: Mapping[str, Any], *groups: type[OptionGroup]) -> dict[str, Any]:
    known = option_names(*groups)
    return {key: value for key, value in options.items() if key in known and value is not None}


def check_known(options: Mapping[str, Any], *groups: type[OptionGroup]) -> None:
    known = option_names(*groups)
    for key in options:
        if key not in known:
            hint = advice(key, known) or names.suggestion(key, known)
            hint = hint or f" The options are: {', '.join(known)}."
            raise SettingsError(f"There is no option {key!r} here.{hint}")


def advice(key: str, known: Container[str]) -> str:
    """What to write in place of an unknown option, if its spelling does not tell."""
    option, sentence = _MEANT.get(key, (None, ""))
    return f" {sentence}" if option in known else ""


def option_names(*groups: type[OptionGroup]) -> list[str]:
    return list(dict.fromkeys(key for group in groups for key in group.model_fields))


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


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
