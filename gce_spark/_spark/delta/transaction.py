"""Delta's own transaction, for files that executors have written.

Delta's writer is given a frame of no rows, and so does all that a mode, a schema, `replaceWhere`
and a run id ask for. The files then join the actions that it is about to commit.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from gce_spark._spark.addresses import Address, literal_glob
from gce_spark._spark.columns import verbatim
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.runtime.delta_adapter import DeltaLog, DeltaWrite
from gce_spark._spark.runtime.java import Java

_NO_STATISTICS = {"spark.databricks.delta.stats.collect": "false"}


class DeltaFolder:
    """A table, as Delta and Hadoop see it from the driver."""

    def __init__(self, spark: SparkSession, address: Address) -> None:
        self._spark, self._address, self._java = spark, address, Java(spark)
        self._log = DeltaLog(self._java, address.text, is_path=address.is_path)
        self._root, self.hadoop_conf = self._log.root, self._log.hadoop_conf
        self._store = self._root.getFileSystem(self.hadoop_conf)
        self.has_tried = False  # to commit. Whatever the answer was, the log may name the files.
        uri = self._root.toUri()
        self.scheme, self.bucket, self.path = uri.getScheme(), uri.getAuthority(), uri.getPath()

    def touch(self, name: str) -> None:
        """A folder with files and no log folder would be taken for someone else's."""
        self._store.mkdirs(self._log.folder)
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
        if has_only_its_log and self._delete_if_empty(self._log.folder):
            self._delete_if_empty(self._root)

    def commit(
        self,
        df: DataFrame,
        plan: Plan,
        mode: str,
        partitions: Sequence[str],
        options: Mapping[str, str],
        files: Sequence[Mapping[str, Any]],
        check_again: Callable[[], None],
        *,
        alone: bool,
    ) -> None:
        """With `alone`, it conflicts with any rows that are committed while it is under way."""
        java, no_rows = self._java, self._java.dataset(df.limit(0))
        # Delta forgets an empty file that has statistics. `replaceWhere` may rewrite full ones.
        is_plain = "replaceWhere" not in options
        with java.settings(_NO_STATISTICS if is_plain else {}) as session:
            write = DeltaWrite(java, session, self._log, no_rows, mode, partitions, options)
            if write.is_repeated():
                return
            # From here on, Delta itself refuses to commit past a change of the table's metadata.
            if plan.table and write.read_version != plan.version:
                check_again()
            if alone:
                write.read_whole_table()
            write.prepare()
            if is_plain and (empty := write.drop_first_file()):  # Spark writes one for no rows.
                self.delete(empty["path"])
            write.add_files(files)
            self.has_tried = True
            write.commit()
        self._spark.catalog.refreshByPath(self._root.toString())  # Frames that are cached.
        if not self._address.is_path:
            self._spark.catalog.refreshTable(verbatim(self._spark, self._address.sql))

    def _child(self, name: str) -> Any:
        return self._java.jvm.org.apache.hadoop.fs.Path(self._root, name)

    def _delete_if_empty(self, folder: Any) -> bool:
        from py4j.protocol import Py4JJavaError  # pyspark-client has none, and imports this module.

        with suppress(Py4JJavaError):  # It is not, or another writer has just come into it.
            return bool(self._store.delete(folder, False))
        return False
