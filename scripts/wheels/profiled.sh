#!/usr/bin/env bash
# Builds this machine's wheel as a release does: guided by a profile of train.py. build.sh cannot, because
# zig does not link the profiler.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

use_full_rust "$(rustc --print host-tuple)"
rm -rf "$CARGO_TARGET_DIR/profiled"
maturin build --release --locked --pgo --out "$CARGO_TARGET_DIR/profiled"
python scripts/wheels/check.py "$CARGO_TARGET_DIR"/profiled/*.whl
