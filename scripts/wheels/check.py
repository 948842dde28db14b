"""Checks wheels and sdists against the checkout: python scripts/wheels/check.py FILE..."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAX_WHEEL_BYTES = 4_000_000
LICENCES = ("LICENSE", "NOTICE", "NOTICE-crates")


def tracked(*paths):
    listing = subprocess.check_output(["git", "ls-files", "-z", *paths], cwd=ROOT, encoding="utf-8")
    return set(listing.split("\0")[:-1])


def wheel_faults(path):
    with zipfile.ZipFile(path) as wheel:
        names = {name for name in wheel.namelist() if not name.endswith("/")}
    info = "-".join(path.name.split("-")[:2]) + ".dist-info/"
    wanted = {name.removeprefix("python/") for name in tracked("python")}
    wanted |= {f"{info}licenses/{name}" for name in LICENCES}
    yield from (f"lacks {name}" for name in sorted(wanted - names))
    others = sorted(name for name in names - wanted if not name.startswith(info))
    if len(others) != 1 or not others[0].startswith("stepguard/_core."):
        yield f"should add only the native module to the tracked files, but adds {others}"
    if path.stat().st_size >= MAX_WHEEL_BYTES:
        yield f"is not under {MAX_WHEEL_BYTES:,} bytes"


def sdist_faults(path):
    with tarfile.open(path) as sdist:
        names = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    wanted = tracked("python", "src", "Cargo.toml", "Cargo.lock", "build.rs", "pyproject.toml", *LICENCES)
    yield from (f"lacks {name}" for name in sorted(wanted - names))
    yield from (f"has the untracked {name}" for name in sorted(names - tracked() - {"PKG-INFO"}))


def main(paths):
    failed = False
    for path in paths:
        print(f"{path.name}: {path.stat().st_size:,} bytes")
        for fault in wheel_faults(path) if path.suffix == ".whl" else sdist_faults(path):
            print(f"  {fault}")
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main(map(Path, sys.argv[1:])) if sys.argv[1:] else __doc__)
