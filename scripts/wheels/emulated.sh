#!/usr/bin/env bash
# On x86-64 Debian or Ubuntu, with micromamba: smoke-tests the aarch64 wheel under qemu-user, and
# requires of it the same fingerprints and verdicts as the x86-64 wheel gives.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

has micromamba || { echo "An aarch64 Python comes from conda-forge: install micromamba." >&2 && exit 1; }
libc=/usr/aarch64-linux-gnu
if ! has qemu-aarch64 || [[ ! -d $libc/lib ]]; then
    from_apt qemu-user libc6-arm64-cross
fi
from_conda python-aarch64 --platform linux-aarch64 python=3.14
emulated=(qemu-aarch64 -L "$libc" "$tools/python-aarch64/bin/python3.14")

DIST=$scratch/dist scripts/wheels/build.sh {x86_64,aarch64}-unknown-linux-gnu
python -m zipfile --extract "$scratch"/dist/*x86_64.whl "$scratch/x86_64"
python -m zipfile --extract "$scratch"/dist/*aarch64.whl "$scratch/aarch64"

EMULATED=1 PYTHONPATH=$scratch/aarch64 smoke_test "${emulated[@]}"
PYTHONPATH=$scratch/x86_64 python -m scripts.wheels.verdicts "$scratch/x86_64.txt"
PYTHONPATH=$scratch/aarch64 "${emulated[@]}" -m scripts.wheels.verdicts "$scratch/aarch64.txt"
diff "$scratch"/{x86_64,aarch64}.txt
echo "x86-64 and aarch64 agree on all $(wc -l <"$scratch/aarch64.txt") lines."
