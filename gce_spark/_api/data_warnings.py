"""Warnings about what counting found."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow.compute as pc

from gce_spark._api.column_selection import FEWEST_ROWS_TO_JUDGE, ID_LIKE
from gce_spark._counts.duplicate_columns import repeated_columns
from gce_spark._counts.fingerprints import fingerprint_values
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import families
from gce_spark._features.merging import shared_families
from gce_spark._host.messages import warn
from gce_spark._values.spelling import find_lookalikes
from gce_spark._values.vocabulary import Vocabulary


def warn_about_counts(counts: CountsRecord) -> None:
    for vocabulary in counts.vocabularies:
        name = vocabulary.name
        if len(vocabulary) == 1 and vocabulary.has_missing:
            warn(f"Column {name!r} is empty: every cell is missing. Later values will be unseen.")
        elif _is_id_like(vocabulary):
            warn(
                f"Column {name!r} is id-like: nearly every row has a value of its own, and such "
                "values teach little. Leave it out, or bucket them as rare with min_count 2."
            )
        elif twins := find_lookalikes(vocabulary.values):
            warn(
                f"Column {name!r} has values that differ only in case, spacing or a final period, "
                f"such as {twins[0][:60]!r} and {twins[1][:60]!r}. Each gets its own vector."
            )
        elif pc.all(pc.match_substring_regex(vocabulary.values, r"^-?\d+\.0+$")).as_py():
            warn(
                f"Column {name!r} is text such as {vocabulary.values[0].as_py()!r}, which does not "
                "match the same number without its point. Save it as integers."
            )
    for a, b in repeated_columns(counts):
        warn(
            f"Column {counts.columns[b]!r} merely repeats {counts.columns[a]!r}: their values "
            "match one to one. Their pairs with each other are left out of the graph."
        )
    for family in families(counts.families):
        family.warn_about(counts)
    if counts.dropped_share:
        warn(
            f"Pruning to max_pairs kept {counts.pairs.size:,} pairs and dropped "
            f"{counts.dropped_share:.1%} of the count. Raise max_pairs to keep more."
        )


def warn_of_twins(parts: Sequence[CountsRecord]) -> None:
    """Among counts that are about to be added up."""
    if len(parts) < 2:
        return
    with_pairs, shared = all(part.has_pairs for part in parts), shared_families(parts)
    fingerprints = {
        (fingerprint_values(part, with_pairs=with_pairs), *(f.fingerprint(part) for f in shared))
        for part in parts
    }
    if len(fingerprints) < len(parts):
        warn("Two of the counts are identical. If one was named twice, its rows count double.")
        return
    for family in shared:
        family.warn_of_overlap(parts)


def _is_id_like(vocabulary: Vocabulary) -> bool:
    kept = vocabulary.counts[: len(vocabulary.values)]
    rare = int(vocabulary.counts[vocabulary.rare :].sum())
    # No folded value is more frequent than the last that was kept.
    folded = max(len(vocabulary.folded), rare / kept[-1] if len(kept) else rare)
    filled = kept.sum() + rare
    return bool(filled >= FEWEST_ROWS_TO_JUDGE and len(kept) + folded > ID_LIKE * filled)
