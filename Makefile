# Everything runs in .venv, which the first target to need it creates.
PYTHON ?= python3
PRESET ?= default
BIN := .venv/bin
# Each core runs tests already, so more threads for linear algebra would only wait for each other.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

ifeq ($(OS),Windows_NT)
$(error This Makefile cannot work on Windows. Use WSL, or see docs/parameters.md for the commands without make)
endif

.PHONY: reports lab test test-full lint benchmark clean

reports: .venv/installed
	$(BIN)/fbhelpers run -f $(PRESET) --out reports

lab: .venv/installed
	$(BIN)/fbhelpers lab

test: .venv/installed
	$(PYTEST) -m "not slow"

test-full: .venv/installed
	$(PYTEST) -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/reports.py
	$(BIN)/python benchmarks/engines.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/loading.py
	$(BIN)/python benchmarks/diagnostics.py

clean:
	rm -rf .venv reports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) install.py
	touch $@
