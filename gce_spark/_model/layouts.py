"""The output columns of each layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gce_spark._model.lookup import Lookup
from gce_spark._values import names
from gce_spark.errors import SettingsError


def output_parts(lookup: Lookup, layout: str, prefix: str) -> dict[str, slice | int]:
    """Each output column's name, and its part of a row's embedding."""
    if layout == "columns":
        return {f"{prefix}_{name}": part for name, part in lookup.slices.items()}
    if layout == "flat":
        return {f"{prefix}_{name}": at for at, name in enumerate(lookup.feature_names())}
    return {prefix: slice(0, lookup.width)}


def kept_columns(
    available: Sequence[Any], keep: Sequence[str] | None, needed: Sequence[str] = ()
) -> list[str]:
    """The input columns that the output carries: `keep` and `needed`, or else all."""
    wanted = list(map(str, available)) if keep is None else keep
    return list(dict.fromkeys(names.resolve([*wanted, *needed], available)))


def check_clash(kept: Sequence[str], outputs: Sequence[str]) -> None:
    taken = {name.lower(): name for name in kept}
    for name in outputs:
        if name.lower() in taken:
            raise SettingsError(
                f"The input already has a column {taken[name.lower()]!r}, which the output "
                "would replace. Name the output otherwise with --output-column (output_column=)."
            )
