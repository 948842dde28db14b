#!/usr/bin/env bash
# On x86-64 Debian or Ubuntu, with micromamba: builds an unoptimised Windows wheel with MinGW, and runs
# the smoke test and the core tests against it under Wine.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

has micromamba || { echo "A Windows Python comes from conda-forge: install micromamba." >&2 && exit 1; }
if ! has wine || ! has x86_64-w64-mingw32-gcc; then
    from_apt wine wine64 gcc-mingw-w64-x86-64-win32
fi
# Python 3.12 and NumPy 2 call functions that Wine 8 lacks.
from_conda python-windows --platform win-64 python=3.11
uv pip install --quiet --python "$(command -v python)" --python-platform windows --python-version 3.11 \
    --target "$scratch/site" --group test 'numpy<2'

use_full_rust x86_64-pc-windows-gnu
RUSTC_BOOTSTRAP=1 maturin build --locked --features abi3 --target x86_64-pc-windows-gnu --out "$scratch/dist" -Z build-std
python -m zipfile --extract "$scratch"/dist/*.whl "$scratch/site"

# So does Rust's standard library, for its random numbers.
x86_64-w64-mingw32-gcc -shared -x c -o "$scratch/site/stepguard/bcryptprimitives.dll" - <<'END'
char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }
END

export WINEPREFIX=$tools/wine WINEDEBUG=-all WINEPATH=Z:$tools/python-windows/Library/bin
windows=(env "PYTHONPATH=Z:$scratch/site" wine "$tools/python-windows/python.exe")
# Python takes a redirected file from Wine for an invalid handle, but it takes a pipe.
exec </dev/null &> >(cat)
wine winecfg -v win10
smoke_test "${windows[@]}"
"${windows[@]}" -m pytest --quiet -p no:cacheprovider @scripts/wheels/core-tests.txt
