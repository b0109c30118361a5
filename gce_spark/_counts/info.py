"""What counts and models record of how they were made. Manifests store it under "info"."""

from __future__ import annotations

from typing import Any, TypedDict

Source = Any  # what `read` opened, or a list of those, or None


class CountsInfo(TypedDict, total=False):
    settings: dict[str, Any]
    source: Source
    types: dict[str, str]  # of the columns, as Spark SQL names them
    zones: dict[str, str]  # for columns of instants, the zone that users see them in
    decimals: dict[str, str]  # the mark of each column of written amounts, by its lower-case name
    time_form: str | None  # of the time that `half_life` goes by


class CrossSize(TypedDict):
    columns: list[str]
    cells: int


class CrossInfo(CrossSize):
    smoothing: list[float]
    signal: float


class StatisticsInfo(TypedDict):
    label: str
    classes: list[str] | None
    fold_by: list[str]
    mean: list[float]
    floor: int
    groups: list[CrossInfo]
    sources: list[Source]


class TemporalInfo(TypedDict):
    time_column: str
    period: str | None  # None if the times are numbers
    time_zone: str
    half_lives: list[float]
    delay: int
    open_periods: int
    label: str | None
    classes: list[str] | None
    aggregate: list[str]
    means: list[float]  # of the fit: those of the label, and then of each aggregate
    first: str  # counted period
    last: str
    dropped_share: float
    groups: list[CrossSize]


class PairGain(TypedDict):
    columns: list[str]
    gain: float


class AffinityInfo(TypedDict):
    label: str
    classes: list[str] | None
    fold_by: list[str]
    pairs: list[PairGain]
    sources: list[Source]


class ExtensionInfo(TypedDict):
    source: Source
    rows: int
    anchor: float
    added: dict[str, int]


class ModelInfo(CountsInfo, total=False):
    rows: int  # of the fit
    pairs: int
    dropped_share: float
    training: dict[str, Any]  # as the method records it
    statistics: StatisticsInfo
    temporal: TemporalInfo
    affinity: AffinityInfo
    extension: ExtensionInfo  # the latest
    selected_from: str  # the id of the whole model
    # Fingerprints: of the fit's values, of each extension's, and of all the labels.
    fitted: list[str]
    counted: list[str]
    absorbed: list[str]
