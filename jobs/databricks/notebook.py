# Databricks notebook source
# MAGIC %md
# MAGIC # Embed categorical columns
# MAGIC Build the wheel with `make wheel` and upload it to a volume. Install it with no extra, since
# MAGIC pyspark would break the session. `diffpool` needs torch, which ML runtimes have; elsewhere
# MAGIC install torch too, or choose `spectral`.
# MAGIC
# MAGIC The model has vectors, or with a label its statistics, or with a label and a time temporal
# MAGIC features. The first run fits it and writes the table. Schedule the notebook as it is, and
# MAGIC each later run brings both into agreement with the input.

# COMMAND ----------

# MAGIC %pip install /Volumes/main/default/gce/gce_spark-0.2.0-py3-none-any.whl

# COMMAND ----------

# MAGIC %restart_python

# COMMAND ----------

dbutils.widgets.text("input", "main.default.sales", "Input table")
dbutils.widgets.text("columns", "sku,shop", "Categorical columns")
dbutils.widgets.text("model", "/Volumes/main/default/gce/sales_model", "Model folder")
dbutils.widgets.text("output", "main.default.sales_embeddings", "Output table")
dbutils.widgets.dropdown("method", "diffpool", ["diffpool", "spectral"], "Method, for vectors")
dbutils.widgets.text("dim", "32", "Dimensions of each column's vectors")
dbutils.widgets.text("time_column", "", "Time, for temporal features")
dbutils.widgets.text("label", "", "Label, for statistics or temporal features")
dbutils.widgets.text("label_time", "", "Time at which each label became known")
dbutils.widgets.dropdown("replace", "no", ["no", "yes"], "Fit anew, and replace the table")

# COMMAND ----------

import gce_spark as gce

widget = dbutils.widgets.get
df, folder, output = gce.read(widget("input"), spark=spark), widget("model"), widget("output")
options = {name: widget(name) for name in ("label", "time_column", "label_time") if widget(name)}
if not widget("label"):
    vectors = {"method": widget("method"), "dim": widget("dim")}
    options |= {"features": "temporal"} if widget("time_column") else vectors
options |= {"columns": widget("columns"), "model": folder, "output": output}

if widget("replace") == "yes":
    report = gce.run(df, mode="overwrite", overwrite_model=True, **options)
else:
    report = gce.update(df, **options)

# COMMAND ----------

model = gce.load(folder)
displayHTML(model._repr_html_())
if "temporal" not in model.info and "statistics" not in model.info:
    column = model.columns[0]
    commonest = model.vectors(column)["value"].iloc[0]
    display(model.neighbors(column, commonest))

# COMMAND ----------

print(f"{report.rows:,} rows were written, and {report.table} is at version {report.version}")
display(spark.table(output).limit(10))
