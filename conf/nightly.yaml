# The first night, and every other: gce-spark update --config conf/nightly.yaml
input: out/nightly/sales
columns: [sku, shop, channel]
label: returned
time_column: day
model: out/nightly/model
output: out/nightly/features
partition_by: [day]
