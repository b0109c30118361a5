"""What a write reports back."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class WriteReport:
    """What `write` did.

    Attributes:
        table: the output's path or name.
        version: the Delta version that holds the rows, if it is known.
        rows: the number of rows written.
        skipped: whether nothing was written, because this `run_id` had been already, or
            the table exists and the mode is `ignore`.
        model_id: the id of the model that encoded the rows, or that it is a selection of.
        rates: for each column, the share of rows that are missing, rare and unseen.
        engine: who wrote the files: `direct`, which is the executors' pyarrow, or `spark`.
        engine_reason: why the direct engine was not used.
    """

    table: str
    version: int | None
    rows: int
    skipped: bool
    model_id: str
    rates: dict[str, dict[str, float]] = field(default_factory=dict)
    engine: str | None = None
    engine_reason: str | None = None


@dataclass(frozen=True)
class UpdateReport(WriteReport):
    """What `update` did. It is `skipped` if nothing was new.

    Attributes:
        verdict: what `drift` says of the new rows, if the model has vectors: keep, extend or refit.
    """

    verdict: str | None = None
