# The pipeline in its plainest form: explode pairs, train as the paper does, broadcast the
# assignment matrix S, encode with a pandas UDF, write Delta.
#
#   gce-spark run INPUT --columns a,b --config conf/paper.yaml
count_engine: explode
preset: paper
encode_engine: pandas
model: out/paper/model
output: out/paper/embeddings
