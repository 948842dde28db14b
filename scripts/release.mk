# Wheels and installs. The Makefile includes this, and CONTRIBUTING.md describes it.
.PHONY: wheels test-installs test-pythons test-emulated test-wine

# Oldest, newest and free-threaded. Each is a version or the path of an interpreter, and `abi3:` before it
# asks for the stable-ABI wheel.
PYTHONS ?= 3.10 3.15 3.14t abi3:3.15
# Rust's names for the platforms. By default, every one that can be built from here.
TARGETS ?=

# The scripts make environments of their own, and must not be steered to the Makefile's.
WITH_TOOLS := env -u VIRTUAL_ENV -u PYO3_PYTHON PATH="$(BIN):$$PATH"

wheels: .venv/.zig
	$(WITH_TOOLS) scripts/wheels/build.sh $(TARGETS)
	$(BIN)/maturin sdist --out dist
	$(BIN)/python scripts/wheels/check.py dist/*

test-installs: .venv/.tools
	$(WITH_TOOLS) scripts/wheels/installs.sh

test-pythons: .venv/.tools
	$(WITH_TOOLS) scripts/wheels/pythons.sh $(PYTHONS)

test-emulated: .venv/.zig
	$(WITH_TOOLS) scripts/wheels/emulated.sh

test-wine: .venv/.tools
	$(WITH_TOOLS) scripts/wheels/wine.sh

.venv/.zig: .venv/.tools
	$(BIN)/uv pip install --quiet 'ziglang==0.15.*'
	touch $@
