"""From what a user gave to one frozen object, or to a refusal that names the option."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from gce_spark._host.progress import silence
from gce_spark._options.groups import OptionGroup, Output
from gce_spark._options.kinds import MOST_DIMENSIONS
from gce_spark._values import names
from gce_spark.errors import SettingsError

G = TypeVar("G", bound=OptionGroup)
Call = TypeVar("Call", bound=Output)

_LABEL = "Name the column to predict in label (--label)."
_BACKFILL = "fit and run take their input as the log. For another log, fit, and encode with events."
# For words that people bring from other libraries and commands: an option, and what to do with it.
_MEANT = {
    **dict.fromkeys(("y", "target", "target_column", "target_col"), ("label", _LABEL)),
    **dict.fromkeys(("events", "backfill"), ("time_column", _BACKFILL)),
}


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
            f"Bad value {options.get(name)!r} for {name} ({flag(name)}): "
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
