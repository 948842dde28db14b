#!/usr/bin/env bash
# pythons.sh PYTHON...: installs a wheel under each interpreter, and runs the core tests against it.
# A PYTHON is a version, such as 3.10 or 3.14t, or a path. With `abi3:` before it, it gets the stable-ABI
# wheel in place of one of its own. Its environment stays in $tools/test-VERSION.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

interpreter() {
    if uv python find --system "$1" 2>/dev/null; then
        return
    elif has micromamba; then
        local abi=${1/./}
        from_conda "python-$1" "python=${1%t}" "python_abi=*=*_cp$abi"
        echo "$tools/python-$1/bin/python"
    else
        uv python install --no-bin "$1" >&2
        uv python find --system "$1"
    fi
}

for wanted in "$@"; do
    base=$(interpreter "${wanted#abi3:}")
    version=$("$base" -c 'import sys; print("%d.%d%s" % (*sys.version_info[:2], sys.abiflags))')
    python=$tools/test-$version/bin/python
    uv venv --quiet --clear --python "$base" "$tools/test-$version"

    features=python wheels=$(mktemp -d -p "$scratch")
    [[ $wanted != abi3:* ]] || features=abi3
    maturin build --release --locked --features "$features" --interpreter "$python" --out "$wheels"
    python scripts/wheels/check.py "$wheels"/*.whl
    uv pip install --quiet --python "$python" --group test "$wheels"/*.whl
    smoke_test "$python"
    "$python" -m pytest --quiet @scripts/wheels/core-tests.txt
done
