"""run: fit, save and write, in an order that no crash can leave half done."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from gce_spark._api.column_selection import Columns, named_columns
from gce_spark._api.encoding import prepare_write, write_prepared
from gce_spark._api.loading import ModelLike, as_model, open_model
from gce_spark._api.model import Model
from gce_spark._api.training import check_fit, check_model_folder, fit_model
from gce_spark._frames.frame import AnyFrame
from gce_spark._host.messages import say, warn
from gce_spark._model.record import SHORT_ID
from gce_spark._options.calls import ForRun, ForWrite, lists_options, resolve_options
from gce_spark._options.keywords import RunOptions
from gce_spark._spark.delta.report import WriteReport
from gce_spark._store import codecs, folders
from gce_spark._store.paths import local_path, qualify
from gce_spark.errors import (
    DataCheckError,
    GceError,
    InputError,
    SettingsError,
    StorageError,
    WriteError,
)

if TYPE_CHECKING:
    from gce_spark._spark.delta.writing import Write


@lists_options(ForRun)
def run(
    df: AnyFrame,
    columns: Columns = None,
    *,
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    start: ModelLike | None = None,
    **options: Unpack[RunOptions],
) -> WriteReport:
    """Fit a model on a Spark frame, save it, and write the frame's features to a Delta table.

    The table and the folder are checked before any counting. The model is stored before the
    table's commit and becomes current after it, so a run that fails leaves both as they were, and
    the next run completes one that was killed in between. Statistics are written out of fold,
    and temporal features are backfilled from the frame itself.

    Example:
        report = gce.run(df, ["sku", "shop"], model="models/sales", output="shop.features")
        model = gce.load("models/sales")

    Args:
        df: a Spark DataFrame.
        columns: the categorical columns. By default they are chosen, and printed.
        model: the folder to save the model in.
        output: a Delta path or a catalog table.
        start: a model whose vectors method entity begins with.
    """
    with resolve_options(ForRun, options) as settings:
        names = named_columns(columns)
        check_run(names, os.fspath(model), os.fspath(output), start, settings)
        return fit_and_write(df, names, os.fspath(model), output, start, settings)


def check_run(
    columns: list[str] | None, folder: str, output: str, start: ModelLike | None, settings: ForRun
) -> None:
    """All that can be refused without Spark."""
    check_fit(settings, start is not None)
    check_model_folder(folder, settings, columns, overwrite=settings.overwrite_model)
    check_outside_table(folder, output)


def fit_and_write(
    df: AnyFrame,
    columns: list[str] | None,
    folder: str,
    output: str | os.PathLike[str],
    start: ModelLike | None,
    settings: ForRun,
    on_model: Callable[[Model], None] = lambda _: None,
) -> WriteReport:
    """`on_model` is told of the model as soon as there is one, whatever becomes of the write."""
    write = prepare_output(df, folder, output, settings)
    if write.plan.written_as is not None:
        from gce_spark._spark.delta.writing import report_skipped

        there = folders.check_target(folder, "model", overwrite=True)
        if there:
            on_model(as_model(folder))
        return report_skipped(write.plan, there["id"] if there else "")
    model = fit_model(df, columns, start, settings, folder)
    record, staged = open_model(model), list[folders.Staged]()
    if record.cross_fits and settings.cross_fit is False:  # A config may hold it for `encode`.
        warn("run encodes the rows that it has counted, so it cross-fits them all the same.")

    def stage() -> None:
        overwrite, keep = settings.overwrite_model, settings.keep_versions
        staged.append(folders.stage(folder, codecs.pack(record), overwrite=overwrite, keep=keep))

    on_model(model)
    try:
        report = write_prepared(write, record, None, stage, is_fit=True)
    except (DataCheckError, InputError, SettingsError, StorageError, WriteError):
        for version in staged:  # After any other error the commit may have succeeded.
            version.drop()
        raise
    for version in staged:
        if report.skipped:
            version.drop()
        elif not version.publish():
            raise GceError(f"The rows are in {output}. {_overtaken(folder, record.id)}")
    return report


def prepare_output(
    df: AnyFrame, folder: str, output: str | os.PathLike[str], settings: ForWrite
) -> Write:
    """Plan the write, and make current a model that a killed run has written the table with."""
    write = prepare_write(df, output, settings)
    from gce_spark._spark.delta.checks import space_of

    space = space_of(write.plan.table.schema) if write.plan.table else None
    if space and (staged := folders.left_staged(folder, space)):
        outcome = "Its model is current now." if staged.publish() else _overtaken(folder, space)
        say(f"A run was killed after its commit to {output}. {outcome}")
    return write


def _overtaken(folder: str, model_id: str) -> str:
    return (
        f"Another model has been saved in {folder} since, and stays current. To go on with the "
        f"table's, run `gce-spark rollback {folder} {model_id[:SHORT_ID]}`, and extend that."
    )


def check_outside_table(folder: str, output: str) -> None:
    paths = local_path(folder) or qualify(folder), qualify(output)
    inner, outer = (os.path.join(local_path(path) or path, "") for path in paths)
    if inner.startswith(outer):
        raise SettingsError(
            "The model is inside the output, where VACUUM would delete it. Move it."
        )
