# One file for every stage of a nightly job: each command takes the keys that are its own.
#
#   gce-spark run    --config conf/nightly.yaml
#   gce-spark encode --config conf/nightly.yaml --where "day = '2026-01-04'" \
#                    --replace-where "day = '2026-01-04'"
input: out/nightly/sales
columns: [sku, shop, channel]
min_count: 2
dim: {"*": 16, sku: 32}
model: out/nightly/model
output: out/nightly/embeddings
partition_by: [day]
max_unseen_rate: 0.2
