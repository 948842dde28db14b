name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  core:
    name: core (${{ matrix.os }}, ${{ matrix.python }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.10" }
          - { os: ubuntu-latest, python: "3.x" }
          - { os: ubuntu-latest, python: "3.14t" }
          - { os: macos-latest, python: "3.x" }
          - { os: windows-latest, python: "3.x" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: cargo test --locked --lib --tests
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install --group test .
      - run: python scripts/smoke_test.py
      - run: python -m pytest @scripts/wheels/core-tests.txt

  packaging:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: NOTICE-crates matches Cargo.lock
        run: |
          python scripts/wheels/notices.py
          git diff --exit-code NOTICE-crates
      - name: Lint the workflows and scripts
        run: |
          go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          shellcheck --external-sources scripts/wheels/*.sh
      - name: Build with the oldest Rust that Cargo.toml allows
        run: |
          oldest=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$oldest"
          cargo "+$oldest" check --locked --features python
      - run: cargo check --manifest-path fuzz/Cargo.toml
      - run: make test-installs
      - run: make test-pythons PYTHONS=abi3:3.10
