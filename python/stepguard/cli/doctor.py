"""`stepguard doctor`: whether this installation can do its job. It sends nothing and patches nothing."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from importlib import metadata
from typing import NamedTuple

from stepguard import __version__, _core
from stepguard._extras import install_hint, requirements_by_extra
from stepguard._plurals import count
from stepguard.cli._terminal import add_json, print_json, safe
from stepguard.errors import LoopDetected

STALE_AFTER_DAYS = 90


class Finding(NamedTuple):
    name: str
    # "ok", "warning", "absent" or "failed". Only the last is a failure.
    status: str
    detail: str


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="The configuration file to check. The default is STEPGUARD_CONFIG, or else stepguard.json.",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "core": _core_works,
        "config": lambda: _config(args.config),
        "prices": lambda: _prices(date.today()),
        "SDKs": _sdks,
        "clients": _clients,
        "extras": _extras,
    }
    findings = []
    for name, check in checks.items():
        try:
            findings += list(check())
        except Exception as problem:  # Whatever is broken, the other checks are still of use.
            findings.append(Finding(name, "failed", str(problem) or type(problem).__name__))
    healthy = all(finding.status != "failed" for finding in findings)
    if args.json:
        print_json({"ok": healthy, "checks": [finding._asdict() for finding in findings]})
    else:
        width = max(len(finding.name) for finding in findings)
        for name, status, detail in findings:
            print(f"{status.upper() if status == 'failed' else status:<8} {name:<{width}}  {safe(detail)}")
    return 0 if healthy else 1


def _core_works() -> Iterator[Finding]:
    run = _core.Run()
    try:
        for _ in range(30):
            run.step("search", {"query": "doctor"}, "No results were found for that query.")
    except LoopDetected:
        python = f"{platform.python_implementation()} {platform.python_version()}"
        yield Finding(
            "core", "ok", f"{__version__} on {python}; stopped a test loop at step {run.steps_taken}"
        )
    else:
        yield Finding("core", "failed", "the default guards let a test loop run; reinstall stepguard")


def _config(given: str | None) -> Iterator[Finding]:
    from stepguard._agentguard import check_agentguard_budget
    from stepguard._settings import environment, resolve
    from stepguard.config import FILE_NAME

    if variables := environment():
        yield Finding("variables", "ok", ", ".join(f"STEPGUARD_{name.upper()}" for name in sorted(variables)))
    settings, guards = resolve({"config": given})
    in_force = ", ".join(type(guard).__name__ for guard in guards) or "no guards"
    if "config" in settings:
        if any(_core.looks_for_loops(guard) for guard in guards):
            yield Finding("config", "ok", f"{settings['config']}: {in_force}")
        else:
            advice = "none of them looks for loops, as a StuckGuard or a profile would"
            yield Finding("config", "warning", f"{settings['config']}: {in_force}; {advice}")
    else:
        yield Finding("config", "absent", f"no {FILE_NAME} here, so: {in_force}")
    if not any(isinstance(guard, _core.BudgetGuard) for guard in guards):
        try:
            if warning := check_agentguard_budget():
                yield Finding("budget", "warning", warning)
        except ValueError as problem:
            yield Finding("budget", "failed", str(problem))


def _prices(today: date) -> Iterator[Finding]:
    day, source = _core.price_snapshot()
    age = max((today - date.fromisoformat(day)).days, 0)
    detail = f"{source} of {day}, {count(age, 'day')} old"
    if age > STALE_AFTER_DAYS:
        yield Finding(
            "prices", "warning", f"{detail}; upgrade stepguard, or give newer prices in a price file"
        )
    else:
        yield Finding("prices", "ok", detail)


def _sdks() -> Iterator[Finding]:
    from stepguard.providers import SDKS

    for sdk in SDKS:
        if_unhookable = "warning", "is metered, but may retry a refusal or wrap it"
        yield _hooked(sdk.package, next(iter(sdk.modules)), sdk.modules, if_unhookable)


def _clients() -> Iterator[Finding]:
    from stepguard.transports._hooks import CLIENTS

    # LiteLLM would download these as it is imported.
    for name in "LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS":
        os.environ.setdefault(name, "True")
    packages: dict[str, dict[str, str]] = {}
    for module, ours in CLIENTS.items():
        package = module.partition(".")[0]
        packages.setdefault(module if package in sys.stdlib_module_names else package, {})[module] = ours
    for package, modules in packages.items():
        yield _hooked(package, package, modules, ("failed", "cannot be metered"))


def _hooked(
    package: str, top_module: str, modules: Mapping[str, str], if_unhookable: tuple[str, str]
) -> Finding:
    """Checks that a package can be hooked. `if_unhookable` is the status and message if it cannot."""
    from stepguard.transports._hooks import hooks_for, is_installed

    if not is_installed(top_module):
        return Finding(package, "absent", "not installed")
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        version = "this version"
    try:
        # A version without one of these modules sends nothing through it.
        present = [module for module in modules if is_installed(module)]
        for module in present:
            importlib.import_module(module)
    except Exception as problem:  # A package that cannot be imported spends nothing.
        return Finding(package, "warning", f"{version} cannot be imported: {problem}")
    try:
        for module in present:
            hooks_for(module, modules[module])
    except (AttributeError, ImportError) as problem:
        return Finding(package, if_unhookable[0], f"{version} {if_unhookable[1]}: {problem}")
    return Finding(package, "ok", f"{version} can be metered")


def _extras() -> Iterator[Finding]:
    for extra, requirements in requirements_by_extra().items():
        packages = [re.split(r"[^\w.-]", requirement)[0] for requirement in requirements]
        try:
            versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
        except metadata.PackageNotFoundError:
            yield Finding(f"[{extra}]", "absent", install_hint(extra))
        else:
            yield Finding(f"[{extra}]", "ok", versions)
