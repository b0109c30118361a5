"""Check what a caller says in `cross_fit`, since the wrong answer leaks labels."""

from __future__ import annotations

from typing import Any

from gce_spark._counts.info import Source
from gce_spark._features.statistics.sums import LabelSums
from gce_spark._host.messages import warn
from gce_spark._model.part import RowsSeen
from gce_spark._model.record import ModelRecord
from gce_spark.errors import SettingsError


def sources_of(model: ModelRecord, family: str) -> list[Source]:
    """Of the rows whose labels a family has summed."""
    info: Any = model.info
    return list(info[family]["sources"])


def check_told(
    model: ModelRecord,
    sums: LabelSums,
    cross_fit: bool | None,
    source: dict[str, Any] | None,
    family: str = "statistics",
) -> None:
    if (
        cross_fit
        and not (sums.target_spec.fold_by or sums.numbering)
        and model.whole_id != model.id
    ):
        raise SettingsError(
            "This model's folds are a hash of all its columns, so a selection of them cannot "
            "cross-fit. Use the whole model, or fit with --fold-by."
        )
    counted = sources_of(model, family)
    if source and cross_fit is False and _as_read(source) in counted:
        _warn_of_leak("are read just as the counted ones were")
    elif (
        source
        and cross_fit
        and all(isinstance(other, dict) and other["input"] != source["input"] for other in counted)
    ):
        _warn_of_waste(f"come from {source['input']}, which was not counted")


def check_fits_rows(
    model: ModelRecord, sums: LabelSums, cross_fit: bool | None, seen: RowsSeen
) -> None:
    if cross_fit is None:
        return
    # A column with rare values does not remember them all.
    strange = [
        v.name
        for v, found in zip(model.vocabularies, seen.unseen, strict=True)
        if found and not v.has_rare
    ]
    if cross_fit and strange:
        _warn_of_waste(f"hold values of {strange[0]!r} that were never counted")
    elif folds := model.lookup_for(cross_fit).folds:
        folds.check(seen.folds)
    elif not strange and seen.rows == sums.groups[0].rows.sum():
        _warn_of_leak("are as many as were counted, and hold no new value")


def _as_read(source: dict[str, Any]) -> dict[str, Any]:
    """Whatever is derived from counted rows holds counted rows."""
    return {key: value for key, value in source.items() if key != "derived"}


def _warn_of_leak(why: str) -> None:
    warn(
        f"cross_fit is false, but these rows {why}. If they were counted, each sees its own "
        "label: pass cross_fit=True (--cross-fit, or crossFit in pyspark.ml)."
    )


def _warn_of_waste(why: str) -> None:
    warn(
        f"cross_fit is true, but these rows {why}. If they are new rows, pass cross_fit=False "
        "(--no-cross-fit), so that they get the statistics that serving gives."
    )
