"""Turns redis-py's exceptions into stepguard's, without passwords."""

from __future__ import annotations

import re

import redis
from redis import exceptions

from stepguard.errors import StoreError
from stepguard.stores._address import Address, Node
from stepguard.stores._process import reraise_interrupt
from stepguard.stores._protocol import Outage, newer_format, unreadable

FAILURES = (redis.RedisError, exceptions.RedisClusterException, OSError)

# redis-py drops a reply's code if it has a class for it, which depends on its version. Subclasses are first.
_CODES = {
    exceptions.MovedError: "MOVED",
    exceptions.AskError: "ASK",
    exceptions.TryAgainError: "TRYAGAIN",
    exceptions.MasterDownError: "MASTERDOWN",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.ClusterCrossSlotError: "CROSSSLOT",
    exceptions.ReadOnlyError: "READONLY",
}
# Replies of a server that is full, busy, failing over or unable to save.
_PASSING = re.compile(r"\b(OOM|BUSY|MISCONF|LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|NOREPLICAS)\b|maxmemory")


class ScriptMissing(StoreError):
    """The server has not seen the script, as after a restart or a failover."""


class Redirect(Outage):
    """A cluster node's MOVED, ASK or TRYAGAIN. The last names no node."""

    code: str
    node: Node | None = None


def causes(error: BaseException, already_handling: BaseException | None) -> list[BaseException]:
    """The error and those that it wraps. Raises any that is an interrupt, which redis-py wraps too."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause is not already_handling:
        reraise_interrupt(cause)
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return chain


def explain(error: BaseException, address: Address, passwords: list[str]) -> StoreError:
    name = address.name
    code = next((f"{code} " for kind, code in _CODES.items() if isinstance(error, kind)), "")
    text = code + str(error).rstrip(".")
    if isinstance(error, exceptions.NoScriptError):
        return ScriptMissing(f"The store {name} does not have stepguard's script.")
    if version := re.search(r"STEPGUARD format (\d+)", text):
        return newer_format(name, version[1])
    if "STEPGUARD" in text or "WRONGTYPE" in text:
        return unreadable(name, "a key that begins with 'stepguard:' holds corrupt or foreign data")
    if reply := re.match(r"(MOVED|ASK) \d+ (\S*):(\d+)|TRYAGAIN|CROSSSLOT", text):
        if address.mode != "cluster":
            return wrong_mode(address, "cluster")
        if reply[0] != "CROSSSLOT":
            redirect = Redirect(f"The store {name} is unavailable: a hash slot is being moved ({reply[0]}).")
            redirect.code = reply[1] or reply[0]
            if reply[1]:
                redirect.node = reply[2], int(reply[3])
            return redirect
    denied = isinstance(error, redis.AuthenticationError)
    lost = isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError)
    passing = (lost and not denied) or _PASSING.search(text)
    # The longest first, since one may contain another.
    for password in sorted(passwords, key=len, reverse=True):
        text = text.replace(password, "***")
    if passing:
        return Outage(f"The store {name} is unavailable: {text}.")
    return StoreError(f"The store {name} refused stepguard: {text}.")


def wrong_mode(address: Address, mode: str) -> StoreError:
    """The error for a plain redis:// URL that leads to a Sentinel or to a node of a cluster."""
    scheme, _, place = address.name.partition("://")
    url = f"{scheme.partition('+')[0]}+{mode}://{place.partition('/')[0]}"
    what, url = ("a Sentinel", f"{url}/SERVICE") if mode == "sentinel" else ("part of a Redis Cluster", url)
    return StoreError(f"The store {address.name} is {what}. Write {url}, with the same password and options.")
