#!/usr/bin/env bash
# Submit a job with one of the property files in conf/spark:
#
#   jobs/submit.sh yarn run hdfs:///sales --columns sku,shop --model hdfs:///m --output hdfs:///e
#
# SUBMIT_OPTIONS holds further options for spark-submit itself, such as --master or --conf.
# GCE_SPARK_JARS names a folder of Delta's jars (`make jars`), where Maven is out of reach.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if [ $# -lt 2 ] || [ ! -f "$root/conf/spark/$1.conf" ] || [ ! -f "$root/jobs/$2.py" ]; then
  echo "usage: $0 {local|standalone|yarn|kubernetes} {run|fit|count|train|encode|extend} [ARGS]" >&2
  exit 2
fi
package=${GCE_SPARK_ZIP:-$root/dist/gce_spark.zip}
[ -f "$package" ] || { echo "There is no $package. Build it with: make zip" >&2; exit 2; }

options=(--properties-file "$root/conf/spark/$1.conf" --py-files "$package")
if [ -n "${GCE_SPARK_JARS:-}" ]; then
  jars=("$GCE_SPARK_JARS"/*.jar)
  options+=(--jars "$(IFS=,; echo "${jars[*]}")" --conf spark.jars.packages=)
fi
read -r -a more <<< "${SUBMIT_OPTIONS:-}"
exec spark-submit "${options[@]}" ${more[@]+"${more[@]}"} "$root/jobs/$2.py" "${@:3}"
