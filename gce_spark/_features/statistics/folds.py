"""The folds of counted rows, and a check that rows which are cross-fitted are in theirs.

A counted row's combination has at least one row in that row's fold. A row that is put in another
fold would get rates that include its own label, and it often lands in a fold where its combination
has no row at all. That proves it to be none of the counted rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gce_spark._counts.record import Source
from gce_spark._features.statistics.block import Statistics
from gce_spark._features.statistics.sums import CrossSums, LabelSums
from gce_spark._host.messages import warn
from gce_spark._model.block import Batch
from gce_spark._model.lookup import Folds, FoldTally, Novelty
from gce_spark._model.part import RowsSeen
from gce_spark._model.record import ModelRecord
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import FOLDS
from gce_spark._values.row_ids import ROW_ID
from gce_spark._values.vocabulary import Doubles, Ints, Vocabulary
from gce_spark.errors import DataCheckError, SettingsError

_FEWEST_TO_REFUSE = 10
_FEW_ROWS = 10  # of a combination
_BITS = np.array([mask.bit_count() for mask in range(1 << FOLDS)])


@dataclass(frozen=True, eq=False)
class CountedFolds(Folds):
    block: Statistics  # the one whose combinations leave most folds empty
    empty: NDArray[np.uint8]  # for each row of its tables, a bit for each fold without a row
    rare: dict[int, int]  # the rare node of each column that has one
    is_pruned: bool  # whether counted combinations were dropped
    is_complete: bool  # whether each combination that was kept has all of its rows
    largest_fold: int  # the most counted rows that one fold may hold

    def tally(self, batch: Batch, fold_by: Sequence[Cells]) -> FoldTally:
        assert batch.folds is not None
        places = self.block.places(batch)
        empty = self.empty[places]
        return FoldTally(
            int(np.count_nonzero(empty >> batch.folds.astype(np.uint8) & 1)),
            int(np.bincount(empty, minlength=len(_BITS)) @ _BITS),
            0 if self.is_pruned else _count_new(self.block, self.rare, batch.nodes, places),
            len(places),
            _count_missing(fold_by),
        )

    def refuse_misplaced(self, tally: FoldTally) -> None:
        """New rows are misplaced too, which does no harm. But they bring new combinations."""
        if self.is_complete and tally.misplaced >= _FEWEST_TO_REFUSE and not tally.uncounted:
            raise DataCheckError(self._message(tally))
        if tally.unidentified == tally.rows > max(self.largest_fold, _FEWEST_TO_REFUSE):
            raise DataCheckError(
                f"cross_fit is true, but fold_by ({', '.join(self.fold_by)}) is missing in every "
                "row, so their labels would leak. Give it the values that were counted."
            )

    def check(self, tally: FoldTally) -> None:
        self.refuse_misplaced(tally)
        by_chance = tally.empty / FOLDS
        if tally.misplaced > (0 if self.is_complete else by_chance / 2):
            warn(self._message(tally))

    def _message(self, tally: FoldTally) -> str:
        is_named = self.fold_by and not self.numbering
        deciding = f"fold_by ({', '.join(self.fold_by)})" if is_named else "the columns"
        return (
            f"cross_fit is true, but {tally.misplaced:,} of {tally.rows:,} rows are in a fold that "
            "no counted row with their values was in. If these rows were counted, their labels "
            f"would leak: give {deciding} the values that were counted. If they are new rows, "
            "pass cross_fit=False (--no-cross-fit)."
        )


def has_all_rows(model: ModelRecord, sums: LabelSums) -> bool:
    has_dropped = (
        sums.is_pruned
        or model.info["settings"]["min_count"] > 1
        or any(v.has_rare for v in model.vocabularies)
        or any(len(pending.values) for pending in model.pending)
    )
    is_summed = "extension" in model.info or len(model.info.get("absorbed", ())) > 1
    return not (has_dropped and is_summed)


def folds_of_model(
    sums: LabelSums,
    blocks: Sequence[Statistics],
    vocabularies: Sequence[Vocabulary],
    *,
    is_complete: bool,
) -> CountedFolds:
    """Sums are not complete if a combination that one part dropped may have come in another."""
    target_spec = sums.target_spec

    def weigh(block: Statistics) -> tuple[int, NDArray[np.uint8], Statistics]:
        cells = sums.groups[target_spec.groups.index(block.columns)]
        empty = _empty_folds(cells, sums)
        return int(cells.rows @ _BITS[empty]), empty, block

    _, empty, block = max(map(weigh, blocks), key=lambda weighed: weighed[0])
    rare = {at: v.rare for at, v in enumerate(vocabularies) if v.has_rare}
    labelled, rows = _labelled(sums.groups[0], sums), int(sums.groups[0].rows[0])
    alone = [np.count_nonzero(own.rows == 1) / rows for own in sums.groups[1:]]
    exposed = max(own.rows[own.rows <= _FEW_ROWS].sum() for own in sums.groups[1:]) / rows
    count_new = partial(_count_new, blocks[int(np.argmax(alone))], {})
    is_exact = is_complete and not (sums.is_pruned or rare)
    mostly_distinct = 2 * max(len(own.codes) for own in blocks) > rows
    return CountedFolds(
        block,
        np.append(empty, 0).astype(np.uint8),
        rare,
        sums.floor > 1,
        is_complete,
        int(rows - labelled.sum() + labelled.max()),
        fold_by=(ROW_ID,) if sums.numbering else target_spec.fold_by,
        exact_keys=target_spec.exact_folds,
        numbering=sums.numbering,
        smallest_part=0 if mostly_distinct else rows // 2,
        novelty=Novelty(rows, max(alone), exposed, count_new, is_exact),
    )


def _count_new(
    block: Statistics,
    rare: dict[int, int],
    nodes: Sequence[NDArray[np.int32]],
    places: NDArray[np.int64] | None = None,
) -> int:
    """The rows whose combination was never counted. One with a rare value may have been."""
    is_new = (block.places(Batch(nodes)) if places is None else places) == len(block.codes)
    for column in rare.keys() & set(block.columns):
        is_new &= nodes[column] != rare[column]
    return int(np.count_nonzero(is_new))


def _count_missing(columns: Sequence[Cells]) -> int:
    if not columns or any(None not in cells.keys for cells in columns):
        return 0
    missing = [np.array([key is None for key in cells.keys])[cells.codes] for cells in columns]
    return int(np.count_nonzero(np.all(missing, axis=0)))


def _labelled(cells: CrossSums, sums: LabelSums) -> Doubles:
    """[combinations, folds]"""
    is_regression = sums.target_spec.classes is None
    return cells.sums[:, :, 0] if is_regression else np.einsum("cfk->cf", cells.sums)


def _empty_folds(cells: CrossSums, sums: LabelSums) -> NDArray[np.uint8]:
    """A row without a label is in no fold's sums, so its combination proves nothing."""
    labelled = _labelled(cells, sums)
    masks: Ints = (labelled == 0) @ (1 << np.arange(FOLDS))
    return np.where(labelled @ np.ones(FOLDS) == cells.rows, masks, 0).astype(np.uint8)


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
