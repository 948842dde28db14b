#!/usr/bin/env bash
# Installs a wheel, the sdist and the committed tree by its git URL, and smoke-tests each.
# shellcheck source=scripts/wheels/common.sh
source "$(dirname "$0")/common.sh"

# One path for all three, since PyO3 is rebuilt whenever the interpreter's path changes.
environment=$scratch/environment
python -m venv "$environment"
PYO3_PYTHON=$environment/bin/python maturin build --release --locked --out "$scratch/dist"
maturin sdist --out "$scratch/dist"

for source in "$scratch"/dist/*.whl "$scratch"/dist/*.tar.gz "git+file://$PWD@$(git rev-parse HEAD)"; do
    echo "Installing $source"
    python -m venv --clear "$environment"
    (cd "$scratch" && "$environment/bin/python" -m pip install --quiet --disable-pip-version-check "$source")
    smoke_test "$environment/bin/python"
    "$environment/bin/stepguard" --version
done
