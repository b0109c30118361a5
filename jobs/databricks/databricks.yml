# From this folder: databricks bundle deploy, then databricks bundle run embed
bundle:
  name: gce_spark

sync:
  paths: [../..]

artifacts:
  gce_spark:
    type: whl
    path: ../..
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

variables:
  catalog: {default: main}
  schema: {default: default}
  columns: {default: "sku,shop"}
  spark_version:
    description: An ML runtime, which has torch. For a GPU driver, take its gpu-ml twin.
    default: 16.4.x-cpu-ml-scala2.12
  runtime_engine:
    description: STANDARD or PHOTON. Photon costs more, and does not run this job's Python code.
    default: STANDARD
  worker_type:
    description: This is AWS's name. Azure has Standard_D4ds_v5, and GCP n2-highmem-4.
    default: i3.xlarge
  driver_type: {default: "${var.worker_type}"}

resources:
  jobs:
    embed:
      name: gce_spark embed
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "0 0 0 * * ?", timezone_id: UTC}
      tasks:
        - task_key: update
          max_retries: 1
          python_wheel_task:
            package_name: gce_spark
            entry_point: gce-spark
            parameters:
              - update
              - ${var.catalog}.${var.schema}.sales
              - --columns=${var.columns}
              - --model=/Volumes/${var.catalog}/${var.schema}/gce/sales_model
              - --output=${var.catalog}.${var.schema}.sales_embeddings
          libraries:
            - whl: ../../dist/*.whl
          new_cluster:
            spark_version: ${var.spark_version}
            runtime_engine: ${var.runtime_engine}
            node_type_id: ${var.worker_type}
            driver_node_type_id: ${var.driver_type}
            num_workers: 2
            data_security_mode: SINGLE_USER

targets:
  dev:
    mode: development
    default: true
  prod:
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/${bundle.name}/prod
