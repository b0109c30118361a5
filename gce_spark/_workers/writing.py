"""What executors run in the direct engine: check, encode and write their rows in one pass."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._model.block import Batch
from gce_spark._model.layouts import Shape
from gce_spark._model.lookup import Lookup
from gce_spark._values.cells import arrow_cells, raw_cells
from gce_spark._workers.broadcast import Broadcast
from gce_spark._workers.data_files import DataFile, Destination, Partition
from gce_spark._workers.job import group_batches
from gce_spark._workers.tally import Tally

RESULT_SCHEMA = "result string"
_FILE_BYTES = 512 << 20


@dataclass(frozen=True)
class WriteJob:
    """Columns arrive under plain names. Each mapping leads from the table's name to that."""

    lookup: Broadcast
    shape: Shape
    model_id: str
    cells: Sequence[tuple[str, str]]  # the lookup's input columns
    stored: Mapping[str, str]  # the input columns that the files hold
    outputs: Sequence[str]
    partitions: Mapping[str, str]  # as text, and sorted
    faults: Sequence[str]  # true in rows that the driver should hear of
    destination: Destination

    def run(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """One result, at the very end: Spark keeps that of a single attempt, which has finished."""
        lookup: Lookup = self.lookup.value
        store, file, files = self.destination.opened(), None, []
        tally, faults = Tally(lookup), np.zeros(len(self.faults), bool)
        for table in group_batches(batches, 4 * lookup.width):
            cells = [
                raw_cells(table[plain], name)
                if at in lookup.raw
                else arrow_cells(pa.table({name: table[plain]}), [name], lookup.bags)[0]
                for at, (name, plain) in enumerate(self.cells)
            ]
            batch = lookup.batch(cells)
            encoded = self._encoded(_in_utc(table), lookup, batch)
            tally.add(batch, cells)
            faults |= np.array([pc.any(table[name]).as_py() for name in self.faults], bool)
            for partition, run in self._runs(table):
                if file and (file.partition != partition or file.size > _FILE_BYTES):
                    files.append(file.close())
                    file = None
                file = file or DataFile(store, self.destination, partition, encoded.schema)
                file.add(encoded[run])
        result = tally.as_dict() | {"faults": faults.tolist()}
        result["files"] = [*files, file.close()] if file else files
        yield pa.RecordBatch.from_pydict({"result": [json.dumps(result)]})

    def _encoded(self, table: pa.Table, lookup: Lookup, batch: Batch) -> pa.Table:
        outputs = self.shape.arrays(lookup, batch, self.model_id).values()
        arrays = [*(table[plain] for plain in self.stored.values()), *outputs]
        return pa.table(arrays, names=[*self.stored, *self.outputs])

    def _runs(self, table: pa.Table) -> Iterator[tuple[Partition, slice]]:
        changes = np.zeros(len(table) - 1, bool)
        for plain in self.partitions.values():
            text = table[plain].fill_null("")  # Empty text is refused.
            changes |= np.asarray(pc.not_equal(text[1:], text[:-1]), bool)
        for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(table)]):
            values = {name: table[plain][start].as_py() for name, plain in self.partitions.items()}
            yield values, slice(start, stop)


def _in_utc(table: pa.Table) -> pa.Table:
    """Spark labels instants with the session's zone, by names that only Java may know."""

    def relabel(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(kind.value_field.with_type(relabel(kind.value_type)))
        return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind

    schema = pa.schema([field.with_type(relabel(field.type)) for field in table.schema])
    return table if schema == table.schema else table.cast(schema)
