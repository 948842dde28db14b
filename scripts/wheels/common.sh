# shellcheck shell=bash
# What the scripts here share. They start in the checkout, with python, uv and maturin on PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Toolchains and interpreters are kept between runs.
tools=$CARGO_TARGET_DIR/tools
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

has() {
    command -v "$1" >/dev/null
}

# from_conda NAME SPEC...: installs the packages in $tools/NAME, once.
from_conda() {
    local prefix=$tools/$1
    shift
    [[ -e $prefix/.ready ]] && return
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2 && touch "$prefix/.ready"
}

from_apt() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "$@"
}

# use_full_rust TARGET...: puts a Rust on PATH that has a standard library for each target.
use_full_rust() {
    if has micromamba; then
        from_conda rust {rust,rust-src,rust-std-{x86_64,aarch64}-{unknown-linux-gnu,apple-darwin}}=1.94.0
        PATH=$tools/rust/bin:$PATH
    elif has rustup; then
        rustup target add "$@"
    fi
}

# smoke_test PYTHON...: runs the smoke test outside the checkout.
smoke_test() {
    cp scripts/smoke_test.py "$scratch"
    (cd "$scratch" && "$@" smoke_test.py)
}
