PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test postgres lint wheel bench

demo: .venv/reproduce.done
	$(BIN)/talweg tpcds --scale 1 --out build/demo
	$(BIN)/talweg fit build/demo/train.parquet --target net_profit --model additive --out build/demo/profit.talweg
	$(BIN)/talweg evaluate build/demo/profit.talweg build/demo/test.parquet

# pip and mypy use one core, so the wheel is tried on the other meanwhile.
test: postgres
	$(MAKE) --jobs 2 lint wheel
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

wheel:
	$(PYTHON) tests/installed/check.py --lowest

bench: .venv/bench.done
	$(BIN)/python benchmarks/everywhere.py
	$(BIN)/python benchmarks/run.py $(if $(DATA),--data $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/additive.py $(DATA))

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
