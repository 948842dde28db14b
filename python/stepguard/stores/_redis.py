"""A store in Redis or Valkey. Each operation is one script, and so one atomic round trip."""

from __future__ import annotations

import re

from stepguard.stores._address import Address
from stepguard.stores._amounts import pack, unpack
from stepguard.stores._protocol import Activity, Call, Delay, Reply, Request, unpack_samples, unpack_steering
from stepguard.stores._redis_client import Client, Script, as_text
from stepguard.stores._time import PERIODS

_BUDGET_KEY = re.compile(rf"stepguard:budget:(total|{'|'.join(PERIODS)}):(.+)")
_BUDGET, _WINDOW = Script("budget.lua"), Script("window.lua")


class RedisBackend:
    """Keys are named `stepguard:PART:NAME`. Those of one script must share NAME, which a cluster hashes."""

    def __init__(self, address: Address) -> None:
        self._client = Client(address)

    def exchange(self, request: Request) -> Reply:
        arguments: list[object] = [
            request.action,
            request.period or "",
            "" if request.now_us is None else request.now_us,
            request.writer,
            request.born_us,
            request.seen_us,
            request.writes,
            request.written_us,
            pack(request.limits) if request.limits else "",
            request.hold_id,
            pack(request.amount),
            request.hold_us,
            request.position.waiting,
            int(request.position.is_first),
            int(request.position.may_pass),
            pack(request.position.claim),
            " ".join(request.ended),
            request.new_state or "",
            " ".join("-" if limit is None else str(limit) for limit in request.new_limits),
        ]
        for entry in request.entries:
            arguments += entry.number, pack(entry.spent), entry.hold_id, pack(entry.held), entry.due_us
        name = f"{request.period or 'total'}:{request.key}"
        keys = [f"stepguard:{part}:{name}" for part in ("budget", "holds", "writers", "claims")]
        fields = as_text(self._client.run(_BUDGET, keys, arguments)).split(",")
        if request.action != "peek":
            self._client.warn_of_settings()
        now_us, born_us, writes, lost_data, due_us = map(int, fields[:5])
        used, held, limits = map(unpack, fields[5:8])
        steering = unpack_steering(*fields[8:10])
        reply = Reply(now_us, born_us, writes, bool(lost_data), due_us, used, held, limits, steering)
        if request.action != "peek":
            return reply
        holds, writers, waiting = (field.split() for field in fields[10:13])
        counts = list(zip(waiting[::2], map(int, waiting[1::2]), strict=True))
        samples = unpack_samples(fields[13], int(fields[14]))
        return reply._replace(activity=Activity(holds, writers, counts, samples))

    def budgets(self, key: str | None) -> list[tuple[str, str | None]]:
        if key is not None:
            wanted = (f"stepguard:budget:{period}:{key}" for period in ("total", *PERIODS))
            names = {name for name in wanted if self._client.command("EXISTS", name)}
        else:
            names = self._client.scan("stepguard:budget:*")
        found = filter(None, map(_BUDGET_KEY.fullmatch, names))
        return [(name[2], None if name[1] == "total" else name[1]) for name in found]

    def take(self, key: str, call: Call, now_us: int | None) -> Delay | None:
        reason, _, wait_us = self._change_window(key, "take", now_us, *call).partition(" ")
        return (reason, int(wait_us)) if reason else None

    def lower(self, key: str, call_id: str, tokens: int) -> None:
        self._change_window(key, "lower", None, call_id, tokens)

    def pause(self, key: str, model: str, delay_us: int, now_us: int | None) -> None:
        self._change_window(key, "pause", now_us, model, delay_us)

    def forget(self, key: str, call_id: str | None) -> None:
        self._change_window(key, "reset" if call_id is None else "forget", None, call_id or "")

    def _change_window(self, key: str, action: str, now_us: int | None, *arguments: object) -> str:
        # A window lasts minutes, so its format can be in its name, and a new format can start empty.
        keys = [f"stepguard:{part}:1:{key}" for part in ("rate", "rate-tokens", "rate-state", "rate-pauses")]
        return as_text(
            self._client.run(_WINDOW, keys, [action, "" if now_us is None else now_us, *arguments])
        )
