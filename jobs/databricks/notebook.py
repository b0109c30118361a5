# Databricks notebook source
# MAGIC %md
# MAGIC # Embed categorical columns
# MAGIC Build the wheel with `make wheel` and upload it to a volume. Install it with no extra, since
# MAGIC pyspark would break the session. `diffpool` needs torch, which ML runtimes have; elsewhere
# MAGIC install torch too, or choose `spectral`.
# MAGIC
# MAGIC The model has vectors, or with a label its statistics. With a time column, which must hold
# MAGIC dates or timestamps, it has temporal features. Run the notebook once without a day, to fit
# MAGIC those and backfill the table. Then schedule it nightly with the day that has ended: it
# MAGIC scores that day, and then adds the labels that have come in over the last week.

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
dbutils.widgets.text("day", "", "Day to score with the saved model, as 2026-01-31")
dbutils.widgets.dropdown("replace", "no", ["no", "yes"], "Replace the model and the table")

# COMMAND ----------

from datetime import date, timedelta

import gce_spark as gce

widget = dbutils.widgets.get
df, folder, output = gce.read(widget("input"), spark=spark), widget("model"), widget("output")

if not widget("day"):
    replace = widget("replace") == "yes"
    features = {"label": widget("label") or None}
    if widget("time_column"):
        features |= {"features": "temporal", "time_column": widget("time_column")}
    elif not widget("label"):
        features = {"method": widget("method"), "dim": widget("dim")}
    report = gce.run(
        df,
        widget("columns"),
        model=folder,
        output=output,
        overwrite_model=replace,
        mode="overwrite" if replace else "error",
        **features,
    )

# COMMAND ----------

if widget("day"):
    day, model = date.fromisoformat(widget("day")), gce.load(folder)
    state = model.info["temporal"]
    time = "`" + state["time_column"].replace("`", "``") + "`"

    def last_days(days: int) -> str:
        """Whole days in UTC, as the model's periods are, whatever the session's zone."""
        zone = " 00:00:00Z" * (dict(df.dtypes)[state["time_column"]] == "timestamp")
        start, end = day - timedelta(days - 1), day + timedelta(1)
        return f"{time} >= '{start}{zone}' AND {time} < '{end}{zone}'"

    events = df if str(day) <= state["last"] else None  # A day that is run again is backfilled.
    today = df.where(last_days(1))
    report = gce.write(today, model, output, events=events, replace_where=last_days(1))
    if str(day) >= state["last"]:
        week = df.where(last_days(state["open_periods"]))
        gce.extend(week, model, on_overlap="replace").save(folder, overwrite=True)

# COMMAND ----------

model = gce.load(folder)
displayHTML(model._repr_html_())
if "temporal" not in model.info and "statistics" not in model.info:
    column = model.columns[0]
    commonest = model.vectors(column)["value"].iloc[0]
    display(model.neighbors(column, commonest))

# COMMAND ----------

print(f"{report.rows:,} rows are in version {report.version} of {report.table}")
display(spark.table(output).limit(10))
