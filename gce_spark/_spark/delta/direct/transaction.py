"""Delta's own transaction, for files that executors have written.

Delta's writer is given a frame of no rows, and so does all that a mode, a schema, `replaceWhere`
and a run id ask for. The files then join the actions that it is about to commit.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from gce_spark._spark.addresses import Address, literal_glob
from gce_spark._spark.columns import verbatim
from gce_spark._spark.delta import tables
from gce_spark._spark.delta.direct.eligibility import check_table
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._spark.runtime.java import Java

_RELEASES = ((3, 3), (4, 4))  # that are tested. These classes are no public interface of Delta's.
_DELTA = "org.apache.spark.sql.delta"
_WRITER, _OPERATION = f"{_DELTA}.commands.WriteIntoDelta", f"{_DELTA}.DeltaOperations$Write"
_NO_STATISTICS = {"spark.databricks.delta.stats.collect": "false"}
_MODES = {"error": "ErrorIfExists", "append": "Append", "overwrite": "Overwrite"}


class DeltaFolder:
    """A table, as Delta and Hadoop see it from the driver."""

    def __init__(self, spark: SparkSession, address: Address) -> None:
        self._spark, self._address, self._java = spark, address, Java(spark)
        java = self._java
        if "DATABRICKS_RUNTIME_VERSION" in os.environ:
            raise UnsupportedError("Databricks has a Delta of its own")
        if not java.jvm.org.apache.spark.util.Utils.classIsLoadable(f"{_DELTA}.DeltaLog"):
            raise UnsupportedError("this Spark lacks Delta's jars")
        release = java.companion("io.delta.package").VERSION()
        if tuple(map(int, release.split(".")[:2])) not in _RELEASES:
            raise UnsupportedError(
                f"the transaction of Delta {release} is not known to this gce_spark"
            )
        self._delta, self._entry = java.jvm.org.apache.spark.sql.delta, None
        if not address.is_path:
            state = java.session.sessionState()
            self._entry = state.catalog().getTableMetadata(
                state.sqlParser().parseTableIdentifier(address.text)
            )
        self._log = self._delta.DeltaLog.forTable(
            java.session, self._entry or java.path(address.text)
        )
        self._root = self._log.dataPath()
        self._store = self._root.getFileSystem(self._log.newDeltaHadoopConf())
        self.has_tried = False  # to commit. Whatever the answer was, the log may name the files.
        uri = self._root.toUri()
        self.scheme, self.bucket, self.path = uri.getScheme(), uri.getAuthority(), uri.getPath()
        self.hadoop_conf = self._log.newDeltaHadoopConf()

    def touch(self, name: str) -> None:
        """A folder with files and no log folder would be taken for someone else's."""
        self._store.mkdirs(self._log.logPath())
        self._store.create(self._child(name)).close()

    def delete(self, name: str) -> None:
        self._store.delete(self._child(name), False)

    def delete_all(self, ending: str, depth: int) -> None:
        """The files `depth` folders down whose names end so, and what folders that leaves empty."""
        pattern = self._java.path(
            f"{literal_glob(self._root.toString())}/{'*=*/' * depth}*{ending}"
        )
        for file in self._store.globStatus(pattern) or ():
            self._store.delete(file.getPath(), False)
            folder = file.getPath().getParent()
            while folder != self._root and self._delete_if_empty(folder):
                folder = folder.getParent()
        has_only_its_log = len(self._store.listStatus(self._root)) == 1
        if has_only_its_log and self._delete_if_empty(self._log.logPath()):
            self._delete_if_empty(self._root)

    def commit(
        self,
        df: DataFrame,
        plan: Plan,
        mode: str,
        partitions: Sequence[str],
        options: Mapping[str, str],
        files: Sequence[Mapping[str, Any]],
    ) -> None:
        java, delta = self._java, self._delta
        save_mode = getattr(java.jvm.org.apache.spark.sql.SaveMode, _MODES[mode])
        # Delta forgets an empty file that has statistics. `replaceWhere` may rewrite full ones.
        is_plain = "replaceWhere" not in options
        with java.settings(_NO_STATISTICS if is_plain else {}) as session:
            parsed = delta.DeltaOptions(java.map(options), session.sessionState().conf())
            given = (self._log, save_mode, parsed, java.seq(partitions), java.map({}))
            entry = java.option(self._entry)
            writer = java.case_class(_WRITER, *given, java.dataset(df.limit(0)), entry)
            transaction = self._log.startTransaction(entry, java.option(None))
            # From here on, Delta itself refuses to commit past a change of the table's metadata.
            if plan.table and transaction.readVersion() != plan.version:
                table = tables.describe(self._spark, self._address)
                check_table(table)
                if table.partitions != plan.table.partitions:
                    raise UnsupportedError("the table was partitioned anew meanwhile")
            if writer.hasBeenExecuted(transaction, session, java.option(parsed)):
                return
            own = writer.writeAndReturnCommitData(transaction, session, java.option(None), False)
            actions = java.list(own.actions())
            self._exchange(transaction, actions, files, is_plain)
            by, note = java.option(java.seq(partitions)), parsed.userMetadata()
            operation = java.case_class(_OPERATION, save_mode, by, parsed.replaceWhere(), note)
            self.has_tried = True
            transaction.commitIfNeeded(java.seq(actions), operation, own.stringTags())
        self._spark.catalog.refreshByPath(self._root.toString())  # Frames that are cached.
        if self._entry:
            self._spark.catalog.refreshTable(verbatim(self._spark, self._address.sql))

    def _exchange(
        self, transaction: Any, actions: Any, files: Sequence[Mapping[str, Any]], is_plain: bool
    ) -> None:
        """Put the files in the place of the empty one that Spark writes for no rows."""
        metrics = {
            "numFiles": len(files),
            "numOutputBytes": sum(file["size"] for file in files),
            "numOutputRows": sum(json.loads(file["stats"])["numRecords"] for file in files),
        }
        # It follows a run's transaction id, if there is one, and comes before any removal.
        for at in range(min(len(actions), 2) if is_plain else 0):
            if empty := json.loads(actions[at].json()).get("add"):
                actions.pop(at)
                self.delete(empty["path"])
                metrics["numFiles"] -= 1
                metrics["numOutputBytes"] -= empty["size"]
                break
        parse = self._delta.actions.Action.fromJson
        for file in files:
            actions.add(parse(json.dumps({"add": file})))
        for name, more in metrics.items():
            if (metric := transaction.getMetric(name)).isDefined():
                metric.get().set(metric.get().value() + more)

    def _child(self, name: str) -> Any:
        return self._java.jvm.org.apache.hadoop.fs.Path(self._root, name)

    def _delete_if_empty(self, folder: Any) -> bool:
        from py4j.protocol import Py4JJavaError  # pyspark-client has none, and imports this module.

        with suppress(Py4JJavaError):  # It is not, or another writer has just come into it.
            return bool(self._store.delete(folder, False))
        return False
