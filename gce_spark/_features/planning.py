"""From a frame to aggregates: settle the label, the folds and the clock, and sum in one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from zoneinfo import available_timezones

from gce_spark._counts.record import changed_between_passes, no_rows
from gce_spark._features.family import Request, families, has_column
from gce_spark._features.forms import settle_time
from gce_spark._features.labels import classes_of, task_of
from gce_spark._frames.frame import Frame
from gce_spark._frames.rows import is_utc
from gce_spark._host.messages import say, warn
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Counting
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import TooLargeError
from gce_spark._sums.ledger import LEDGER, LedgerSpec
from gce_spark._sums.shards import Layers, Run, Sums
from gce_spark._sums.spec import Folding, Label, Spec, Timing
from gce_spark._sums.summing import FINGERPRINT_LANES, JOURNAL, SumRows, target_of
from gce_spark._sums.table import add_up
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import MISSING_TEXT
from gce_spark._values.keys import as_list
from gce_spark._values.times import Clock

_HEAD_ROWS = 10_000  # that give a first guess at the classes


def plan_sums(
    frame: Frame, columns: Sequence[str], settings: Counting, *, is_whole: bool
) -> dict[str, Spec]:
    """What each family sums, and the ledger if the rows have ids."""
    wanted = [family for family in families(settings.features) if not family.uses_pairs]
    label = folding = timing = None
    if wanted and settings.label:
        (name,) = names.resolve([settings.label], frame.columns)
        seen = pandas_cells(frame.head([name], _HEAD_ROWS), [name])[0].present_keys()
        label = Label(name, classes_of(seen, (), name, task_of(frame, settings)))
    if any(family.by_fold for family in wanted):
        fold_by = tuple(names.resolve(settings.fold_by or settings.id_column, frame.columns))
        folding = Folding(fold_by, () if fold_by or not label else (*columns, label.name))
    if any(family.by_period for family in wanted):
        timing = settle_timing(frame, settings)
    request = Request(frame, tuple(columns), settings, label, folding, timing, is_whole)
    for family in wanted:
        if spec := family.plan(request):
            request.planned[family.name] = spec
    return _with_ledger(request.planned, columns, names.resolve(settings.id_column, frame.columns))


def plan_like(frame: Frame, model: ModelRecord, settings: Counting) -> dict[str, Spec]:
    """As the model's rows were summed, but that times may be written in another form."""
    specs = {
        name: own.spec for name, own in model.aggregates.items() if name in (*settings.features, "")
    }
    if LEDGER in model.aggregates:
        specs[LEDGER] = model.aggregates[LEDGER].spec
    if timing := next((spec.timing for spec in specs.values() if spec.timing), None):
        clock, label_clock = (
            replace(own, form=settle_time(frame, own.column, settings.day_first, own.form))
            if own and own.period and has_column(frame, own.column)
            else own
            for own in (timing.clock, timing.label_clock)
        )
        timing = timing._replace(clock=clock, label_clock=label_clock)  # type: ignore[arg-type]
        specs = {name: replace(own, timing=own.timing and timing) for name, own in specs.items()}
    for family in families([name for name, own in specs.items() if own.lookups]):
        given = frame, tuple(model.columns), settings, None, None, timing
        specs[family.name] = family.plan(Request(*given, False, like=model.aggregates[family.name]))  # type: ignore[assignment]
    return specs if LEDGER in specs else _with_ledger(specs, model.columns, settings.id_column)


def sum_rows(
    frame: Frame,
    specs: Mapping[str, Spec],
    task: str | None = None,
    folder: str | None = None,
    *,
    labels_only: bool = False,
    is_checked: bool = True,
) -> dict[str, Aggregate]:
    """Again if the first rows lacked a class. Without a `task`, the label's kind is settled.

    Unless it `is_checked`, the frame may be empty, or have other rows than it had before.
    """
    again = partial(sum_rows, frame, task=task, folder=folder, labels_only=labels_only)
    label = next(iter(specs.values())).label
    has_label = label is None or has_column(frame, label.name)
    job = SumRows(tuple(specs.values()), has_label, labels_only)
    try:
        *layers, noted = frame.sum(job, folder)
    except TooLargeError:
        ledger = specs.get(LEDGER)
        if not isinstance(ledger, LedgerSpec) or ledger.is_strict:
            raise
        say("The rows' ids are too many for the driver, and are not kept. For that, name a folder.")
        return again({name: own for name, own in specs.items() if name != LEDGER})
    notes = add_up(Layers((noted,), 1).read())
    if is_checked and not 0 < notes.sums.sum() == frame.rows:
        raise changed_between_passes() if frame.rows else no_rows()
    if label and label.classes is not None and len(notes.keys) > 1 and list(specs) != [LEDGER]:
        known = label.classes
        seen = {*known, *as_list(notes.texts)} - {MISSING_TEXT}
        classes = classes_of(seen, () if task else known, label.name, task or "classification")
        label = label._replace(classes=classes)
        return again(
            {k: _with_label(own, label) for k, own in specs.items()}, is_checked=is_checked
        )
    found = {}
    for name, spec in specs.items():
        tables = {
            own: Sums((), spec.lanes + FINGERPRINT_LANES * (own == JOURNAL)).plus([Run(layer)])
            for own in (JOURNAL, *spec.names)
            for layer in [layers[job.targets.index(target_of(spec, own))]]
        }
        aggregate = Aggregate(spec, tables)
        found[name] = replace(aggregate, batches=(aggregate.fingerprint,))
    return found


def _with_ledger(
    specs: Mapping[str, Spec], columns: Sequence[str], id_column: Sequence[str]
) -> dict[str, Spec]:
    fold_by = next((own.folding.fold_by for own in specs.values() if own.folding), ())
    if not (ids := tuple(id_column) or fold_by):
        return dict(specs)
    timing = next((own.timing for own in specs.values() if own.timing), None)
    ledger = LedgerSpec(tuple(columns), (), timing=timing, ids=ids, is_strict=bool(id_column))
    return {**specs, LEDGER: _with_label(ledger, next((s.label for s in specs.values()), None))}


def _with_label(spec: Spec, label: Label | None) -> Spec:
    """The ledger needs to know only whether it has classes."""
    if label and label.classes and isinstance(spec, LedgerSpec):
        label = label._replace(classes=())
    return replace(spec, label=label)


def settle_timing(frame: Frame, settings: Counting) -> Timing:
    clock = _clock(frame, str(settings.time_column), settings)
    if not settings.label_time:
        return Timing(clock, settings.delay)
    (name,) = names.resolve([settings.label_time], frame.columns)
    form = settle_time(frame, name, settings.day_first) if clock.period else None
    return Timing(clock, settings.delay, replace(clock, column=name, form=form))


def _clock(frame: Frame, column: str, settings: Counting) -> Clock:
    """Unless `time_zone` is given, a column that has a zone of its own keeps it."""
    (time,) = names.resolve([column], frame.columns)
    form, zone = settle_time(frame, time, settings.day_first), settings.time_zone
    if form == "number":
        if (settings.period, zone) != ("day", "UTC"):
            warn(
                f"The time {time!r} holds numbers, each of which is a period, so period and "
                "time_zone change nothing."
            )
        return Clock(time, None)
    own = None if "time_zone" in settings.model_fields_set else frame.zone(time)
    is_named = own and not is_utc(own) and not frame.zones([time]) and own in available_timezones()
    return Clock(time, settings.period, str(own) if is_named else zone, form)
