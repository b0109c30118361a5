# Databricks notebook source
# MAGIC %md
# MAGIC # Embed categorical columns
# MAGIC Build the wheel with `make wheel` and upload it to a volume. Install it with no extra, since
# MAGIC pyspark would break the session. `diffpool` needs torch, which ML runtimes have; elsewhere
# MAGIC install torch too, or choose `spectral`.

# COMMAND ----------

# MAGIC %pip install /Volumes/main/default/gce/gce_spark-0.2.0-py3-none-any.whl

# COMMAND ----------

# MAGIC %restart_python

# COMMAND ----------

dbutils.widgets.text("input", "main.default.sales", "Input table")
dbutils.widgets.text("columns", "sku,shop", "Categorical columns")
dbutils.widgets.text("model", "/Volumes/main/default/gce/sales_model", "Model folder")
dbutils.widgets.text("output", "main.default.sales_embeddings", "Output table")
dbutils.widgets.dropdown("method", "diffpool", ["diffpool", "spectral"], "Method")
dbutils.widgets.text("dim", "32", "Dimensions for each column")
dbutils.widgets.dropdown("replace", "no", ["no", "yes"], "Replace the model and the table")

# COMMAND ----------

import gce_spark as gce

widget = dbutils.widgets.get
replace = widget("replace") == "yes"

df = gce.read(widget("input"), spark=spark)
report = gce.run(
    df,
    widget("columns"),
    model=widget("model"),
    output=widget("output"),
    method=widget("method"),
    dim=widget("dim"),
    overwrite_model=replace,
    mode="overwrite" if replace else "error",
)
model = gce.load(widget("model"))
displayHTML(model._repr_html_())

# COMMAND ----------

column = model.columns[0]
commonest = model.vectors(column)["value"].iloc[0]
display(model.neighbors(column, commonest))

# COMMAND ----------

print(f"{report.rows:,} rows are in version {report.version} of {report.table}")
display(spark.table(widget("output")).limit(10))
