"""`stepguard gateway`: the guards as an HTTP service, for programs in any language."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import socket

from stepguard import bootstrap
from stepguard._money import exact_dollars
from stepguard._settings import TOKEN_VARIABLE
from stepguard.cli._guard_options import add_guard_options, guard_settings
from stepguard.cli._run_summary import price_notice, say, spending
from stepguard.errors import GuardError
from stepguard.gateway import require_extra, upstreams
from stepguard.gateway._workers import MOST_WORKERS
from stepguard.guards import BudgetGuard
from stepguard.stores import read_budgets
from stepguard.transports._providers import PROVIDERS

DEFAULT_KEY = "gateway"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_guard_options(parser, "all clients together", DEFAULT_KEY)
    add(
        "--host",
        default="127.0.0.1",
        help="The address to listen on. Any address other than loopback needs a token.",
    )
    add(
        "--port",
        type=int,
        default=8080,
        help="The port to listen on. The default is 8080, and 0 picks a free one.",
    )
    token = parser.add_mutually_exclusive_group()
    token.add_argument("--token", help=f"The secret that clients must send. The default is {TOKEN_VARIABLE}.")
    token.add_argument("--token-file", metavar="FILE", help="Read the token from this file.")
    add(
        "--upstream",
        metavar="NAME=URL",
        action="append",
        default=[],
        help="Forward requests for /NAME/... to URL/... You can repeat this option.",
    )
    add(
        "--workers",
        metavar="N",
        type=int,
        default=1,
        help="The number of worker processes. The default is 1.",
    )


def run(args: argparse.Namespace) -> int:
    require_extra()
    if not 1 <= args.workers <= MOST_WORKERS:
        raise ValueError(f"--workers must be from 1 to {MOST_WORKERS}")
    if args.workers > 1 and not hasattr(os, "fork"):
        raise ValueError("--workers needs fork, which this system lacks; run several gateways on one --store")
    settings = guard_settings(args)
    token, routes = _token(args), _upstreams(args.upstream)
    with _listen(args.host, args.port) as listener:
        from stepguard.gateway import proxy
        from stepguard.gateway.service import Service

        proxy.check(listener, routes, token)
        setup = bootstrap.Setup(**settings, children=False)
        stored = [each for each in setup.guards if isinstance(each, BudgetGuard) and each.store]
        for budget in stored:
            # Reading a budget creates it in its store, so that `stepguard budget` can show and change it.
            _ = budget.state
        bootstrap.apply_permanently(setup)
        service = Service(listener, routes, token, setup.tracer)
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if setup.budget is None:
            say("there is no budget. To set one, give --budget.")
        service.run(args.workers, lambda: print(f"stepguard gateway: listening on {address}", flush=True))
    own = [guard for guard in setup.guards if guard not in stored]
    say(spending(service.tally.calls, own), *map(_shared_spending, stored), price_notice())
    return 0


def _shared_spending(budget: BudgetGuard) -> str | None:
    """Describes a stored budget, which includes others' spending and may have a limit set from outside."""
    with contextlib.suppress(GuardError):
        for status in read_budgets(str(budget.store), budget.key):
            if status.period == budget.period and (limit := status.limit["cost_usd"]) is not None:
                when = f" this {status.period}" if status.period else ""
                return (
                    f"all who share the budget {status.key!r} have spent "
                    f"${status.used['cost_usd']:.4f} of {exact_dollars(limit)}{when}."
                )
    return None


def _token(args: argparse.Namespace) -> str | None:
    token: str | None = os.environ.get(TOKEN_VARIABLE) if args.token is None else args.token
    if args.token_file is not None:
        with open(args.token_file, encoding="utf-8-sig", errors="replace") as file:
            token = file.read(2048)
    # An empty one is what a script passes on when its own variable is unset.
    if token is not None and not re.fullmatch(r"[!-~]{1,1024}", token := token.strip()):
        raise ValueError(
            "the token must be 1 to 1,024 ASCII characters with no space; try: openssl rand -hex 24"
        )
    return token


def _upstreams(given: list[str]) -> dict[str, str]:
    named = {}
    for each in given:
        name, has_url, url = each.partition("=")
        if not has_url or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise ValueError(
                "--upstream takes NAME=URL with a name in lower case, as in groq=https://HOST/v1"
            )
        if name in named or re.fullmatch(r"t|health|api|v1.*", name):
            raise ValueError(f"the name {name!r} is taken; give that upstream another")
        named[name] = upstreams.checked(f"--upstream {name}", url)
    replaced = {variable for each in PROVIDERS if each.name in named for variable in each.variables}
    return upstreams.from_environment({k: v for k, v in os.environ.items() if k not in replaced}) | named


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise ValueError("--port must be from 0 to 65535")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family, backlog=4096)
    except (OSError, TypeError) as problem:
        raise OSError(f"cannot listen on {host}:{port} ({problem}); give another --host or --port") from None
