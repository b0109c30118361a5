# `make demo`: the README's first example, in a folder of its own and free to run again.
input: out/flights.parquet
label: late
time_column: date
model: out/demo/temporal
output: out/demo/features
report: out/demo/report.json
overwrite_model: true
mode: overwrite
