# Every target does its own set-up. All that is needed beforehand is Python 3.10+ and Rust.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
CORE := python/stepguard/_core.abi3.so
SOURCES := Cargo.toml Cargo.lock $(shell find src -type f)
export VIRTUAL_ENV := $(CURDIR)/.venv
export UV_COMPILE_BYTECODE := 1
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
	$(BIN)/lint-imports
	cargo fmt --check
	cargo clippy --locked --all-targets --features python -- -D warnings

test-rust:
	cargo test --locked --lib --tests

test-python: $(CORE) .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --cov

bench: $(CORE) .venv/.dev
	$(BIN)/pytest benches --timeout 1800

.venv/.tools:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv 'maturin>=1.9.4,<2'
	touch $@

.venv/.dev: .venv/.tools pyproject.toml
	$(BIN)/uv pip install --quiet --group dev
	touch $@

$(CORE): .venv/.tools $(SOURCES)
	$(BIN)/maturin develop --release --locked
	touch $@

include scripts/release.mk
