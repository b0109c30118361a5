"""diff and inspect: what can be told of models alone."""

from __future__ import annotations

import os

import pandas as pd
import pyarrow as pa
from typing_extensions import Unpack

from gce_spark._faces.loading import ModelLike, open_model
from gce_spark._host.messages import printable
from gce_spark._inspect.diff import differences
from gce_spark._inspect.page import render
from gce_spark._inspect.text import describe
from gce_spark._options.groups import Output
from gce_spark._options.keywords import Quiet
from gce_spark._options.resolving import resolved
from gce_spark._store import files


def diff(a: ModelLike, b: ModelLike, **options: Unpack[Quiet]) -> pd.DataFrame:
    """For each column, the values that `b` added and lost, and how far the shared ones moved.

    Shifts are Euclidean distances, with no alignment: they are what a downstream model would see.
    """
    with resolved(Output, options):
        return differences(open_model(a), open_model(b))


def inspect(
    model: ModelLike, *, html: str | os.PathLike[str] | None = None, **options: Unpack[Quiet]
) -> str:
    """Describe a model in text. With `html`, also write a self-contained page to that file."""
    with resolved(Output, options):
        record = open_model(model)
        if html is not None:
            write_page(html, render(record))
        return printable(describe(record))


def write_page(path: str | os.PathLike[str], page: str) -> None:
    def is_page(file: pa.NativeFile) -> bool:
        start = file.read(1_000)
        return start.lstrip().startswith(b"<!doctype html>") and b"<title>gce_spark " in start

    files.check_file(path, "a page", is_page)
    files.write_file(path, page.encode())
