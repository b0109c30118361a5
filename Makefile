PYTHON ?= python3
BIN := .venv/bin
# Two processes, each with one Spark session, which mostly waits on a single thread.
# More threads in torch or LightGBM would spin while they wait for the other process's core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
READY := .venv/.ready
PLATFORMS := $(addsuffix /.ready,.venv-spark35 .venv-executor .venv-client .venv-airflow .venv-s3)

.PHONY: setup demo test test-safety test-platforms test-slow test-writing test-delta test-azure lint bench zip wheel jars

setup: $(READY)

$(READY): setup.py conf/requirements/dev.txt .ci/setup
	PYTHON="$(PYTHON)" bash .ci/setup
	touch $@

.venv-%/.ready: conf/requirements/%.txt .ci/setup | $(READY)
	bash .ci/setup $*
	touch $@

demo: $(READY)
	$(BIN)/python jobs/demo.py

test: $(READY)
	$(PYTEST)

test-safety: $(READY)
	$(PYTEST) -o addopts=-ra --durations=10 -m "not slow" tests/release tests/safety

test-platforms: $(READY) $(PLATFORMS) zip
	$(PYTEST) -o addopts=-ra --durations=10 -m "not slow and not whole_suite and not every_delta and not azurite" tests/platforms

test-slow: $(READY) $(PLATFORMS) zip
	$(PYTEST) -o addopts=-ra -m slow tests/safety tests/platforms

test-writing: $(READY) .venv-executor/.ready .venv-s3/.ready
	$(BIN)/python -m pytest -o addopts=-ra -m whole_suite tests/platforms

test-delta: $(READY) $(addsuffix /.ready,.venv-spark35 .venv-spark40 .venv-spark42)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -o addopts=-ra -v tests/platforms/test_delta_releases.py

test-azure: $(READY)
	$(BIN)/python -m pytest -o addopts=-ra -m azurite tests/platforms

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.labelled
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.serving

# For spark-submit --py-files, which takes no wheels.
zip:
	mkdir -p dist
	find gce_spark -name __pycache__ -prune -exec rm -r {} +
	$(PYTHON) -m zipfile -c dist/gce_spark.zip gce_spark

wheel: $(READY)
	$(BIN)/python -m build --wheel --outdir dist

jars: $(READY)
	$(BIN)/python jobs/fetch_jars.py dist/jars
