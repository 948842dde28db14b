#!/usr/bin/env bash
# Installs a wheel, the sdist and the committed tree by its git URL, and smoke-tests each.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

# try NAME SOURCE
try() {
    local bin=$scratch/$1/bin log=$scratch/$1.log
    echo "Installing the $1"
    python -m venv "$scratch/$1"
    # The builds share their dependencies, and cargo would take an earlier build of ours for this one.
    [[ $1 == wheel ]] || cargo clean --quiet --release --package stepguard
    (cd "$scratch" && "$bin/python" -m pip install --verbose "$2") &>"$log" || { cat "$log" && exit 1; }
    [[ $1 == wheel ]] || grep --only-matching 'Compiling stepguard v[^ ]*' "$log"
    smoke_test "$bin/python"
    "$bin/stepguard" --version
}

maturin build --release --locked --out "$scratch/dist"
maturin sdist --out "$scratch/dist"
python scripts/wheels/check.py "$scratch"/dist/*
try wheel "$scratch"/dist/*.whl
try sdist "$scratch"/dist/*.tar.gz
try repository "git+file://$PWD@$(git rev-parse HEAD)"
