"""The protocol of a family: one choice of `features=`, from rows to its part of a model.

    aggregate ──▶ merge ──▶ finalize ──▶ extend, check_drift, render

The rest of the program loops over `FAMILIES`. What a fitted family does by itself, such as
`select`, `export` and storage, is in its `Part`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

from gce_spark._counts.baskets import BasketSpec
from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._counts.record import Aggregate, CountsRecord, Guard
from gce_spark._features.growth import ColumnGrowth
from gce_spark._frames.frame import Frame
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.part import FAMILIES
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting, Drifting
from gce_spark._values.row_ids import ROW_ID, Numbering
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Ints, Vocabulary
from gce_spark.errors import SettingsError

REMEMBERED_STEPS = 1_000
LOOKALIKES = {"half_lives": "half_life", "groups": "group_by"}  # and the option that vectors have

NewRows = CountsRecord | Frame

LISTED = 8


@dataclass(frozen=True)
class Request:
    """Rows to count."""

    frame: Frame
    columns: Sequence[str]
    settings: Counting
    basket_spec: BasketSpec | None
    guard: Guard
    like: ModelRecord | None  # a model whose settings they are counted with
    is_whole: bool  # False if the counts may be added to others
    numbering: Numbering | None  # if the rows need ids for their folds, and have none
    with_ids: Frame  # the frame, and any ids that they were given

    @property
    def id_columns(self) -> list[str]:
        return [ROW_ID] if self.numbering else self.settings.fold_by

    def count_values(self) -> CountsRecord:
        """For a family that comes first, and makes no vocabularies of its own."""
        found = self.frame.count_values(self.columns, self.settings.limits)
        return values_alone(found.vocabularies, found.rows)


@dataclass(frozen=True)
class Extension:
    """Rows to add to a model."""

    base: ModelRecord
    counts: CountsRecord  # of its columns, in order, and with no value bucketed as rare
    batches: Sequence[CountsRecord]  # that those are the sum of
    settings: ForExtend
    growths: Sequence[ColumnGrowth]
    may_overlap: bool  # the rows that the base has counted
    is_new: bool  # whether their values are added to the base's counts

    @property
    def frequent(self) -> list[Ints]:
        return [growth.frequent(self.settings.limits.min_count) for growth in self.growths]


class Update(NamedTuple):
    """What an extension does to a family's part."""

    apply: Callable[[ModelRecord], ModelRecord]  # adds it to a model of the grown vocabularies
    changes: bool  # even if no value is added or counted
    fresh: Sequence[Ints] | None = None  # the values to get a node, if not all the frequent ones
    edges: Sequence[Pairs] | None = None  # what each column's pending values have met


class Finding(NamedTuple):
    column: int | None  # None if it is of the whole table
    verdict: str
    reason: str


@dataclass(frozen=True)
class Findings:
    found: Sequence[Finding] = ()
    measures: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # columns of drift's table
    needs_refit: bool = False  # when a column's values have changed at large
    value_tables: Sequence[ValueTable] = ()  # for drift's page


class Family(ABC):
    """Each default is that of a family which has nothing to add."""

    name: ClassVar[str]
    title: ClassVar[str]  # in messages
    options: ClassVar[tuple[str, ...]] = ()  # of counting, which are idle without it
    fixed: ClassVar[tuple[str, ...]] = ()  # further ones that `extend` takes from the model
    counts_plain_rows: ClassVar[bool] = True  # and so takes no weights, groups or arrays
    takes_events: ClassVar[bool] = False
    needs_every_value: ClassVar[bool] = False  # even one that `max_cells` drops from statistics

    def check(self, settings: Counting) -> None:
        """Refuse what can be refused before any row is read."""

    @abstractmethod
    def aggregate(self, request: Request, counts: CountsRecord | None) -> CountsRecord:
        """Add its aggregate to the counts of the families before it, if there are any."""

    def merge(
        self,
        parts: Sequence[CountsRecord],
        vocabularies: Sequence[Vocabulary],
        max_cells: int | None,
    ) -> Aggregate | None:
        """The aggregate of all the parts' rows, whose vocabularies these are."""
        return None

    def warn_about(self, counts: CountsRecord) -> None:
        """What the user should know of its aggregate."""

    def fingerprint(self, counts: CountsRecord) -> str:
        """Tells apart counts that have the same values."""
        return ""

    def warn_of_overlap(self, parts: Sequence[CountsRecord]) -> None:
        """Among different counts that are about to be added up."""

    def check_counts(self, counts: CountsRecord) -> None:
        """Refuse what it could not finalize, before any family spends time on training."""

    @abstractmethod
    def finalize(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        """Add its part to a new model."""

    def settings_of(self, model: ModelRecord) -> dict[str, Any]:
        """The options that count new rows as the model's were counted."""
        return {}

    def can_count(self, model: ModelRecord, rows: NewRows) -> bool:
        """Whether `drift` is to aggregate these rows for it."""
        return True

    def takes(self, model: ModelRecord, rows: NewRows, given: ForExtend) -> bool:
        """Whether `extend` is. Refuses rows and options that it cannot serve."""
        return True

    def asked_to_extend(self, given: ForExtend) -> str | None:
        """An option that was given, and that makes no sense for a model without this family."""
        return None

    def has_counted(
        self, model: ModelRecord, counts: CountsRecord, settings: ForExtend
    ) -> bool | None:
        """Whether these counts would add nothing to its part. None leaves that to their values."""
        return None

    def overlaps(self, model: ModelRecord, counts: CountsRecord, settings: ForExtend) -> bool:
        """Whether it knows some of these rows to take the place of counted ones."""
        return False

    @abstractmethod
    def extend(self, extension: Extension) -> Update: ...

    def check_drift(self, model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Findings:
        return Findings()

    def prepare_rows(
        self, model: ModelRecord, frame: Frame, kept: Sequence[str], events: Frame | None
    ) -> tuple[ModelRecord, Frame]:
        """What is to be encoded in place of these. The frame keeps at least the `kept` columns."""
        return model, frame

    def render(
        self, model: ModelRecord, value_names: ValueNames
    ) -> tuple[str, dict[str, Any]] | None:
        """Its section of `inspect`'s page: a template's path in the package, and its variables."""
        return None


def families(wanted: Container[str]) -> list[Family]:
    return [resolve_name(entry.family)() for name, entry in FAMILIES.items() if name in wanted]


def check_counting(settings: Counting) -> None:
    wanted, every = families(settings.features), families(FAMILIES)
    for name in sorted(settings.model_fields_set - {key for f in wanted for key in f.options}):
        if owner := next((family for family in every if name in family.options), None):
            meant = f" For vectors, write {LOOKALIKES[name]}." if name in LOOKALIKES else ""
            raise SettingsError(f"{name} is for {owner.title}. Add --features {owner.name}.{meant}")
    if settings.day_first is not None and not settings.time_column:
        raise SettingsError("day_first is for the dates of time_column. Name that, or drop it.")
    numbers = settings.label, settings.weight, settings.aggregate, settings.bins, settings.numeric
    if settings.decimal and not any(numbers):
        raise SettingsError("decimal is for a label or amounts, and this call reads none. Drop it.")
    check_families(settings)


def check_families(settings: Counting) -> None:
    for family in families(settings.features):
        family.check(settings)
        if family.counts_plain_rows and settings.count_engine == "explode":
            raise SettingsError(
                f"The explode engine counts no {family.title}. Drop --count-engine."
            )


def values_alone(vocabularies: Sequence[Vocabulary], rows: int) -> CountsRecord:
    return CountsRecord(tuple(vocabularies), NO_PAIRS, rows, {}, has_pairs=False)


def has_column(frame: Frame, name: str) -> bool:
    return name.lower() in map(str.lower, frame.columns)


class ValueRef(NamedTuple):
    """The page gives it its name."""

    vocabulary: Vocabulary
    node: int


class ValueTable(NamedTuple):
    column: int
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[ValueRef | str]]
    note: str = ""
