"""The options, in groups by the step that they steer."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from gce_spark._model.layouts import Shape
from gce_spark._options.kinds import (
    Bins,
    Classifier,
    Dim,
    Feature,
    Members,
    MethodName,
    Names,
    Path,
    assignments,
    crossings,
    split,
)
from gce_spark._options.methods import METHODS, Method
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
    quiet: bool = option(False, "show no progress")


class Session(OptionGroup):
    master: str | None = option(None, "master of a Spark that the tool starts (local[*])")
    driver_memory: str | None = option(
        None, "its memory, such as 8g (a third of this machine's)", pattern=r"(?i)^\d+[mgt]b?$"
    )
    jars: Path | None = option(None, "folder of Delta's jars, used instead of Maven")
    spark_conf: dict[str, str] = option({}, "a further Spark property, as KEY=VALUE; repeatable")


class Reading(OptionGroup):
    format: Literal["delta", "table", "parquet", "orc", "csv", "json"] | None = option(
        None, "the input's format (detected)"
    )
    where: str | None = option(None, "SQL condition that rows must meet", min_length=1)
    version_as_of: int | None = option(None, "Delta version to read (the latest)", ge=0)
    delimiter: str | None = option(None, "CSV separator: a character, or 'tab' (detected)")
    encoding: str | None = option(None, "CSV text encoding (detected)")
    escape: Literal["double", "backslash"] | None = option(
        None, "how CSV cells write a quote (detected)"
    )
    header: bool | None = option(None, "whether the CSV has a header row (detected)")
    names: Names | None = option(None, "CSV column names, in place of any header")
    skip_rows: int | None = option(None, "CSV lines above the table (detected)", ge=0)
    null_values: Names = option([], "CSV cells that mean missing, besides empty ones")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and (len(value) != 1 or value in '"\r\n\\'):
            raise ValueError("give one character, or 'tab'")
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
        None, "values seen fewer times are rare (1; for entity, 5)"
    )
    max_values: int = option(100_000, "most values a column; the rest are rare", ge=1, le=MAX_NODES)
    max_pairs: int = option(20_000_000, "most pairs; past it the weakest go", ge=1, le=10**9)

    @property
    def limits(self) -> Limits:
        return Limits(self.min_count or 1, self.max_values, self.max_pairs)


class FeatureOptions(OptionGroup):
    features: Annotated[list[Feature], BeforeValidator(split)] = option(
        ["vectors"], "what the model gives; train's default is all that was counted", min_length=1
    )
    task: Literal["auto", "classification", "regression"] = option("auto", "the kind of label")
    max_cells: int = option(
        3_000_000, "most cells of statistics; past it the rarest go", ge=1, le=10**8
    )

    @property
    def wants_vectors(self) -> bool:
        return "vectors" in self.features

    @property
    def wants_statistics(self) -> bool:
        return "statistics" in self.features


class Timing(OptionGroup):
    time_column: str | None = option(
        None, "each row's time; evaluate trains on earlier rows and tests on later ones"
    )


class Counting(FrequencyLimits, FeatureOptions, Timing):
    count_engine: Literal["auto", "arrow", "explode"] = option("auto", "how Spark counts")
    label: str | None = option(None, "the column to predict; it is never embedded")
    numeric: Names = option([], "numeric columns, for entity and evaluate; never embedded")
    group_by: Names = option([], "values occur together in rows that share these columns")
    max_group_size: int = option(
        500, "most values of a group or row that form pairs", ge=2, le=10_000
    )
    weight: str | None = option(None, "column of each row's weight")
    half_life: float | None = option(
        None, "age at which a row counts half: in days, or time_column's own unit", gt=0
    )
    bins: Annotated[dict[str, Bins | list[float]], BeforeValidator(assignments)] = option(
        {}, "numeric columns to embed by quantile bins, as price=16; or a list of edges"
    )
    fold_by: Names = option([], "columns whose hash gives a row's fold (the categorical ones)")
    groups: Annotated[list[Members], BeforeValidator(crossings)] | None = option(
        None, "pairs and triples with statistics, as a*b,a*b*c; or none (chosen, and printed)"
    )


class Training(OptionGroup):
    method: MethodName = option("diffpool", "how vectors are learned")
    preset: Literal["paper"] | None = option(None, "start from the paper's settings")
    dim: Annotated[Dim | dict[str, Dim], BeforeValidator(assignments)] = option(
        DEFAULT_DIM, "most dimensions a column; for single columns, as 8,sku=32"
    )
    pad: bool = option(False, "give every column its full dim, padded with zeros")
    seed: int = option(0, "seed of all random choices", ge=0, lt=2**32)
    normalization: Literal["lift", "surprise", "log", "ppmi", "row", "symmetric"] = option(
        "lift", "how counts become edge weights; with group_by, surprise"
    )
    diagonal: float = option(0.1, "weight of a value's own count in the graph", ge=0)
    representation: Literal["logits", "assignment"] = option("logits", "what diffpool outputs")
    loss: Literal["likelihood", "reconstruction"] | None = option(
        None,
        "what diffpool trains on (likelihood; from a random start, reconstruction)",
    )
    init: Literal["spectral", "random"] = option("spectral", "where diffpool starts")
    hidden: int | None = option(None, "hidden width (twice dim; for entity, 64)", ge=2, le=2048)
    epochs: PositiveInt | None = option(None, "training epochs (set by the method)")
    learning_rate: float | None = option(None, "step size (set by the method)", gt=0)
    device: Literal["auto", "cpu", "cuda"] = option("auto", "where torch trains")
    memory_limit: float | None = option(None, "GB that training may use (what is free)", gt=0)
    sample_rows: PositiveInt = option(500_000, "most rows for entity, word2vec and evaluate")
    batch_size: PositiveInt | None = option(
        None, "rows for entity, or values for diffpool, in a batch (set by the method)"
    )
    walks: PositiveInt = option(200, "node2vec walks from each value")
    walk_length: int = option(20, "node2vec steps in a walk", ge=2, le=10_000)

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
            if self.loss == "likelihood":
                raise ValueError("Representation 'assignment' needs loss 'reconstruction'")
            if isinstance(self.dim, dict) or self.dim < 2:
                raise ValueError("Representation 'assignment' needs one dim, of at least 2")
        return self

    @property
    def by_likelihood(self) -> bool:
        plain = self.representation == "logits" and self.init == "spectral"
        return self.loss == "likelihood" or (self.loss is None and plain)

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
    overwrite_model: bool = option(False, "replace a different model in the folder")
    keep_versions: int | None = option(None, "most models in the folder's history (100)", ge=1)


class Extending(OptionGroup):
    anchor: float = option(
        1.0, "share of an old vector kept; below 1 starts a new space", ge=0, le=1
    )
    refresh: Literal["add", "replace", "keep"] = option(
        "add", "what the new rows do to the model's statistics"
    )
    remember: bool = option(
        True, "add the rows to the model's value counts; turn it off if they overlap earlier ones"
    )


class Encoding(OptionGroup):
    encode_engine: Literal["auto", "arrow", "pandas"] = option("auto", "how Spark encodes")
    output_column: str = option("embedding", "name, or prefix, of the output", min_length=1)
    layout: Literal["array", "columns", "flat", "vector", "packed", "ids"] = option(
        "array", "the output's shape"
    )
    dtype: Literal["float32", "float16"] = option("float32", "of the floats in layout packed")
    model_column: str | None = option(None, "add a column with the model's id", min_length=1)
    keep: Names | None = option(None, "input columns to carry over (all)")
    cross_fit: bool | None = option(
        None, "whether these rows were counted; a model with statistics must be told"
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
        None, "what to do if the table exists (error)"
    )
    replace_where: str | None = option(None, "replace only the rows that meet this", min_length=1)
    partition_by: Names | None = option(None, "partition columns (the table's own)")
    run_id: str | None = option(None, "a repeated append with this id is skipped", min_length=1)
    batch_id: int | None = option(
        None, "with run_id, a stream's batch: this and earlier ones are skipped", ge=0, lt=2**31
    )
    allow_sibling: bool = option(
        False, "write beside rows of a model that placed new values differently"
    )
    write_engine: Literal["auto", "direct", "spark"] = option(
        "auto", "who writes the files: the executors' pyarrow where that is safe, or Spark"
    )
    allow_empty: bool = option(False, "let an empty input wipe the table or partition")
    max_unseen_rate: float | None = option(
        None, "fail if a column's share of unseen values is higher", ge=0, le=1
    )
    retries: int = option(8, "further tries after a commit conflict", ge=0, le=100)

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
        "similar", "nearest by a model's vectors, or most often together, by lift, in counts"
    )
    k: int = option(10, "neighbours for each value", ge=1, le=1_000)
    min_count: PositiveInt = option(1, "values seen fewer times are left out")
    min_together: float | None = option(
        None, "for together: pairs seen fewer times are left out", ge=0
    )
    search: Literal["auto", "exact", "index"] = option(
        "auto", "for similar: exact up to 200,000 values, then through an index"
    )


class Exporting(OptionGroup):
    format: Literal["delta", "parquet"] | None = option(
        None, "parquet if the output ends in .parquet, else delta"
    )
    mode: Literal["error", "overwrite"] = option("error", "what to do if the output exists")


class LookupTable(OptionGroup):
    unit: bool = option(False, "scale each value's vector to length 1")
    typed: bool = option(False, "add each key in its source's type, as value_bigint and so on")
    with_ids: bool = option(False, "add each value's number in layout ids")
    dialect: Literal["spark", "duckdb"] = option("spark", "of the join that is printed")


class Aligning(OptionGroup):
    align: bool = option(False, "turn the later model's axes onto the earlier one's first")


class Drifting(OptionGroup):
    max_unseen: float = option(
        0.01, "extend if a column's unseen share passes what chance gives by this", ge=0, le=1
    )
    max_distance: float = option(
        0.3, "refit, or extend statistics, if its distance passes chance by this", ge=0, le=1
    )
    min_pairs: float = option(
        0.5, "refit if less than this share of its values' co-occurrences still hold", ge=0, le=1
    )
    max_label_shift: float = option(
        0.25, "extend if its label rates moved by more standard deviations", ge=0
    )


class Evaluating(Timing):
    methods: Annotated[list[MethodName], BeforeValidator(split)] | None = option(
        None, "methods to compare (method alone)", min_length=1
    )
    classifiers: Annotated[list[Classifier], BeforeValidator(split)] = option(
        ["linear", "lightgbm"],
        "models to score them under; catboost too, if installed",
        min_length=1,
    )
    dims: Annotated[list[Dim], BeforeValidator(split)] | None = option(
        None, "dimensions to sweep (dim alone)", min_length=1
    )
    folds: int = option(5, "cross-validation folds", ge=2, le=100)
