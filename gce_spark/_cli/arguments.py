"""Flags and YAML keys, both generated from the settings."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NoReturn

import yaml
from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from gce_spark import __version__
from gce_spark._options.calls import advice, build, choices_of, describe_option, flag, option_names
from gce_spark._options.groups import (
    FeatureOptions,
    FrequencyLimits,
    LookupTable,
    NeighborSearch,
    OptionGroup,
    Output,
    Saving,
    Session,
    option,
)
from gce_spark._options.kinds import Names, Path, split
from gce_spark._store import files
from gce_spark._store.paths import local_path
from gce_spark._values import names
from gce_spark.errors import SettingsError

_BARE_WORD = re.compile(r"[\w-]+")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _files_by_column(value: Any) -> Any:
    """Read `sku=a.csv,shop=b.csv`, unless it is the path of a file, as in a partition's folder."""
    if not isinstance(value, str) or "=" not in value or "://" in value.partition("=")[0]:
        return value
    return value if files.exists(value) else dict(item.partition("=")[::2] for item in split(value))


class Arguments(Saving):
    """What the Python functions take as positional arguments, and what only commands have."""

    input: Path | None = option(None, "Delta path, catalog table, file, folder or glob to read")
    columns: Names | None = option(None, "categorical columns (chosen automatically and printed)")
    model: Path | None = option(None, "folder of the model")
    counts: Annotated[list[Path], BeforeValidator(_listed)] = option(
        [], "folder of the counts; train, extend and drift accept several and add them up"
    )
    base: Path | None = option(None, "model to extend")
    start: Path | None = option(None, "model whose vectors initialise method entity")
    output: Path | None = option(None, "Delta path or catalog table to write")
    events: Path | None = option(
        None, "the log of events that temporal features are backfilled from"
    )
    overwrite_counts: bool = option(False, "replace the folder's counts if they are different ones")
    version: str | None = option(
        None, "id of a model in the folder's history, or the first characters of that id"
    )
    select: Names | None = option(None, "use only these columns of the model (all)")
    fail_on: Literal["extend", "refit", "never"] = option(
        "refit", "exit with code 3 on this verdict or a worse one"
    )
    a: Path | None = option(None, "folder of the earlier model")
    b: Path | None = option(None, "folder of the later model")
    html: Path | None = option(None, "write a self-contained HTML page to this file")
    labels: Annotated[
        Path | dict[str, Path | dict[str, str]] | None, BeforeValidator(_files_by_column)
    ] = option(
        None,
        "names to show for values: a CSV or Parquet file of key and text, or one for each column, "
        "as sku=skus.csv,shop=shops.csv",
    )
    column: str | None = option(None, "column whose values are listed")
    value: str | None = option(None, "show the neighbours of this value, or its profiles")
    k: int = option(10, "number of neighbours to show", ge=1)


class Common(Output):
    report: Path | None = option(None, "write a JSON report of the run to this file")
    debug: bool = option(False, "show Spark's log, and traces")


@dataclass(frozen=True)
class Command:
    run: Callable[..., None]
    positional: tuple[str, ...]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    groups: tuple[type[OptionGroup], ...]

    @property
    def keys(self) -> list[str]:
        own = (*self.positional, *self.required, *self.optional)
        return [*own, *option_names(*self.groups, Common)]


_HEADINGS: dict[type[OptionGroup], str] = {
    FeatureOptions: "features",
    FrequencyLimits: "rare values",
    LookupTable: "output table",
    NeighborSearch: "neighbours",
    Session: "starting Spark",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parse(
    argv: Sequence[str] | None, commands: Mapping[str, Command]
) -> tuple[str, dict[str, Any]]:
    """The command's name and its options, where flags have won over the config file."""
    namespace, unknown = _parser(commands).parse_known_args(argv)
    flags = {key: value for key, value in vars(namespace).items() if value is not None}
    name = flags.pop("command")
    command = commands[name]
    if unknown:
        word = unknown[0].partition("=")[0]
        hint = advice(word.lstrip("-").replace("-", "_"), command.keys)
        hint = hint or names.suggestion(word, map(flag, command.keys))
        raise SettingsError(f"{name} takes no {unknown[0]!r}.{hint} See gce-spark {name} --help.")
    # One file can serve several commands, so each ignores the keys of the others.
    known = [key for other in commands.values() for key in other.keys]
    config = _read_config(flags.pop("config"), known) if "config" in flags else {}
    options = {key: value for key, value in config.items() if key in command.keys}
    if _takes_either(command) and (options | flags).get("input"):
        if "input" in flags and "counts" in flags:
            raise SettingsError(f"{name} takes INPUT or --counts. Drop one.")
        options.pop("input" if "counts" in flags else "counts", None)
    if "spark_conf" in flags:
        properties = _properties(flags["spark_conf"])
        flags["spark_conf"] = {
            **build(Session, options).spark_conf,
            **properties,
        }
    return name, options | flags


def check(name: str, command: Command, options: Mapping[str, Any]) -> None:
    for key in (*command.positional, *command.required):
        if not options.get(key) and not (
            key == "input" and _takes_either(command) and options.get("counts")
        ):
            shown = key.upper() if key in command.positional else flag(key)
            raise SettingsError(f"{name} needs {shown}, or the key {key!r} in --config.")
    build(Arguments, options)
    for group in command.groups:
        build(group, options)
    for key in ("model", "counts", "html"):
        check_apart(key, options)
    if _BARE_WORD.fullmatch(word := options.get("output") or "") and not os.path.exists(word):
        raise SettingsError(
            f"Is --output {word} a folder or a catalog table? Write ./{word} for a folder here, or "
            f"name the table with its schema, as default.{word}."
        )


def _takes_either(command: Command) -> bool:
    """Whether counts can stand in for its input."""
    return "counts" in command.optional


def stored_paths(options: Mapping[str, Any]) -> list[str]:
    """The files and folders that the driver itself reads or writes."""
    keys = ("model", "counts", "base", "start", "a", "b", "html", "report", "labels", "output")
    given = (_listed(options.get(key)) or [] for key in keys)
    return [path for paths in given for path in paths if isinstance(path, str)]


def check_apart(key: str, options: Mapping[str, Any]) -> None:
    """One option's path must not be that of another: what is written there would replace it."""

    def paths(name: str) -> set[str]:
        given = _listed(options.get(name)) or []
        found = (local_path(path) or path for path in given if isinstance(path, str))
        return {os.path.realpath(path) for path in found}

    for other in ("input", "model", "counts", "output", "html", "report"):
        if other != key and paths(key) & paths(other):
            shown = "INPUT" if other == "input" else flag(other)
            raise SettingsError(f"{flag(key)} and {shown} name the same path. Give each its own.")


def _parser(commands: Mapping[str, Command]) -> argparse.ArgumentParser:
    parser = _Parser(prog="gce-spark", description="Embed the categorical columns of a table.")
    parser.add_argument("--version", action="version", version=f"gce-spark {__version__}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in commands.items():
        summary = command.run.__doc__
        sub = choices.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for key in command.positional:
            sub.add_argument(
                key, nargs="?", metavar=key.upper(), help=_help(Arguments.model_fields[key])
            )
        for key in (*command.required, *command.optional):
            _add(sub, key, Arguments.model_fields[key])
        sub.add_argument("--config", metavar="FILE", help="YAML file of options; flags win")
        groups: list[type[OptionGroup]] = [*command.groups, Common]
        added = {
            *command.positional,
            *command.required,
            *command.optional,
        }  # Groups may share an option.
        for group in groups:
            section = sub.add_argument_group(_HEADINGS.get(group, group.__name__.lower()))
            for key, field in group.model_fields.items():
                if key not in added:
                    added.add(key)
                    _add(section, key, field)
    return parser


def _add(parser: Any, key: str, field: FieldInfo) -> None:
    style: dict[str, Any] = {"metavar": "X"}
    if field.annotation in (bool, bool | None):
        style = {"action": argparse.BooleanOptionalAction}
    elif key in ("counts", "spark_conf", "logs"):
        style["action"] = "append"
    elif choices := choices_of(field.rebuild_annotation()):
        style["metavar"] = "{" + ",".join(choices) + "}"
    # The key `columns` of a config file is the fit's, so there a selection has a name of its own.
    aliases = ["--columns"] * (key == "select")
    parser.add_argument(flag(key), *aliases, dest=key, help=_help(field), **style)


def _help(field: FieldInfo) -> str:
    return describe_option(field).replace("%", "%%")


def _properties(assignments: Sequence[str]) -> dict[str, str]:
    for assignment in assignments:
        if "=" not in assignment:
            raise SettingsError(f"--spark-conf takes KEY=VALUE, not {assignment!r}.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def _read_config(path: str, known: Sequence[str]) -> dict[str, Any]:
    try:
        # Every scalar stays text for the settings to read, or a column named `no` or `010`
        # would become False or 8.
        root = yaml.compose(files.read_file(path), yaml.BaseLoader)
    except RecursionError:
        raise SettingsError(f"{path} is nested past the limit: options have two levels.") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise SettingsError(f"{path} must hold lines of `key: value`.")
    config: dict[str, Any] = {}
    for key_node, node in root.value:
        key = str(key_node.value).replace("-", "_")
        if key not in known:
            hint = advice(key, known) or names.suggestion(key, known)
            raise SettingsError(f"{path} has an unknown key {key!r}.{hint}")
        if key in config:
            raise SettingsError(f"{path} sets {key!r} twice. Remove one.")
        parts = _parts(node)
        if key == "labels":  # {column: {key: text}} has a level more.
            parts = [inner for part in parts for inner in _parts(part)]
        if not all(isinstance(part, yaml.ScalarNode) for part in parts):
            raise SettingsError(f"{path} nests {key!r} past the limit: options have two levels.")
        is_null = (
            isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")
        )
        config[key] = None if is_null else yaml.BaseLoader("").construct_object(node, deep=True)
    return config


def _parts(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []
