"""What editors and type checkers are told of each function's keywords.

`groups.py` describes and validates them; a test keeps the two alike. None is always the default.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

Names = Iterable[str] | str


class Quiet(TypedDict, total=False):
    quiet: bool | None


class ReadOptions(Quiet, total=False):
    format: Literal["delta", "table", "parquet", "orc", "csv", "json"] | None
    where: str | None
    version_as_of: int | None
    delimiter: str | None
    encoding: str | None
    escape: Literal["double", "backslash"] | None
    header: bool | None
    names: Names | None
    skip_rows: int | None
    null_values: Names | None


class _Shared(Quiet, total=False):
    min_count: int | None
    max_values: int | None
    max_pairs: int | None
    features: Names | None
    task: Literal["auto", "classification", "regression"] | None


class _Logs(TypedDict, total=False):
    logs: Mapping[str, Any] | None


class CountOptions(_Shared, _Logs, total=False):
    count_engine: Literal["auto", "arrow", "explode"] | None
    label: str | None
    decimal: Literal["point", "comma"] | None
    numeric: Names | None
    group_by: Names | None
    max_group_size: int | None
    weight: str | None
    half_life: float | None
    time_column: str | None
    day_first: bool | None
    bins: Mapping[str, int | Iterable[float]] | str | None
    id_column: Names | None
    fold_by: Names | None
    groups: Iterable[Names] | str | None
    affinity_pairs: Iterable[Names] | str | None
    period: Literal["hour", "day", "week"] | None
    time_zone: str | None
    half_lives: Iterable[float] | float | str | None
    delay: int | None
    label_time: str | None
    aggregate: Names | None
    profiles: Iterable[Names] | str | None


class TrainOptions(_Shared, total=False):
    method: str | None
    preset: Literal["paper"] | None
    dim: int | Mapping[str, int] | str | None
    pad: bool | None
    seed: int | None
    normalization: Literal["lift", "surprise", "log", "ppmi", "row", "symmetric"] | None
    diagonal: float | None
    representation: Literal["logits", "assignment"] | None
    loss: Literal["smoothed", "likelihood", "reconstruction"] | None
    init: Literal["spectral", "random"] | None
    hidden: int | None
    epochs: int | None
    learning_rate: float | None
    device: Literal["auto", "cpu", "cuda"] | None
    memory_limit: float | None
    sample_rows: int | None
    batch_size: int | None
    walks: int | None
    walk_length: int | None


class _Fitting(CountOptions, TrainOptions):
    pass


class FitOptions(_Fitting, total=False):
    overwrite_model: bool | None
    keep_versions: int | None


class ExtendOptions(CountOptions, total=False):
    anchor: float | None
    on_overlap: Literal["error", "replace", "add"] | None


class EncodeOptions(Quiet, _Logs, total=False):
    encode_engine: Literal["auto", "arrow", "pandas"] | None
    output_column: str | None
    layout: Literal["array", "columns", "flat", "vector", "packed", "ids"] | None
    dtype: Literal["float32", "float16"] | None
    model_column: str | None
    keep: Names | None
    cross_fit: bool | None


class WriteOptions(EncodeOptions, total=False):
    mode: Literal["error", "append", "overwrite", "ignore"] | None
    replace_where: str | None
    partition_by: Names | None
    run_id: str | None
    batch_id: int | None
    allow_sibling: bool | None
    write_engine: Literal["auto", "direct", "spark"] | None
    allow_empty: bool | None
    max_unseen_rate: float | None
    retries: int | None


class RunOptions(FitOptions, WriteOptions):
    pass


class _ToTable(Quiet, total=False):
    format: Literal["delta", "parquet"] | None
    mode: Literal["error", "overwrite"] | None


class ExportOptions(_ToTable, total=False):
    unit: bool | None
    typed: bool | None
    with_ids: bool | None
    flat: bool | None
    dialect: Literal["spark", "duckdb"] | None


class DiffOptions(Quiet, total=False):
    align: bool | None


class DriftOptions(Quiet, total=False):
    max_unseen: float | None
    max_distance: float | None
    min_pairs: float | None
    max_label_shift: float | None


class NeighborsOptions(_ToTable, total=False):
    relation: Literal["similar", "together"] | None
    rank_by: Literal["lift", "confidence", "count"] | None
    k: int | None
    min_count: int | None
    min_together: float | None
    search: Literal["auto", "exact", "index"] | None


class EvaluateOptions(_Fitting, total=False):
    methods: Names | None
    classifiers: Names | None
    dims: Iterable[int] | str | None
    folds: int | None
