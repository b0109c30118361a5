"""What a competent user would write without this package."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import OneHotEncoder, StringIndexer, Word2Vec
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import gce_spark as gce


def to_noop(df: DataFrame) -> None:
    df.write.format("noop").mode("overwrite").save()


def scalar_pandas_udf(df: DataFrame, model: gce.Model) -> Callable[[DataFrame], DataFrame]:
    """Broadcast tables, one vectorised lookup for each column, and the same output."""
    frames = map(model.vectors, model.columns)
    tables = df.sparkSession.sparkContext.broadcast(
        [(pd.Index(frame["value"]), np.stack(frame["vector"])) for frame in frames]
    )

    @F.pandas_udf("array<float>")
    def embed(*columns: pd.Series) -> pd.Series:
        pairs = zip(tables.value, columns, strict=True)
        parts = [matrix[index.get_indexer(column)] for (index, matrix), column in pairs]
        return pd.Series(list(np.hstack(parts)))

    return lambda rows: rows.withColumn("embedding", embed(*model.columns))


def one_hot(df: DataFrame) -> PipelineModel:
    indices, vectors = ([f"{name}_{end}" for name in df.columns] for end in ("index", "hot"))
    indexer = StringIndexer(inputCols=df.columns, outputCols=indices, handleInvalid="keep")
    return Pipeline(stages=[indexer, OneHotEncoder(inputCols=indices, outputCols=vectors)]).fit(df)


def word2vec(df: DataFrame) -> None:
    words = F.array(*(F.concat(F.lit(f"{name}="), name) for name in df.columns))
    Word2Vec(
        inputCol="words",
        vectorSize=32,
        minCount=1,
        windowSize=len(df.columns),
        maxIter=1,
        numPartitions=df.sparkSession.sparkContext.defaultParallelism,
    ).fit(df.select(words.alias("words")))
