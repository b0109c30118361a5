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
  echo "usage: $0 {local|standalone|yarn|kubernetes} {run|update|fit|count|train|encode|extend|drift} [ARGS]" >&2
  exit 2
fi
package=${GCE_SPARK_ZIP:-$root/dist/gce_spark.zip}
[ -f "$package" ] || { echo "There is no $package. Build it with: make zip" >&2; exit 2; }

manager=$1 properties=$root/conf/spark/$1.conf job=("$root/jobs/$2.py" "${@:3}")
read -r -a more <<< "${SUBMIT_OPTIONS:-}"
options=(--properties-file "$properties")
mode=$(sed -nE 's/^spark.submit.deployMode[ =]+//p' "$properties")
py_files=$package jars='' files=''
if [ -n "${GCE_SPARK_JARS:-}" ]; then
  jars=$(IFS=,; found=("$GCE_SPARK_JARS"/*.jar); echo "${found[*]}")
  options+=(--conf spark.jars.packages=)
fi
[ "$manager" != yarn ] || files=$root/conf/spark/find_gpus.sh

# spark-submit keeps only the last of each list, so those in SUBMIT_OPTIONS join ours.
for ((at = 0; at < ${#more[@]}; at++)); do
  word=${more[at]}
  [[ $word != --* || $word = *=* ]] || word+==${more[at + 1]:-}
  case $word in
    --py-files=*) py_files+=,${word#*=} ;;
    --jars=*) jars+=,${word#*=} ;;
    --files=* | spark.files=* | spark.yarn.dist.files=*) files+=,${word#*=} ;;
    --deploy-mode=* | spark.submit.deployMode=*) mode=${word#*=} ;;
    --master=k8s://* | spark.master=k8s://*) manager=kubernetes ;;
  esac
done

# A driver on YARN cannot see this machine's files. It finds those that are sent by their names.
if [[ $manager = yarn && $mode = cluster ]]; then
  for ((at = 1; at < ${#job[@]}; at++)); do
    [[ ${job[at]} = --config=* || ${job[at - 1]} = --config ]] || continue
    config=${job[at]#--config=}
    [ -f "$config" ] || continue
    name=${config##*/}
    [[ $files, = *[,/#]"$name",* ]] || files+=,$config
    job[at]=${job[at]%"$config"}$name
  done
fi

options+=(${more[@]+"${more[@]}"} --py-files "$py_files" ${jars:+--jars "${jars#,}"})
command=(spark-submit "${options[@]}" ${files:+--files "${files#,}"} "${job[@]}")
[[ $manager = kubernetes || ($manager = yarn && $mode = cluster) ]] || exec "${command[@]}"

# spark-submit does not pass on the exit code of a driver in the cluster, but logs it.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
"${command[@]}" 2>&1 | tee "$log" || status=$?
last() { sed -nE "s/$1/\1/p" "$log" | tail -n 1; }
if [ "$manager" = yarn ]; then
  [ "$status" != 0 ] || exit 0
  if application=$(last '.*(application_[0-9]+_[0-9]+).*') && [ -n "$application" ]; then
    echo "The driver's error is in: yarn logs -applicationId $application -log_files stdout" >&2
  fi
  code=$(last '.*User application exited with status ([0-9]+).*')
else
  code=$(last '^[[:space:]]*exit code: ([0-9]+).*')
  if [[ -z $code && $status = 0 ]] && grep -q 'submission ID' "$log"; then
    echo "The driver's exit code is not in the log, so the job is not known to have succeeded." >&2
    exit 1
  fi
  [ "$status" = 0 ] || exit "$status"
fi
exit "${code:-$status}"
