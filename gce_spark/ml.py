"""A pyspark.ml stage, for `Pipeline` and `CrossValidator`, on classic Spark and on Connect.

Pipeline(stages=[CategoricalEmbedder(inputCols=["sku", "shop"]), LogisticRegression()])
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gce_spark as gce
from gce_spark._api.folding import knows_rows
from gce_spark._api.loading import open_model
from gce_spark._frames.frame import frame_of
from gce_spark._host.environment import require, version_of
from gce_spark._options.calls import ForFit, build, describe_option
from gce_spark._options.kinds import split
from gce_spark.errors import SettingsError

require("pyspark", "local", "gce_spark.ml")

from pyspark.ml import Estimator, Model  # noqa: E402
from pyspark.ml.param import Param, Params, TypeConverters  # noqa: E402
from pyspark.ml.param.shared import HasInputCols, HasLabelCol, HasOutputCol, HasSeed  # noqa: E402
from pyspark.ml.util import (  # noqa: E402
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
)
from pyspark.sql import DataFrame  # noqa: E402

__all__ = ["CategoricalEmbedder", "CategoricalEmbedderModel"]

_CHUNK_BYTES = 4 << 20
_OPTIONS = {"seed": "seed"}  # for each param, the option of `gce_spark.fit` that it stands for
_CONVERTERS: dict[type, Any] = {
    str: TypeConverters.toString,
    int: TypeConverters.toInt,
    float: TypeConverters.toFloat,
    bool: TypeConverters.toBoolean,
    list: TypeConverters.toListString,
    list[float]: TypeConverters.toListFloat,
    dict: TypeConverters.identity,
}


def _param(name: str, doc: str, kind: type) -> Param[Any]:
    return Param(Params._dummy(), name, doc, _CONVERTERS[kind])


def _option(name: str, kind: type, option: str | None = None) -> Param[Any]:
    """A param that is described as its option is. That has the same name, unless it is given."""
    _OPTIONS[name] = option or re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)
    return _param(name, describe_option(ForFit.model_fields[_OPTIONS[name]]), kind)


class _Writer(DefaultParamsWriter):
    """Writes through Spark, so that a path means what it does for every other stage."""

    def save(self, path: str) -> None:
        if self.shouldOverwrite:  # The inherited way needs the JVM, which Connect lacks.
            self.sparkSession.range(0, numPartitions=1).write.mode("overwrite").json(path)
        self.saveImpl(path)

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        if isinstance(self.instance, CategoricalEmbedderModel):
            with tempfile.TemporaryDirectory() as folder:
                self.instance.model.save(f"file:{folder}")
                chunks = [
                    (file.name, at, content[at : at + _CHUNK_BYTES])
                    for file in Path(folder).iterdir()
                    for content in [file.read_bytes()]
                    for at in range(0, len(content), _CHUNK_BYTES)
                ]
            frame = self.sparkSession.createDataFrame(chunks, "file string, at long, bytes binary")
            frame.write.parquet(f"{path}/data")


class _Reader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        """A stage that an earlier release saved may have params that are gone."""
        saved = self.loadMetadata(
            path, self.sparkSession if version_of("pyspark") >= (4,) else self.sc
        )
        stage = resolve_name(saved["class"])()._resetUid(saved["uid"])
        for key in ("paramMap", "defaultParamMap"):
            saved[key] = {name: own for name, own in saved[key].items() if stage.hasParam(name)}
        self.getAndSetParams(stage, saved)
        if isinstance(stage, CategoricalEmbedderModel):
            with tempfile.TemporaryDirectory() as folder:
                for name, _, chunk in sorted(
                    self.sparkSession.read.parquet(f"{path}/data").collect()
                ):
                    with Path(folder, Path(name).name).open("ab") as file:
                        file.write(chunk)
                stage._model = gce.load(folder)
        return stage


class _Stage(HasInputCols, HasOutputCol, MLWritable, MLReadable[Any]):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(outputCol="features")

    def setOutputCol(self, value: str) -> Any:
        return self._set(outputCol=value)

    def write(self) -> _Writer:
        return _Writer(self)

    @classmethod
    def read(cls) -> _Reader:
        return _Reader(cls)  # type: ignore[arg-type]


class CategoricalEmbedder(Estimator["CategoricalEmbedderModel"], _Stage, HasLabelCol, HasSeed):
    """Fits `gce_spark.fit` on `inputCols`. Its model adds `outputCol`, a Spark ML vector.

    Missing and unseen values get vectors too, so there is no `handleInvalid`. `labelCol` is the
    label if it is set, or if the frame has a column `label`. `numericCols` serves method entity.
    Other params are the options of the same names.
    """

    folder = _param("folder", "where to save the model, and any sums too large for the driver", str)
    method = _option("method", str)
    dim = _option("dim", int)
    pad = _option("pad", bool)
    minCount = _option("minCount", int)
    maxValues = _option("maxValues", int)
    maxPairs = _option("maxPairs", int)
    normalization = _option("normalization", str)
    epochs = _option("epochs", int)
    device = _option("device", str)
    numericCols = _option("numericCols", list, "numeric")
    features = _option("features", list)
    idCols = _option("idCols", list, "id_column")
    foldBy = _option("foldBy", list)
    groups = _option("groups", list)
    affinityPairs = _option("affinityPairs", list)
    task = _option("task", str)
    groupBy = _option("groupBy", list)
    weightCol = _option("weightCol", str, "weight")
    timeCol = _option("timeCol", str, "time_column")
    dayFirst = _option("dayFirst", bool)
    decimal = _option("decimal", str)
    halfLife = _option("halfLife", float)
    bins = _option("bins", dict)
    loss = _option("loss", str)
    period = _option("period", str)
    timeZone = _option("timeZone", str)
    halfLives = _option("halfLives", list[float])
    delay = _option("delay", int)
    labelTimeCol = _option("labelTimeCol", str, "label_time")
    aggregateCols = _option("aggregateCols", list, "aggregate")

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(method="diffpool", dim=32, pad=False, seed=0, device="auto")
        self.setParams(**params)

    def setParams(self, **params: Any) -> CategoricalEmbedder:
        known = [param.name for param in self.params]
        for name in params.keys() - set(known):
            raise SettingsError(f"There is no param {name!r}. The params are: {', '.join(known)}.")
        lists = (p.name for p in self.params if p.typeConverter is TypeConverters.toListString)
        for name in params.keys() & set(lists):
            params[name] = split(params[name])  # Any sequence of names, as everywhere.
        return self._set(**params)

    def setInputCols(self, value: list[str]) -> CategoricalEmbedder:
        return self.setParams(inputCols=value)

    def setLabelCol(self, value: str) -> CategoricalEmbedder:
        return self._set(labelCol=value)

    def setSeed(self, value: int) -> CategoricalEmbedder:
        return self._set(seed=value)

    def setDim(self, value: int) -> CategoricalEmbedder:
        return self._set(dim=value)

    def getDim(self) -> int:
        return self.getOrDefault(self.dim)

    def setMethod(self, value: str) -> CategoricalEmbedder:
        return self._set(method=value)

    def getMethod(self) -> str:
        return self.getOrDefault(self.method)

    def _fit(self, dataset: DataFrame) -> CategoricalEmbedderModel:
        if not self.isDefined("inputCols"):
            raise SettingsError("Name the categorical columns in inputCols.")
        options = {key: self.getOrDefault(p) for p, key in _OPTIONS.items() if self.isSet(p)}
        if self.isSet("labelCol") or self.getLabelCol() in dataset.columns:
            settings = build(ForFit, options | {"label": self.getLabelCol()})
            if settings.entry.supervised or settings.features != ["vectors"]:
                options["label"] = settings.label
        if self.isSet("folder"):
            options |= {"model": self.getOrDefault(self.folder), "overwrite_model": True}
        model = gce.fit(dataset, self.getInputCols(), quiet=True, **options)
        stage = CategoricalEmbedderModel(model).setOutputCol(self.getOutputCol())
        stage._counted = dataset
        return stage


class CategoricalEmbedderModel(Model, _Stage):
    """A fitted stage. `CategoricalEmbedderModel(gce.load(path))` wraps a saved model.

    With `idCols`, each row that was counted gets out-of-fold statistics. Otherwise the very frame
    that the stage was fitted on does, which is what a Pipeline hands to its next stage, and a
    stream never does. Other frames are judged as `encode` judges them, unless `crossFit` is set.

    Temporal features come from the periods that the model has counted, and from those of a log
    that is given to `setEvents`.
    """

    crossFit = _param("crossFit", "whether the rows were counted", bool)

    def __init__(self, model: gce.Model | None = None) -> None:
        super().__init__()
        self._model = model
        self._counted: DataFrame | None = None
        self._events: DataFrame | None = None
        if model is not None:
            self._set(inputCols=model.columns)

    @property
    def model(self) -> gce.Model:
        if self._model is None:
            raise SettingsError("This stage has no model. Fit a CategoricalEmbedder, or pass one.")
        return self._model

    def _transform(self, dataset: DataFrame) -> DataFrame:
        cross_fit = self.getOrDefault(self.crossFit) if self.isDefined("crossFit") else None
        record, counted = open_model(self.model), self._counted
        is_counted = counted is not None and (dataset is counted or dataset.sameSemantics(counted))
        has_ids = knows_rows(record, frame_of(dataset, streaming=True))
        if (
            cross_fit is None
            and record.cross_fits
            and not has_ids
            and (is_counted or dataset.isStreaming)
        ):
            cross_fit = is_counted
        return gce.encode(
            dataset,
            self.model,
            layout="vector",
            output_column=self.getOutputCol(),
            cross_fit=cross_fit,
            events=self._events,
        )

    def setCrossFit(self, value: bool) -> CategoricalEmbedderModel:
        return self._set(crossFit=value)

    def setEvents(self, value: DataFrame | None) -> CategoricalEmbedderModel:
        """The log that rows are backfilled from. It is not saved with the stage."""
        self._events = value
        return self
