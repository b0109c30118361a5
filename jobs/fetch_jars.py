"""Copy Delta's jars into a folder, for machines that cannot reach Maven."""

import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

if __name__ == "__main__":
    folder, spark = Path(sys.argv[1]), start(Session())
    folder.mkdir(parents=True, exist_ok=True)
    for jar in spark.conf.get("spark.jars").split(","):
        shutil.copy(unquote(urlsplit(jar).path), folder)
    spark.stop()
    print(f"Delta's jars are in {folder}")
