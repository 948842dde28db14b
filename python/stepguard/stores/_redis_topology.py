"""Finds the primary that holds a key: the URL's one server, or what Sentinels or a cluster's nodes say."""

from __future__ import annotations

import math
import re
import sys
import time
from contextlib import suppress
from typing import Any

import redis
from redis.cluster import ClusterNode, NodesManager
from redis.crc import key_slot
from redis.sentinel import Sentinel

from stepguard.errors import StoreError
from stepguard.stores._address import Node
from stepguard.stores._link import BACKOFF_PER_WAIT
from stepguard.stores._process import reraise_interrupt
from stepguard.stores._protocol import Outage
from stepguard.stores._redis_errors import FAILURES, causes
from stepguard.stores._redis_server import Settings

# However many threads fail at once, a process asks where the primaries are only this often.
LOOKUP_PAUSE_SECONDS = 0.1
# A primary that Sentinel has replaced accepts writes for several seconds more, all of which are then lost.
SENTINEL_CHECK_SECONDS = 1.0

_HASH_TAG = re.compile(r"[^{]*\{[^}]+\}")


class Topology:
    """One server, or one address that always leads to the primary."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def stored_name(self, key: str) -> str:
        return key

    def plain_name(self, stored: str) -> str:
        return stored

    def primary(self, key: str) -> Node:
        return self._settings.address.nodes[0]

    def primaries(self) -> set[Node]:
        return {self.primary("")}

    def report_failure(self, node: Node) -> None:
        """Notes that a node did not serve a key that it was thought to hold."""


class _Discovered(Topology):
    """Asks the seeds in turn. It takes no lock: each change is one assignment, and any order is sound."""

    def __init__(self, settings: Settings, check_seconds: float) -> None:
        super().__init__(settings)
        self._check_seconds = check_seconds
        self._seeds = list(settings.address.nodes)
        self._by_slot: dict[int, Node] = {}
        self._asked = self._due = -math.inf

    def _ask(self, seed: Node) -> dict[int, Node]:
        """The primary of each hash slot, according to one seed."""
        raise NotImplementedError

    def _slot(self, key: str) -> int:
        return 0

    def primary(self, key: str) -> Node:
        slot = self._slot(key)
        if slot not in self._by_slot:
            self._look_up()
        elif time.monotonic() >= self._due:
            # The primary that is known may well be working.
            with suppress(StoreError):
                self._look_up()
        if node := self._by_slot.get(slot):
            return node
        self._demote(self._seeds[0])
        raise self._unavailable(f"no node serves hash slot {slot}")

    def primaries(self) -> set[Node]:
        self._look_up()
        return set(self._by_slot.values())

    def report_failure(self, node: Node) -> None:
        due = self._asked + LOOKUP_PAUSE_SECONDS
        if due < self._due:
            self._due = due
            # The seed that named this node may be cut off from the others, and so out of date.
            self._demote(self._seeds[0])
        self._demote(node)

    def _demote(self, node: Node) -> None:
        self._seeds = sorted(self._seeds, key=lambda seed: seed == node)

    def _look_up(self) -> None:
        already_handling = sys.exc_info()[1]
        self._asked = start = time.monotonic()
        # Meanwhile, other threads go on with the primaries that are known.
        self._due = start + self._check_seconds
        failures: list[StoreError] = []
        for seed in self._seeds:
            try:
                self._by_slot = self._ask(seed)
                return
            except StoreError as error:
                failures.append(error)
            except FAILURES as error:
                failures.append(self._explain(causes(error, already_handling)))
            self._demote(seed)
            if time.monotonic() - start >= self._settings.address.timeout:
                break
        # Seeds that are silent must not take up the time of calls to a primary that works.
        self._due = max(self._due, start + (time.monotonic() - start) * (1 + BACKOFF_PER_WAIT))
        # Report a wrong password or name before an outage, because `fail_open` must not let that through.
        raise min(failures, key=lambda failure: isinstance(failure, Outage))

    def _explain(self, chain: list[BaseException]) -> StoreError:
        """redis-py's cluster errors wrap the one that says what happened."""
        return self._settings.explain(next((e for e in chain if isinstance(e, redis.RedisError)), chain[0]))

    def _unavailable(self, why: str) -> Outage:
        return Outage(f"The store {self._settings.address.name} is unavailable: {why}.")


class SentinelTopology(_Discovered):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, SENTINEL_CHECK_SECONDS)
        self._idle: dict[Node, Sentinel] = {}

    def _ask(self, seed: Node) -> dict[int, Node]:
        settings, service = self._settings, self._settings.address.service
        # A client is kept only once its reply is read, so that no request can get another's reply.
        sentinel = self._idle.pop(seed, None) or Sentinel(  # type: ignore[no-untyped-call,unused-ignore]
            [seed], sentinel_kwargs={"connection_pool": settings.pool(seed, db=0, **settings.sentinel_login)}
        )
        # `discover_master` would report a wrong password, a wrong name and an interrupt as "no master".
        services: Any = sentinel.sentinels[0].sentinel_masters()
        self._idle[seed] = sentinel
        if service not in services:
            raise StoreError(
                f"The store {settings.address.name} names a service that its Sentinel does not monitor. "
                f"It monitors: {', '.join(sorted(services)) or 'nothing'}."
            )
        state = services[service]
        if not sentinel.check_master_state(state, service):  # type: ignore[no-untyped-call,unused-ignore]
            raise self._unavailable("its primary is down, and Sentinel has not yet promoted a replica")
        return {0: (state["ip"], state["port"])}

    def _explain(self, chain: list[BaseException]) -> StoreError:
        failure = super()._explain(chain)
        if isinstance(failure, Outage):
            return failure
        return StoreError(
            f"{failure} The URL's hosts must be Sentinels, and a password that they require "
            "goes in ?sentinel_password=."
        )


class ClusterTopology(_Discovered):
    def __init__(self, settings: Settings) -> None:
        # A node that has lost a slot says so, which makes regular checks needless.
        super().__init__(settings, math.inf)

    def stored_name(self, key: str) -> str:
        """`stepguard:PART:{NAME}`, so that keys with one NAME share a slot, unless NAME has its own tag.

        Redis hashes what lies between the first "{" and the next "}". That is never empty here, because
        NAME begins with a period or a format, and so it is the same for each PART whatever braces follow.
        """
        prefix, part, name = key.split(":", 2)
        return key if _HASH_TAG.match(name) else f"{prefix}:{part}:{{{name}}}"

    def plain_name(self, stored: str) -> str:
        return re.sub(r"^(\w+:\w+:)\{(.*)\}$", r"\1\2", stored)

    def _slot(self, key: str) -> int:
        return key_slot(key.encode())

    def _ask(self, seed: Node) -> dict[int, Node]:
        pool = self._settings.pool(seed)
        try:
            start = ClusterNode(*seed, redis_connection=redis.Redis(connection_pool=pool))  # type: ignore[no-untyped-call,unused-ignore]
            cluster = NodesManager([start], require_full_coverage=False)
        except IndexError as error:
            reraise_interrupt(error)
            raise self._unavailable("the cluster has no hash slots assigned") from None
        finally:
            pool.disconnect()
        nodes = {name: (node.host, node.port) for name, node in cluster.nodes_cache.items()}
        # The URL's nodes may all be replaced in time.
        known = [*nodes.values(), *self._settings.address.nodes]
        self._seeds = list(dict.fromkeys([node for node in self._seeds if node in known] + known))
        return {slot: nodes[holders[0].name] for slot, holders in cluster.slots_cache.items()}


TOPOLOGIES = {"": Topology, "sentinel": SentinelTopology, "cluster": ClusterTopology}
