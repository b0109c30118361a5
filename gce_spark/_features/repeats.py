"""Each row once: which of some counts a model has already.

With a ledger, rows are known by their ids. Without one, only a whole batch or a whole period can
be, by its fingerprint.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gce_spark._counts.fingerprints import fingerprint_values, is_among
from gce_spark._counts.record import CountsRecord
from gce_spark._counts.values import summed, with_vocabularies
from gce_spark._host.messages import say, warn
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._sums import ledger
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import Engine
from gce_spark._sums.ledger import IDS, LEDGER, Status, spec_of
from gce_spark._sums.table import add_up
from gce_spark._values import names
from gce_spark._values.keys import as_list, usual_spellings
from gce_spark._values.vocabulary import Ints, content_id
from gce_spark.errors import InputError

Aggregates = Mapping[str, Aggregate]


def ledger_of(aggregates: Aggregates) -> Aggregate | None:
    """If it tells a counted row from a new one."""
    found = aggregates.get(LEDGER)
    return found if found and ledger.tells_rows_apart(found) else None


def knows_every_row(aggregates: Aggregates) -> bool:
    """A ledger lacks the rows that formats before 4 counted, and those of counts without ids."""
    found = aggregates.get(LEDGER)
    return found is not None and all(own.rows == found.rows for own in summed(aggregates))


def holds_rows(held: Aggregates, new: Aggregates) -> bool:
    """Whether the ledger has all of the new one's rows. It must have all or none."""
    if (ours := ledger_of(held)) is None or LEDGER not in new:
        return False
    tally = np.zeros(len(Status), np.int64)
    for table in map(add_up, new[LEDGER].tables[IDS].apart.scan()):
        rows, contents, labels = table.totals().astype(np.int64).T
        found = add_up(ours.tables[IDS].apart.fetch(table.keys))
        claims = contents // rows << 32 | labels * (rows == 1)
        tally += np.bincount(ledger.status(found, found.find(table.keys), claims), None, len(tally))
    if tally.sum() not in (tally[Status.NEW], tally[Status.COUNTED]):
        raise InputError(
            f"These counts overlap rows that have been counted: {tally[1:].sum():,} of their "
            f"{tally.sum():,} have a known {spec_of(ours).shown}, and counts cannot be taken "
            "apart. Count only new rows, or give extend the rows themselves, to count each once."
        )
    return bool(tally[Status.COUNTED])


def once_each(parts: Sequence[CountsRecord]) -> list[CountsRecord]:
    """Counts that are about to be added up, without those whose rows an earlier one has."""
    kept, held = list[CountsRecord](), dict[str, Aggregate]()
    for part in parts:
        if not holds_rows(held, part.aggregates):
            kept.append(part)
            if own := part.aggregates.get(LEDGER):
                held[LEDGER] = held[LEDGER].plus(own) if held else own
    if len(kept) < len(parts):
        say(f"{len(parts) - len(kept)} of the counts hold only rows of others, and are skipped.")
    if len({_mark(part) for part in kept}) < len(kept):
        warn("Two of the counts are identical. If one was named twice, its rows count double.")
    return kept


def _mark(counts: CountsRecord) -> tuple[int | str, ...]:
    values = fingerprint_values(counts, with_pairs=True) if counts.has_pairs else ""
    return values, *(own.fingerprint for _, own in sorted(counts.aggregates.items()))


def is_repeat(model: ModelRecord, counts: CountsRecord) -> bool:
    """Whether these are the rows of one earlier batch, or of several that followed each other."""
    shared = [name for name in (LEDGER, *model.parts) if name in counts.aggregates]
    if lead := next((name for name in shared if name in model.aggregates), None):
        fingerprint = sum(counts.aggregates[lead].batches)
        if is_among(fingerprint, model.aggregates[lead].batches):
            return True
        if lead == LEDGER and knows_every_row(model.aggregates):
            return False
    return _has_values(model, counts)


def _has_values(model: ModelRecord, counts: CountsRecord) -> bool:
    """Where nothing is summed by key, and in formats before 4, batches go by their values."""
    earlier = [*model.info.get("fitted", []), *model.info.get("counted", [])]
    if "fitted" not in model.info and model.aggregates:
        return False
    counts = with_vocabularies(counts)
    values = int(fingerprint_values(counts, with_pairs=model.uses_pairs), 16)
    is_format_1 = any(len(text) == SHORT_ID for text in earlier)
    if is_format_1 and content_id(counts.vocabularies, counts.pairs)[:SHORT_ID] in earlier:
        return True
    return _is_fit(model, counts) or is_among(values, [int(t, 16) for t in earlier if len(t) == 16])


def _is_fit(model: ModelRecord, counts: CountsRecord) -> bool:
    """A fit has no fingerprint of the values that it folded."""
    return (model.parent, model.info["rows"]) == (None, counts.rows) and all(
        np.array_equal(old.counts[:size], seen.counts[:size])
        and usual_spellings(as_list(old.values)) == usual_spellings(as_list(seen.values[:size]))
        for old, seen in zip(model.vocabularies, counts.vocabularies, strict=True)
        for size in [len(old.values)]
    )


def settle_periods(
    held: Aggregates, new: Aggregates, on_overlap: str, engine: Engine
) -> tuple[Aggregates, Aggregates]:
    """Both, without the periods that come again with the same rows, or that are replaced."""
    name = next((name for name, own in held.items() if own.spec.timing and name != LEDGER), "")
    if name not in new:
        return held, new
    ours, theirs, timing = held[name], new[name], held[name].timing
    shared = np.intersect1d(ours.periods, theirs.periods)
    differs = np.isin(shared, timing.owners(ours.differences(theirs)))
    repeated, changed = shared[~differs], shared[differs] if on_overlap != "add" else shared[:0]
    shown = names.listing(
        list(map(timing.clock.show, (changed if len(changed) else shared).tolist()))
    )
    if len(repeated) == len(theirs.periods):
        return held, {}
    if not len(repeated) + len(changed):
        return held, new
    if not all(own.spec.timing for own in held.values()):
        raise InputError(
            f"The model has counted {shown} already, and cannot tell which of these rows are new. "
            "Fit it with --id-column, or use update. If all are new, pass --on-overlap add."
        )
    if len(changed) and on_overlap == "error":
        raise InputError(
            f"The model has counted {shown} already, with other rows. If these are all the rows of "
            "those periods, pass --on-overlap replace. If they are further rows, pass --on-overlap "
            "add. With --id-column, or with update, there is no need to say."
        )
    return replace_periods(held, new, np.append(repeated, changed), engine)


def replace_periods(
    held: Aggregates, new: Aggregates, periods: Ints, engine: Engine
) -> tuple[dict[str, Aggregate], dict[str, Aggregate]]:
    """Both, such that their sum has the rows of these periods as they are in `new`.

    A slot that is the same in both stays where it is, so a late label rewrites nothing.
    """
    kept, added = dict(held), dict(new)
    for name, ours in held.items():
        if ours.spec.timing is None:
            continue
        theirs, owners = new.get(name), ours.timing.owners
        stale = ours.differences(theirs) if theirs else ours.journal.slots
        kept[name] = without_slots(ours, stale[np.isin(owners(stale), periods)], engine)
        if theirs:
            same = np.setdiff1d(theirs.journal.slots, stale)
            added[name] = theirs.without(same[np.isin(owners(same), periods)], engine)
    return kept, added


def without_slots(aggregate: Aggregate, slots: Ints, engine: Engine) -> Aggregate:
    if (slots <= aggregate.lost_to).any():
        last = aggregate.timing.clock.show(int(aggregate.lost_to) // aggregate.timing.width)
        raise InputError(
            f"This model keeps the periods up to {last} as one sum, from which none can be taken. "
            "Leave those rows out, or fit anew."
        )
    return aggregate.without(slots, engine)
