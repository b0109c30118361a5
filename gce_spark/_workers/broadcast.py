"""How a value travels to executors, whose numpy and pyarrow may be older than the driver's."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

CONTENT = "value.bin"


class Broadcast(Protocol):
    @property
    def value(self) -> Any: ...


@dataclass(frozen=True)
class Packed:
    """Bytes on the driver, which arrive as the value that they were made from."""

    data: bytes

    def __reduce__(self) -> Any:
        return pickle.loads, (self.data,)  # As Spark does with every closure that the driver sends.


@dataclass(frozen=True)
class InlineBroadcast:
    """Stands in for a broadcast variable, and travels inside the query plan."""

    value: Any


@dataclass(frozen=True)
class ArtifactBroadcast:
    """Stands in for one too: a package that the driver has added to the session."""

    package: str

    @property
    def value(self) -> Any:
        return _unpack(self.package)


def pack(value: Any) -> Packed:
    with io.BytesIO() as file:
        _Portable(file, protocol=4).dump(value)
        return Packed(file.getvalue())


class _Portable(pickle.Pickler):
    """Arrays go as raw buffers: numpy 1 cannot open a pickle of numpy 2's."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _numpy_array, (value.tobytes(), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, pa.Array):
            batch = pa.record_batch([value], ["values"])
            return _arrow_array, (bytes(batch.schema.serialize()), bytes(batch.serialize()))
        return NotImplemented


def _numpy_array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(data, dtype).reshape(shape)


def _arrow_array(schema: bytes, batch: bytes) -> pa.Array:
    return pa.ipc.read_record_batch(batch, pa.ipc.read_schema(pa.py_buffer(schema))).column(0)


@lru_cache(maxsize=1)  # A Python worker serves many tasks.
def _unpack(package: str) -> Any:
    return pickle.loads(resources.files(package).joinpath(CONTENT).read_bytes())
