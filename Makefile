PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are first imported, and hundreds of processes import the same.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test postgres lint docs wheel oldest-spark bench cluster

demo: .venv/reproduce.done
	$(BIN)/talweg tpcds --scale 1 --out build/demo
	$(BIN)/talweg fit build/demo/train.parquet --target net_profit --model additive --out build/demo/profit.talweg
	$(BIN)/talweg evaluate build/demo/profit.talweg build/demo/test.parquet

# pip and mypy use one core, so the wheel is tried on the other meanwhile.
test: postgres
	$(MAKE) --jobs 2 lint docs wheel oldest-spark
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# Exported SQL is run in it. Those tests skip without it, except in CI.
postgres:
	@test -z "$$CI" || command -v initdb || ls /usr/lib/postgresql/*/bin/initdb || \
		(apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes postgresql)

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: .venv/dev.done
	$(BIN)/python docs/stage.py
	$(BIN)/zensical build --clean --strict

wheel:
	$(PYTHON) tests/installed/check.py --lowest

# The tests that are marked `every_spark`, with Spark 3.5 ahead of the newest on the path.
oldest-spark: .venv/dev.done .venv/spark-3.5
	PYTHONPATH=$(CURDIR)/.venv/spark-3.5 $(BIN)/pytest tests/spark -m every_spark

.venv/spark-3.5: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --target $@ 'pyspark==3.5.*'

# It needs root. PARTS picks among those of benchmarks/cluster.py.
cluster: .venv/dev.done
	which tc wirefilter vde_switch || \
		(apt-get update && apt-get install --yes iproute2 vde-switch vde-wirefilter)
	test -d build/cluster/env || $(PYTHON) -m venv build/cluster/env
	build/cluster/env/bin/pip install --quiet '.[spark,torch]' torch==2.13.0 matplotlib venv-pack
	build/cluster/env/bin/venv-pack --quiet --force --prefix build/cluster/env --compress-level 1 \
		--exclude 'lib/*/site-packages/pyspark/jars/*' --output build/cluster/env.tar.gz
	test -d build/cluster/tpcds || $(BIN)/talweg tpcds --scale 1 --out build/cluster/tpcds
	benchmarks/cluster.sh $(or $(PARTS),linear additive fm neural near far)

bench: .venv/bench.done
	@test -n "$(DATA)" || (echo "Name the folder of the public tables, as in DATA=FOLDER"; false)
	$(BIN)/python benchmarks/accuracy.py $(DATA)
	$(BIN)/python benchmarks/additive.py $(DATA) --only time
	$(BIN)/python benchmarks/linear.py $(DATA)
	$(BIN)/python benchmarks/scoring.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
