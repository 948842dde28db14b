#!/usr/bin/env bash
# build.sh [TARGET...]: builds stable-ABI wheels in $DIST, with zig as the linker.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

dist=${DIST:-dist}
targets=("$@")
if ((${#targets[@]} == 0)); then
    # Windows is left out because its wheel links against Microsoft's libraries, which zig lacks.
    targets=({x86_64,aarch64}-{unknown-linux-gnu,unknown-linux-musl,apple-darwin})
fi

has_std() {
    [[ -d $(rustc --print target-libdir --target "$1") ]]
}

use_full_rust "${targets[@]}"

for target in "${targets[@]}"; do
    build=(maturin build --release --locked --features abi3 --zig --target "$target" --out "$dist")
    case $target in
    *-linux-gnu) build+=(--compatibility manylinux2014) ;;
    *-linux-musl) build+=(--compatibility musllinux_1_2) ;;
    esac
    if has_std "$target"; then
        "${build[@]}"
    elif [[ -d $(rustc --print sysroot)/lib/rustlib/src ]]; then
        # conda-forge has no standard library for musl, but it has the source.
        RUSTC_BOOTSTRAP=1 "${build[@]}" -Z build-std
    else
        echo "Rust has no standard library for $target. Install rustup or micromamba, or set TARGETS." >&2
        exit 1
    fi
done
