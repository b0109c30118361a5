"""All that gce_spark asks of Delta's private classes. `make test-delta` runs it on each release."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from gce_spark._spark.runtime.failures import UnsupportedError
from gce_spark._spark.runtime.java import Java

RELEASES = ((3, 3), (4, 0), (4, 1), (4, 2), (4, 3), (4, 4))  # whose transaction is tested
_DELTA = "org.apache.spark.sql.delta"
FILE_FORMAT = f"{_DELTA}.DeltaParquetFileFormat"
_WRITER, _OPERATION = f"{_DELTA}.commands.WriteIntoDelta", f"{_DELTA}.DeltaOperations$Write"
_MODES = {"error": "ErrorIfExists", "append": "Append", "overwrite": "Overwrite"}


def reader_version(relation: Any) -> int:
    """What the protocol asks of a reader, for a relation whose format is `FILE_FORMAT`."""
    # The format has the protocol of when the frame was made, and the index that of its files.
    parts = (relation.fileFormat(), relation.location())
    return int(max(part.protocol().minReaderVersion() for part in parts))


def check_release(java: Java) -> None:
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        raise UnsupportedError("Databricks has a Delta of its own")
    if not java.jvm.org.apache.spark.util.Utils.classIsLoadable(f"{_DELTA}.DeltaLog"):
        raise UnsupportedError("this Spark lacks Delta's jars")
    release = java.companion("io.delta.package").VERSION()
    if tuple(map(int, release.split(".")[:2])) not in RELEASES:
        raise UnsupportedError(f"the transaction of Delta {release} is not known to this gce_spark")


class DeltaLog:
    """The log of the table at a path, or of the one with a name in the session's own catalog."""

    def __init__(self, java: Java, text: str, *, is_path: bool) -> None:
        check_release(java)
        self.entry = None
        if not is_path:
            state = java.session.sessionState()
            name = state.sqlParser().parseTableIdentifier(text)
            self.entry = state.catalog().getTableMetadata(name)
        logs = java.companion(f"{_DELTA}.DeltaLog")
        self.handle = logs.forTable(java.session, self.entry or java.path(text))
        self.root, self.folder = self.handle.dataPath(), self.handle.logPath()
        self.hadoop_conf = self.handle.newDeltaHadoopConf()


class DeltaWrite:
    """One transaction of Delta's writer, which stops before the commit so that files can join."""

    def __init__(
        self,
        java: Java,
        session: Any,
        log: DeltaLog,
        rows: Any,
        mode: str,
        partitions: Sequence[str],
        options: Mapping[str, str],
    ) -> None:
        self._java, self._session = java, session
        self._delta = java.jvm.org.apache.spark.sql.delta
        save_mode = getattr(java.jvm.org.apache.spark.sql.SaveMode, _MODES[mode])
        parsed = self._delta.DeltaOptions(java.map(options), session.sessionState().conf())
        by, entry = java.seq(partitions), java.option(log.entry)
        given = (log.handle, save_mode, parsed, by, java.map({}), rows, entry)
        self._options, self._writer = parsed, java.case_class(_WRITER, *given)
        said = [save_mode, java.option(by), parsed.replaceWhere(), parsed.userMetadata()]
        self._operation = java.case_class(_OPERATION, *said)
        if parsed.canOverwriteSchema() and "canOverwriteSchema" in dir(self._operation):
            flags = java.option(None), java.option(True)  # The first is for a dynamic overwrite.
            self._operation = java.case_class(_OPERATION, *said, *flags)
        self._transaction = log.handle.startTransaction(entry, java.option(None))
        self.read_version: int = self._transaction.readVersion()

    def is_repeated(self) -> bool:
        """Whether the log has this application's transaction id already."""
        options = self._java.option(self._options)
        return bool(self._writer.hasBeenExecuted(self._transaction, self._session, options))

    def read_whole_table(self) -> None:
        """Any rows that another writer commits first then make a conflict."""
        self._transaction.readWholeTable()

    def prepare(self) -> None:
        """Write the rows, and gather the actions that the mode and the options ask for."""
        self._prepared = self._writer.writeAndReturnCommitData(
            self._transaction, self._session, self._java.option(None), False
        )
        self._actions = self._java.list(self._prepared.actions())

    def drop_first_file(self) -> dict[str, Any] | None:
        """It follows a run's transaction id, if there is one, and comes before any removal."""
        for at in range(min(len(self._actions), 2)):
            if file := json.loads(self._actions[at].json()).get("add"):
                self._actions.pop(at)
                self._count({"numFiles": -1, "numOutputBytes": -file["size"]})
                return dict(file)
        return None

    def add_files(self, files: Sequence[Mapping[str, Any]]) -> None:
        parse = self._delta.actions.Action.fromJson
        for file in files:
            self._actions.add(parse(json.dumps({"add": file})))
        size = sum(file["size"] for file in files)
        rows = sum(json.loads(file["stats"])["numRecords"] for file in files)
        self._count({"numFiles": len(files), "numOutputBytes": size, "numOutputRows": rows})

    def commit(self) -> None:
        actions, tags = self._java.seq(self._actions), self._prepared.stringTags()
        self._transaction.commitIfNeeded(actions, self._operation, tags)

    def _count(self, metrics: Mapping[str, int]) -> None:
        for name, more in metrics.items():
            if (metric := self._transaction.getMetric(name)).isDefined():
                metric.get().set(metric.get().value() + more)
