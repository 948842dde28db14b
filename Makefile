# Every target does its own set-up. All that is needed beforehand is Python 3.10+ and Rust.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
CORE := .venv/.core
SOURCES := Cargo.toml Cargo.lock build.rs $(shell find src -type f)
PYTEST := --quiet --numprocesses auto --maxprocesses 4 --dist worksteal --durations 15 --cov
export VIRTUAL_ENV := $(CURDIR)/.venv
# The tests start many interpreters, each of which would compile the SDKs again.
unexport PYTHONDONTWRITEBYTECODE
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test lint test-rust test-python bench

demo: $(CORE)
	@$(BIN)/stepguard demo

test: lint test-rust test-python

lint: $(CORE) .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/stubtest stepguard._core --mypy-config-file pyproject.toml --allowlist tests/stubtest-allowlist.txt
	$(BIN)/lint-imports --no-logo

test-rust: .venv/.tools
	cargo fmt --check
	cargo clippy --locked --all-targets --features python -- -D warnings
	cargo clippy --locked --lib --features abi3 -- -D warnings
	cargo test --locked --lib --tests

test-python: $(CORE) .venv/.dev .venv-crewai/.ready
	$(BIN)/pytest $(PYTEST) --cov-report=
	PYTHONPATH=$(CURDIR)/python .venv-crewai/bin/pytest $(PYTEST) --cov-append --cov-report= tests/integrations -m crewai
	$(BIN)/coverage report --fail-under 90

# The figures that rest on recorded runs need STEPGUARD_CORPUS, a folder of them.
bench: $(CORE) .venv/.dev
	$(BIN)/pytest benches --quiet --timeout 1800
	$(if $(STEPGUARD_CORPUS),$(BIN)/python -m benches.detection)

.venv/.tools:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv 'maturin>=1.17,<2'
	touch $@

.venv/.dev: .venv/.tools pyproject.toml
	$(BIN)/uv pip install --quiet --group full
	touch $@

.venv-crewai/.ready: .venv/.tools pyproject.toml
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-crewai
	$(BIN)/uv pip install --quiet --python .venv-crewai --group crewai
	touch $@

$(CORE): .venv/.tools $(SOURCES)
	$(BIN)/maturin develop --release --locked
	touch $@

include scripts/release.mk
