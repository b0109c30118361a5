"""What programs can see of the package, read through its public doors alone."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import re

import gce_spark as gce
from gce_spark._cli.main import main

MODULES = ["gce_spark", *(f"gce_spark.{name}" for name in ("errors", "ml", "sklearn", "mlflow"))]


def parameters(function):
    """[name, kind, default] of each."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def names():
    """Every public name and class member, with its parameters if it is called."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(thing) if inspect.isfunction(thing) else None
            if inspect.isclass(thing):
                found |= _members(thing, path)
    return found


def _members(kind, path):
    found = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("gce_spark"):
            continue
        fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
        found |= {f"{path}.{field.name}": None for field in fields}
        for name, member in vars(base).items():
            constructor = name == "__init__" and kind not in (gce.Model, gce.Counts)
            if constructor or not name.startswith("_"):
                found[f"{path}.{name}"] = parameters(member) if inspect.isfunction(member) else None
    return found


def error_classes():
    classes = (getattr(gce.errors, name) for name in gce.errors.__all__)
    return {
        kind.__name__: [getattr(kind, "exit_code", None), [base.__name__ for base in kind.__mro__]]
        for kind in classes
    }


def _help(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main([*words, "--help"])
    return out.getvalue()


def flags():
    """For each command, its flags and their choices."""
    found = {}
    for command in re.findall(r"^    (\w+) ", _help(), re.MULTILINE):
        lines = re.findall(r"^  (--\S+?)(?:, (--\S+))?(?: \{(\S+)\})?\s", _help(command), re.M)
        found[command] = {
            flag: choices.split(",") if choices else []
            for *spellings, choices in lines
            for flag in filter(None, spellings)
        }
    return found


def key_paths(value, prefix=""):
    """The keys of a report, nested ones as a.b."""
    if isinstance(value, list):
        return sorted({path for item in value for path in key_paths(item, f"{prefix}[]")})
    if not isinstance(value, dict):
        return []
    below = (key_paths(item, f"{prefix}.{key}") for key, item in value.items())
    return sorted([*(f"{prefix}.{key}" for key in value), *(p for paths in below for p in paths)])
