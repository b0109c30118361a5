# `make demo`. The carrier is left out, so that it can show what the vectors have learned.
input: out/flights.parquet
columns: [tailnum, dest, flight, origin, month, hour]
model: out/demo/model
output: out/demo/embeddings
report: out/demo/report.json
overwrite_model: true
mode: overwrite
