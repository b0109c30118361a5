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
  echo "usage: $0 {local|standalone|yarn|kubernetes} {run|fit|count|train|encode|extend|drift} [ARGS]" >&2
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

# --files takes the place of any files that the properties name, so the GPU script joins it.
if [ "$1" = yarn ]; then
  files=$root/conf/spark/find_gpus.sh
  for at in ${more[@]+"${!more[@]}"}; do
    case ${more[at]} in
      --files) files+=,${more[at + 1]} ;;
      --files=*) files+=,${more[at]#--files=} ;;
    esac
  done
  more+=(--files "$files")
fi
command=(spark-submit "${options[@]}" ${more[@]+"${more[@]}"} "$root/jobs/$2.py" "${@:3}")
[[ $1 = kubernetes || ${SUBMIT_OPTIONS:-} = *k8s://* ]] || exec "${command[@]}"

# There spark-submit exits with 0 whatever became of the driver, whose exit code is in the log.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
"${command[@]}" 2>&1 | tee "$log"
code=$(sed -nE 's/^[[:space:]]*exit code: ([0-9]+).*/\1/p' "$log" | tail -n 1)
if [ -z "$code" ] && grep -q 'submission ID' "$log"; then
  echo "The driver's exit code is not in the log, so the job is not known to have succeeded." >&2
  exit 1
fi
exit "${code:-0}"
