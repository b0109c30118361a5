"""The options, in groups by the step that they steer."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gce_spark._counts.values import MOST_VALUES
from gce_spark._model.layouts import Shape
from gce_spark._model.record import LOGS
from gce_spark._options.kinds import (
    METHODS,
    Bins,
    Classifier,
    Dim,
    Feature,
    LogName,
    Members,
    Method,
    MethodName,
    Names,
    Pair,
    Path,
    assignments,
    crossings,
    pairings,
    split,
    tables_by_name,
)
from gce_spark._values import names
from gce_spark._values.vocabulary import MAX_NODES, Limits

DEFAULT_DIM = 32
_PAPER = {
    "dim": 30,
    "hidden": 64,
    "pad": True,
    "normalization": "row",
    "diagonal": 0.0,
    "init": "random",
    "representation": "assignment",
}


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class OptionGroup(BaseModel):
    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, protected_namespaces=()
    )

    def of(self, group: type[OptionGroup], *, given_only: bool = False) -> dict[str, Any]:
        """The values of one group's options."""
        return self.model_dump(include=set(group.model_fields), exclude_unset=given_only)


class Output(OptionGroup):
    quiet: bool = option(False, "hide progress messages")


class Session(OptionGroup):
    master: str | None = option(
        None, "master URL, when the command starts its own Spark (local[*])"
    )
    driver_memory: str | None = option(
        None,
        "driver memory of that Spark, such as 8g (a third of the machine's)",
        pattern=r"(?i)^\d+[mgt]b?$",
    )
    jars: Path | None = option(
        None, "folder that holds Delta's jars, so that they are not fetched from Maven"
    )
    spark_conf: dict[str, str] = option({}, "extra Spark property, as KEY=VALUE; can be repeated")


class Reading(OptionGroup):
    format: Literal["delta", "table", "parquet", "orc", "csv", "json"] | None = option(
        None, "format of the input (detected)"
    )
    where: str | None = option(
        None, "read only the rows that meet this SQL condition", min_length=1
    )
    version_as_of: int | None = option(None, "Delta version to read (the latest)", ge=0)
    delimiter: str | None = option(None, "CSV separator: one character, '::' or 'tab' (detected)")
    encoding: str | None = option(None, "CSV text encoding (detected)")
    escape: Literal["double", "backslash"] | None = option(
        None, "how a quote is escaped inside a CSV field (detected)"
    )
    header: bool | None = option(None, "whether the CSV has a header row (detected)")
    names: Names | None = option(None, "CSV column names, which replace any header")
    skip_rows: int | None = option(
        None, "number of lines to skip at the top of a CSV (detected)", ge=0
    )
    null_values: Names = option([], "CSV values to read as missing, besides empty ones")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and value != "::" and (len(value) != 1 or value in '"\r\n\\'):
            raise ValueError("give one character, '::' or 'tab'")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            return value and codecs.lookup(value).name
        except LookupError:
            raise ValueError("give an encoding such as utf-8, utf-16 or cp1252") from None


class FrequencyLimits(OptionGroup):
    min_count: PositiveInt | None = option(
        None, "bucket values seen fewer times than this as rare (1; 5 for method entity)"
    )
    max_values: int = option(
        100_000,
        "maximum values per column that get a vector; less frequent ones are bucketed as rare, "
        "and if this is given they get no statistics or affinity either",
        ge=1,
        le=MAX_NODES,
    )
    max_pairs: int = option(
        20_000_000, "maximum co-occurring pairs to keep; the weakest are dropped", ge=1, le=10**9
    )

    @property
    def limits(self) -> Limits:
        return Limits(self.min_count or 1, self.max_values, self.max_pairs)

    @property
    def is_limited(self) -> bool:
        """Whether the user has asked for rare values. No default changes a label's features."""
        return (self.min_count or 1) > 1 or "max_values" in self.model_fields_set


class FeatureOptions(OptionGroup):
    features: Annotated[list[Feature], BeforeValidator(split)] = option(
        [],
        "features to produce: any of embedding vectors, statistics (target and count encoding), "
        "temporal (the same from earlier periods alone), affinity (a value's response to values "
        "like the other) and logs; by default they follow from label and time_column, or from the "
        "counts",
        min_length=1,
    )
    task: Literal["auto", "classification", "regression"] = option(
        "auto", "whether the label is a class or a number"
    )

    @property
    def names_features(self) -> bool:
        return "features" in self.model_fields_set

    def default_features(self, features: Sequence[str]) -> None:
        if not self.names_features:
            vars(self)["features"] = list(features)  # So that it does not count as given.

    @property
    def wants_vectors(self) -> bool:
        return "vectors" in self.features

    @property
    def trains_vectors(self) -> bool:
        """By `method`. Affinity that is asked for needs them too, but gives none of them."""
        return self.wants_vectors or ("affinity" in self.features and self.names_features)


class Timing(OptionGroup):
    time_column: str | None = option(
        None,
        "column with each row's time, for temporal features and half_life; evaluate uses it to "
        "train on earlier rows and test on later ones",
    )
    day_first: bool | None = option(
        None, "whether a date such as 03/04/2024 starts with its day (told from the column)"
    )


class TemporalOptions(OptionGroup):
    period: Literal["hour", "day", "week"] = option(
        "day", "the steps that time is cut into; a plain number has one period to each unit"
    )
    time_zone: str = option("UTC", "the zone whose clock the periods follow, if not a column's own")
    half_lives: Annotated[list[PositiveFloat], BeforeValidator(split)] = option(
        [1.0, 7.0, 28.0],
        "the ages, in periods, at which an event counts half; for logs the default is 7,28,90",
        min_length=1,
        max_length=16,
    )
    delay: int = option(0, "how many periods a label takes to be known", ge=0, le=10**9)
    label_time: str | None = option(
        None, "column with the time at which each label became known; where it is null, delay holds"
    )
    aggregate: Names = option(
        [], "numeric columns that get decayed means and sums; in logs they are chosen"
    )

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        try:
            return value if value == "UTC" else ZoneInfo(value).key
        except (KeyError, ValueError, OSError):
            raise ValueError("give a zone's name, such as UTC or America/New_York") from None


class Logs(OptionGroup):
    logs: Annotated[dict[LogName, Any], BeforeValidator(tables_by_name)] = option(
        {},
        "tables of events that give each key features of its past, as NAME=TABLE; can be repeated",
    )


class Counting(FrequencyLimits, FeatureOptions, Timing, TemporalOptions, Logs):
    count_engine: Literal["auto", "arrow", "explode"] = option(
        "auto", "how Spark counts pairs: in Arrow batches, or with the slower explode"
    )
    label: str | None = option(None, "column to predict; it is never embedded")
    decimal: Literal["point", "comma"] | None = option(
        None, "decimal mark of amounts and labels that are text (told from the column)"
    )
    numeric: Names = option(
        [], "numeric input columns for method entity and for evaluate; they are never embedded"
    )
    group_by: Names = option(
        [], "columns that identify a basket; values co-occur if their rows are in the same basket"
    )
    max_group_size: int = option(
        500,
        "maximum values of one basket or row that form pairs; a larger one is sampled",
        ge=2,
        le=10_000,
    )
    weight: str | None = option(None, "column that holds each row's weight")
    half_life: float | None = option(
        None,
        "age at which a row's weight is halved, in days, or "
        "in the unit of a time that is a plain number",
        gt=0,
    )
    bins: Annotated[dict[str, Bins | list[float]], BeforeValidator(assignments)] = option(
        {},
        "numeric columns to bin and embed: a number of quantile bins, as price=16, or a list of "
        "edges",
    )
    id_column: Names = option(
        [],
        "column, or columns, with an id of each row, by which the model knows what it has counted",
    )
    fold_by: Names = option(
        [], "columns whose hash assigns a row to a cross-fitting fold (id_column, if there is one)"
    )
    groups: Annotated[list[Members], BeforeValidator(crossings)] | None = option(
        None,
        "crosses of two or three columns that get statistics or temporal features, as a*b,a*b*c, "
        "or none (chosen automatically and printed)",
    )
    affinity_pairs: Annotated[list[Members], BeforeValidator(crossings)] | None = option(
        None,
        "pairs of columns that get affinity features, as user*item (those that lower the "
        "out-of-fold error)",
        min_length=1,
    )
    profiles: Annotated[list[Pair], BeforeValidator(pairings)] | None = option(
        None,
        "keys to describe by the mean vector of a column's earlier values, as customer:product, or "
        "none (chosen automatically in each log, and printed)",
    )

    def model_post_init(self, context: Any) -> None:
        if self.logs or self.profiles:
            own = self.features if self.names_features else ["temporal"] * bool(self.label)
            vars(self)["features"] = list(dict.fromkeys([*own, LOGS]))
        elif not self.label or self.options_of_vectors:
            self.default_features(["vectors"])
        else:
            self.default_features(["temporal"] if self.time_column else ["statistics", "affinity"])

    @property
    def limits(self) -> Limits:
        """`min_count` alone leaves a model without vectors all the values that reach it."""
        if self.is_limited and not (self.wants_vectors or "max_values" in self.model_fields_set):
            return super().limits._replace(max_values=MOST_VALUES)
        return super().limits

    @property
    def options_of_vectors(self) -> list[str]:
        """Those that were given, and that say that vectors are meant."""
        training = Training.model_fields.keys() - {"seed", "device", "memory_limit"}
        own = {*training, "group_by", "max_group_size", "weight", "half_life"}
        return sorted(own & self.model_fields_set)

    @property
    def is_timed(self) -> bool:
        """Whether counting reads `time_column`."""
        return bool(self.half_life) or bool({"temporal", LOGS} & set(self.features))


class Training(OptionGroup):
    method: MethodName = option("diffpool", "algorithm that learns the vectors")
    preset: Literal["paper"] | None = option(None, "take the defaults from the AutoDIFFPool paper")
    dim: Annotated[Dim | dict[str, Dim], BeforeValidator(assignments)] = option(
        DEFAULT_DIM, "maximum vector size per column; 8,sku=32 gives sku 32 and the others 8"
    )
    pad: bool = option(False, "pad every column's vector with zeros to the full dim")
    seed: int = option(0, "seed for all random choices", ge=0, lt=2**32)
    normalization: Literal["lift", "surprise", "log", "ppmi", "row", "symmetric"] = option(
        "lift",
        "how co-occurrence counts become edge weights; the default is surprise with group_by",
    )
    diagonal: float = option(
        0.1, "weight of a value's own count, on the diagonal of the graph", ge=0
    )
    representation: Literal["logits", "assignment"] = option(
        "logits", "whether diffpool outputs its logits or its soft cluster assignment"
    )
    loss: Literal["smoothed", "likelihood", "reconstruction"] | None = option(
        None,
        "loss that diffpool minimises (smoothed; reconstruction with a random init or an "
        "assignment as output)",
    )
    init: Literal["spectral", "random"] = option("spectral", "how diffpool is initialised")
    hidden: int | None = option(
        None, "hidden layer width (twice dim; 64 for method entity)", ge=2, le=2048
    )
    epochs: PositiveInt | None = option(None, "number of training epochs (depends on the method)")
    learning_rate: float | None = option(None, "learning rate (depends on the method)", gt=0)
    device: Literal["auto", "cpu", "cuda"] = option("auto", "device that torch trains on")
    memory_limit: float | None = option(
        None, "memory that training may use, in GB (all that is free)", gt=0
    )
    sample_rows: PositiveInt = option(
        500_000, "maximum rows to sample for entity, word2vec and evaluate"
    )
    batch_size: PositiveInt | None = option(
        None, "batch size, in rows for entity and in values for diffpool (depends on the method)"
    )
    walks: PositiveInt = option(200, "number of node2vec walks from each value")
    walk_length: int = option(20, "number of steps in a node2vec walk", ge=2, le=10_000)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {**_PAPER, **given} if given.get("preset") == "paper" else given

    @model_validator(mode="after")
    def _fits_the_method(self) -> Training:
        if self.representation == "assignment":
            if not self.entry.pools:
                raise ValueError(
                    "The paper preset and representation 'assignment' are for method diffpool, "
                    f"not {self.method}. Drop one or the other"
                )
            if self.loss in ("smoothed", "likelihood"):
                raise ValueError("Representation 'assignment' needs loss 'reconstruction'")
            if isinstance(self.dim, dict) or self.dim < 2:
                raise ValueError("Representation 'assignment' needs one dim, of at least 2")
        return self

    @property
    def by_likelihood(self) -> bool:
        plain = self.representation == "logits" and self.init == "spectral"
        return self.loss in ("smoothed", "likelihood") or (self.loss is None and plain)

    @property
    def is_smoothed(self) -> bool:
        return self.entry.pools and self.by_likelihood and self.loss != "likelihood"

    @property
    def entry(self) -> Method:
        return METHODS[self.method]

    @property
    def options_in_use(self) -> set[str]:
        used = {"method", "preset", "dim", "pad", "seed", *self.entry.takes}
        on_all_edges = self.entry.pools and not self.by_likelihood
        return used - {"batch_size"} if on_all_edges else used

    def normalization_for(self, counted: dict[str, Any]) -> str:
        """Its default depends on the settings that the counts were made with."""
        by_default = "normalization" not in self.model_fields_set
        return "surprise" if by_default and counted.get("group_by") else self.normalization

    def dims_of(self, columns: Sequence[str]) -> list[int]:
        given = self.dim if isinstance(self.dim, dict) else {"*": self.dim}
        dims = [given.get("*", DEFAULT_DIM)] * len(columns)
        for name in given.keys() - {"*"}:
            dims[names.position(name, columns)] = given[name]
        return dims


class Saving(OptionGroup):
    overwrite_model: bool = option(False, "replace the folder's model if it is a different one")
    keep_versions: int | None = option(
        None, "maximum model versions to keep in the folder's history (100)", ge=1
    )


class Extending(OptionGroup):
    anchor: float = option(
        1.0,
        "share of each existing vector to keep; below 1, vectors move and a new embedding space "
        "starts",
        ge=0,
        le=1,
    )
    on_overlap: Literal["error", "replace", "add"] = option(
        "error", "without id_column, what to do with other rows of a period that has been counted"
    )


class Encoding(Logs):
    encode_engine: Literal["auto", "arrow", "pandas"] = option(
        "auto", "kind of UDF that Spark encodes with"
    )
    output_column: str = option(
        "embedding", "name of the output column, or prefix if there are several", min_length=1
    )
    layout: Literal["array", "columns", "flat", "vector", "packed", "ids"] = option(
        "array", "how the features are arranged in output columns"
    )
    dtype: Literal["float32", "float16"] = option("float32", "float type for layout packed")
    model_column: str | None = option(
        None, "add a column of this name that holds the model's id", min_length=1
    )
    keep: Names | None = option(None, "input columns to copy to the output (all)")
    cross_fit: bool | None = option(
        None,
        "use out-of-fold statistics: true for rows that the model counted, false for any others "
        "(told from the rows' ids, or else from the rows as a whole)",
    )

    @model_validator(mode="after")
    def _halves_are_packed(self) -> Encoding:
        if self.dtype != "float32" and self.layout != "packed":
            raise ValueError(f"dtype {self.dtype} needs layout 'packed': Spark has no such type")
        return self

    @property
    def shape(self) -> Shape:
        return Shape(self.layout, self.output_column, self.dtype, self.model_column)


class Writing(OptionGroup):
    mode: Literal["error", "append", "overwrite", "ignore"] | None = option(
        None, "what to do if the table already exists (error)"
    )
    replace_where: str | None = option(
        None, "overwrite only the rows that meet this SQL condition", min_length=1
    )
    partition_by: Names | None = option(None, "partition columns (those of the existing table)")
    run_id: str | None = option(
        None, "id that makes an append idempotent: a repeat is skipped", min_length=1
    )
    batch_id: int | None = option(
        None,
        "number of a batch in the stream named by run_id; it is skipped if this or a later batch "
        "was written",
        ge=0,
        lt=2**31,
    )
    allow_sibling: bool = option(
        False,
        "write even if the table has rows from another lineage of extensions, whose new values "
        "have different vectors",
    )
    write_engine: Literal["auto", "direct", "spark"] = option(
        "auto",
        "what writes the data files: pyarrow on the executors (direct), or Spark; auto uses "
        "direct where that is safe",
    )
    allow_empty: bool = option(False, "let an empty input erase the table or partition")
    max_unseen_rate: float | None = option(
        None, "fail if any column's share of unseen values is above this", ge=0, le=1
    )
    retries: int = option(8, "number of retries after a commit conflict", ge=0, le=100)

    @model_validator(mode="after")
    def _one_mode(self) -> Writing:
        if self.replace_where and self.mode not in (None, "overwrite"):
            raise ValueError(f"replace_where overwrites rows, so drop mode {self.mode!r}")
        if self.batch_id is not None and not (self.run_id and self.mode == "append"):
            raise ValueError("batch_id needs mode 'append', and a run_id that names the stream")
        return self

    @property
    def is_partial(self) -> bool:
        """Whether rows that are in the table stay there."""
        return self.mode == "append" or bool(self.replace_where)

    @property
    def is_repeatable(self) -> bool:
        """Overwrites need no run id: doing one twice does no harm, and may be meant."""
        return bool(self.run_id) and self.mode != "overwrite" and not self.replace_where


class NeighborSearch(OptionGroup):
    relation: Literal["similar", "together"] = option(
        "similar",
        "rank by vector similarity in a model, or by co-occurrence in counts, whose default is "
        "together",
    )
    rank_by: Literal["lift", "confidence", "count"] = option(
        "lift", "for relation together, the measure that orders the neighbours and is their score"
    )
    k: int = option(10, "number of neighbours for each value", ge=1, le=1_000)
    min_count: PositiveInt = option(1, "leave out values seen fewer times than this")
    min_together: float | None = option(
        None, "for relation together, leave out pairs seen fewer times than this", ge=0
    )
    search: Literal["auto", "exact", "index"] = option(
        "auto",
        "how similar values are found; auto is exact up to 200,000 values and uses an approximate"
        " index above that",
    )


class Exporting(OptionGroup):
    format: Literal["delta", "parquet"] | None = option(
        None, "format of the output (parquet if its name ends in .parquet, otherwise delta)"
    )
    mode: Literal["error", "overwrite"] = option("error", "what to do if the output already exists")


class LookupTable(OptionGroup):
    unit: bool = option(False, "scale each value's vector to length 1")
    typed: bool = option(
        False, "also write each value in its source type, in columns such as value_bigint"
    )
    with_ids: bool = option(False, "add the integer id that each value has in layout ids")
    flat: bool = option(False, "have the join give each float as a column, under its own name")
    dialect: Literal["spark", "duckdb"] = option("spark", "SQL dialect of the join that is printed")


class Aligning(OptionGroup):
    align: bool = option(
        False, "rotate the later model's vectors onto the earlier one's before comparing"
    )


class Drifting(OptionGroup):
    max_unseen: float = option(
        0.01,
        "advise extend if a column's share of unseen values exceeds the expected share by more "
        "than this",
        ge=0,
        le=1,
    )
    max_distance: float = option(
        0.3,
        "advise refit if a column's value frequencies shifted by more than this beyond chance; a "
        "model without vectors gets extend",
        ge=0,
        le=1,
    )
    min_pairs: float = option(
        0.5,
        "advise refit if a column's co-occurrence score is below this, where 1 is unchanged and 0"
        " is unrelated to the fit",
        ge=0,
        le=1,
    )
    max_label_shift: float = option(
        0.25,
        "advise extend if a column's label rates moved by more than this many standard deviations",
        ge=0,
    )


class Evaluating(Timing):
    methods: Annotated[list[MethodName], BeforeValidator(split)] | None = option(
        None, "methods to compare (only the one in method)", min_length=1
    )
    classifiers: Annotated[list[Classifier], BeforeValidator(split)] = option(
        ["linear", "lightgbm"],
        "downstream models that score each encoding; the default adds catboost if it is installed",
        min_length=1,
    )
    dims: Annotated[list[Dim], BeforeValidator(split)] | None = option(
        None, "vector sizes to compare (only the one in dim)", min_length=1
    )
    folds: int = option(5, "number of cross-validation folds", ge=2, le=100)
