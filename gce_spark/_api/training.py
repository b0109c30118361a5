"""train, fit and extend."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from gce_spark._api import frames
from gce_spark._api.advice import advise
from gce_spark._api.counting import counted
from gce_spark._api.frames import Columns, Frame
from gce_spark._core import names
from gce_spark._core.counts import Counts, add_counts
from gce_spark._core.loading import ModelLike, as_counts, as_model
from gce_spark._core.model import Model
from gce_spark._core.vocabulary import Limits, Vocabulary
from gce_spark._learn import methods
from gce_spark._learn.extension import extend_model
from gce_spark._learn.memory import check_memory
from gce_spark._learn.targets import labelled_rows
from gce_spark._progress import stage, warn
from gce_spark._settings import ROW_METHODS, Counting, Extending, Folding, Training, build, own
from gce_spark.errors import SettingsError

CountsLike = Counts | str | os.PathLike[str]


def train(counts: CountsLike | Sequence[CountsLike], **options: Any) -> Model:
    """Learn a vector for every value from Counts, or from the sum of several. Needs no Spark.

    Options: method (diffpool, spectral or node2vec), dim, pad, seed, preset, normalization,
    representation, device, epochs and the rest in docs/options.md. min_count, max_values and
    max_pairs fold and prune the counts further.
    """
    with frames.accepting(options, Training, Folding):
        settings = build(Training, options)
        if settings.method in ROW_METHODS:
            raise SettingsError(f"Method {settings.method} learns from rows, not counts. Use fit.")
        methods.check_installed(settings)
        parts: Any = counts if isinstance(counts, list | tuple) else [counts]
        return _train(_summed(list(map(as_counts, parts)), own(options, Folding)), settings)


def fit(
    df: Frame, columns: Columns = None, *, start: ModelLike | None = None, **options: Any
) -> Model:
    """Count and train, on a Spark or pandas DataFrame. Every fit makes a new space.

    Takes the options of `count` and `train`. Methods word2vec and entity learn from a seeded
    sample of at most `sample_rows` rows. entity needs `label`, may use `numeric`, and may begin
    from the vectors of the model `start`.
    """
    with frames.accepting(options, Counting, Training):
        counting, settings = build(Counting, options), build(Training, options)
        check_fit(counting, settings, start is not None)
        chosen = frames.choose(
            df, columns, counting, fewest=1 if settings.method == "entity" else 2
        )
        settings.dims(chosen)  # Refuses an unknown column now, and not after counting.
        if settings.method in ROW_METHODS:
            return _fit_rows(df, chosen, counting, settings, as_model(start) if start else None)

        def guard(vocabularies: Sequence[Vocabulary], pairs: int) -> None:
            check_memory(settings, chosen, sum(map(len, vocabularies)), pairs)

        counts = counted(df, chosen, counting, guard)
        advise(counts)
        return _train(counts, settings)


def extend(df: Frame, model: ModelLike, **options: Any) -> Model:
    """Place the new values of a DataFrame, or of Counts, in the model's space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space.

    Options: anchor, count_engine; min_count, max_values and max_pairs, by default the model's.
    """
    with frames.accepting(options, Extending, Counting):
        base, anchor = as_model(model), build(Extending, options).anchor
        if len(base.columns) < 2:
            raise SettingsError("extend needs a model of two columns or more. Fit anew instead.")
        counting = build(
            Counting, {**own(base.info["settings"], Folding), **own(options, Counting)}
        )
        if isinstance(df, Counts):
            if list(map(str.lower, df.columns)) != list(map(str.lower, base.columns)):
                raise SettingsError(f"Count the model's columns: {names.listing(base.columns)}.")
            counts = df
        else:
            counts = counted(df, frames.choose(df, base.columns, counting), counting)
        with stage("Placing new values"):
            return extend_model(base, counts, anchor)


def check_fit(counting: Counting, settings: Training, has_start: bool) -> None:
    if settings.method == "entity" and not counting.label:
        raise SettingsError("Method entity is supervised. Name the column to predict in --label.")
    if has_start and settings.method != "entity":
        raise SettingsError(f"start is for method entity, not {settings.method}. Use extend.")
    methods.check_installed(settings)


def _train(counts: Counts, settings: Training) -> Model:
    check_memory(settings, counts.columns, sum(counts.sizes.values()), counts.n_pairs)
    with stage(f"Training {settings.method}") as update:
        return methods.from_counts(counts, settings, update)


def _fit_rows(
    df: Frame, columns: list[str], counting: Counting, settings: Training, start: Model | None
) -> Model:
    supervised = settings.method == "entity"
    others = [str(counting.label), *counting.numeric] if supervised else []
    rows = frames.sample(df, [*columns, *others], settings.sample_rows, settings.seed)
    if supervised:
        rows = labelled_rows(rows, str(counting.label))
    counting = counting.model_copy(update={"min_count": methods.min_count(counting, settings)})
    counts = counted(rows, columns, counting, source=frames.source_of(df))
    advise(counts)
    with stage(f"Training {settings.method}") as update:
        return methods.from_rows(counts, rows, counting, settings, start, update)


def _summed(parts: list[Counts], folding: dict[str, Any]) -> Counts:
    if not parts:
        raise SettingsError("There are no counts to train on. Name at least one folder.")
    if len(parts) == 1 and not folding:
        return parts[0]
    if len({part.id for part in parts}) < len(parts):
        warn("Two of the counts are identical. If one was named twice, its rows count double.")
    lossy = sum(p.dropped_share > 0 or any(v.has_rare for v in p._vocabularies) for p in parts)
    if lossy and len(parts) > 1:
        warn(
            f"{lossy} of the {len(parts)} counts were folded or pruned, so their sum is not "
            "exactly a count of all the rows: what was rare stays rare, and pruned pairs stay lost."
        )
    widest = {key: max(p.info["settings"][key] for p in parts) for key in Limits._fields[1:]}
    chosen = build(Folding, widest | folding)
    limits = Limits(chosen.min_count or 1, chosen.max_values, chosen.max_pairs)
    sources = [part.info["source"] for part in parts]
    info = {"settings": limits._asdict(), "source": sources if len(parts) > 1 else sources[0]}
    total = Counts(*add_counts(parts, limits), info)
    advise(total)
    return total
