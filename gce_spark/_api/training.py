"""train, fit and extend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from typing_extensions import Unpack

from gce_spark._api.advice import advise
from gce_spark._api.choosing import Columns, choose, sample
from gce_spark._api.counting import counted
from gce_spark._counts.record import CountsRecord
from gce_spark._counts.sums import add_counts
from gce_spark._faces.counts import Counts
from gce_spark._faces.loading import CountsLike, ModelLike, as_model, open_counts, open_model
from gce_spark._faces.model import Model
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.messages import warn
from gce_spark._host.progress import stage
from gce_spark._learn.extension import extend_model
from gce_spark._learn.labels import labelled_rows
from gce_spark._learn.learning import check_installed, learn
from gce_spark._learn.lesson import Lesson
from gce_spark._learn.memory import check_memory
from gce_spark._options.calls import ForExtend, ForFit, ForTrain
from gce_spark._options.groups import Folding
from gce_spark._options.keywords import ExtendOptions, FitOptions, TrainOptions
from gce_spark._options.resolving import build, own, resolved
from gce_spark._values import names
from gce_spark._values.vocabulary import Limits, Vocabulary
from gce_spark.errors import SettingsError


def train(counts: CountsLike | Sequence[CountsLike], **options: Unpack[TrainOptions]) -> Model:
    """Learn a vector for every value from Counts, or from the sum of several. Needs no Spark.

    `min_count`, `max_values` and `max_pairs` fold and prune the counts further.
    """
    with resolved(ForTrain, options) as settings:
        if settings.entry.learns_from == "rows":
            raise SettingsError(f"Method {settings.method} learns from rows, not counts. Use fit.")
        check_installed(settings)
        parts: Any = counts if isinstance(counts, list | tuple) else [counts]
        total = _summed(list(map(open_counts, parts)), settings.of(Folding, given_only=True))
        return _learn(Lesson(total, build(ForFit, settings.of(ForTrain, given_only=True))))


def fit(
    df: AnyFrame,
    columns: Columns = None,
    *,
    start: ModelLike | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Count and train, on a Spark or pandas DataFrame. Every fit makes a new space.

    Takes the options of `count` and `train`. Methods word2vec and entity learn from a seeded
    sample of at most `sample_rows` rows. entity needs `label`, may use `numeric`, and may begin
    from the vectors of the model `start`.
    """
    with resolved(ForFit, options) as settings:
        check_fit(settings, start is not None)
        frame = frame_of(df)
        chosen = choose(frame, columns, settings, fewest=1 if settings.entry.supervised else 2)
        settings.dims_of(chosen)  # Refuses an unknown column now, and not after counting.
        if settings.entry.learns_from == "rows":
            return _learn(_from_rows(frame, chosen, settings, start))

        def guard(vocabularies: Sequence[Vocabulary], pairs: int) -> None:
            check_memory(settings, chosen, sum(map(len, vocabularies)), pairs)

        counts = counted(frame, chosen, settings, guard)
        advise(counts)
        return _learn(Lesson(counts, settings))


def extend(df: AnyFrame, model: ModelLike, **options: Unpack[ExtendOptions]) -> Model:
    """Place the new values of a DataFrame, or of Counts, in the model's space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space. `min_count`, `max_values` and `max_pairs` are by default the model's.
    """
    with resolved(ForExtend, options) as given:
        model = as_model(model)
        base = open_model(model)
        if len(base.columns) < 2:
            raise SettingsError("extend needs a model of two columns or more. Fit anew instead.")
        inherited = own(base.info["settings"], Folding)
        settings = build(ForExtend, inherited | given.of(ForExtend, given_only=True))
        if isinstance(df, Counts):
            if list(map(str.lower, df.columns)) != list(map(str.lower, base.columns)):
                raise SettingsError(f"Count the model's columns: {names.listing(base.columns)}.")
            counts = _folded(open_counts(df), settings.limits)
        else:
            frame = frame_of(df)
            counts = counted(frame, choose(frame, base.columns, settings), settings)
        with stage("Placing new values"):
            extended = extend_model(base, counts, settings.anchor)
        return model if extended is base else Model(extended)


def check_fit(settings: ForFit, has_start: bool) -> None:
    if settings.entry.supervised and not settings.label:
        raise SettingsError(
            f"Method {settings.method} is supervised. Name the column to predict in --label."
        )
    if has_start and not settings.entry.supervised:
        raise SettingsError(f"start is for method entity, not {settings.method}. Use extend.")
    check_installed(settings)


def _learn(lesson: Lesson) -> Model:
    counts, settings = lesson.counts, lesson.settings
    if settings.entry.learns_from == "counts":
        check_memory(settings, counts.columns, int(counts.offsets[-1]), counts.pairs.size)
    with stage(f"Training {settings.method}") as update:
        return Model(learn(replace(lesson, update=update)))


def _from_rows(
    frame: Frame, columns: list[str], settings: ForFit, start: ModelLike | None
) -> Lesson:
    begun = open_model(start) if start else None
    others = [str(settings.label), *settings.numeric] if settings.entry.supervised else []
    rows = sample(frame, [*columns, *others], settings)
    if settings.entry.supervised:
        rows = labelled_rows(rows, str(settings.label))
    counts = counted(frame_of(rows), columns, settings)
    counts.info["source"] = frame.source
    advise(counts)
    return Lesson(counts, settings, rows=rows, start=begun)


def _folded(counts: CountsRecord, limits: Limits) -> CountsRecord:
    vocabularies, pairs = add_counts([counts], limits)
    return CountsRecord(tuple(vocabularies), pairs, counts.info)


def _summed(parts: list[CountsRecord], folding: dict[str, Any]) -> CountsRecord:
    if not parts:
        raise SettingsError("There are no counts to train on. Name at least one folder.")
    if len(parts) == 1 and not folding:
        return parts[0]
    if len({part.id for part in parts}) < len(parts):
        warn("Two of the counts are identical. If one was named twice, its rows count double.")
    lossy = sum(p.dropped_share > 0 or any(v.has_rare for v in p.vocabularies) for p in parts)
    if lossy and len(parts) > 1:
        warn(
            f"{lossy} of the {len(parts)} counts were folded or pruned, so their sum is not "
            "exactly a count of all the rows: what was rare stays rare, and pruned pairs stay lost."
        )
    widest = {key: max(p.info["settings"][key] for p in parts) for key in Limits._fields[1:]}
    limits = build(Folding, widest | folding).limits
    sources = [part.info["source"] for part in parts]
    info = {"settings": limits._asdict(), "source": sources if len(parts) > 1 else sources[0]}
    vocabularies, pairs = add_counts(parts, limits)
    total = CountsRecord(tuple(vocabularies), pairs, parts[0].info | info)
    advise(total)
    return total
