"""Passes a request to the meter, and records what later requests need to know about it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping

from stepguard._core import BudgetGuard, CostCeilingGuard, ModelCall, Tally, current_run, may_be_model_call
from stepguard.errors import GuardError, StoreError
from stepguard.gateway import subscriptions
from stepguard.gateway._errors import REFUSED, Refusal
from stepguard.gateway._runs import RESEND_SECONDS, RecentRefusals, is_permanent, refusal_of_run
from stepguard.gateway._workers import Workers
from stepguard.transports._gateways import HELD_HEADER, for_program
from stepguard.transports._patches import HTTP
from stepguard.transports._requests import is_signed

# These paths look like paid calls, but the meter ignores a request to them that costs nothing.
_MAY_BE_FREE = re.compile(r"/(files|cancel|threads/[^/]+/messages)/?$")


class WorkerState:
    """What the requests of one worker share."""

    def __init__(self, workers: Workers | None, tally: Tally | None) -> None:
        self.workers, self.tally, self.resends = workers, tally, RecentRefusals(RESEND_SECONDS)
        self.tracer = for_program(HTTP.settings[-1].tracer)
        guards = [guard for each in HTTP.settings for guard in each.tracer.guards]
        self.has_cap = any(isinstance(guard, BudgetGuard | CostCeilingGuard) for guard in guards)


class Metering:
    """The metering of one request."""

    def __init__(
        self, state: WorkerState, run: str, method: str, url: str, headers: Mapping[str, str]
    ) -> None:
        self._state, self._run, self._method, self._url, self._headers = state, run, method, url, headers
        self._is_list_price = subscriptions.is_subscription(headers)
        self._is_counted = False

    def open(self, body: bytes) -> ModelCall | None:
        """Starts metering a request. Returns None if it costs nothing, and raises if it must be refused."""
        if (meter := HTTP.meter) is None:
            raise Refusal(503, "closing", "the gateway's guards have been taken off")
        call = None
        if may_be_model_call(self._method, self._url):
            call = meter.request(
                self._method,
                self._url,
                self._headers.get,
                body,
                not is_signed(self._url, self._headers.get),
                # That backend rejects an output cap.
                may_cap=not subscriptions.is_chatgpt(self._headers),
                is_list_price=self._is_list_price,
            )
        if call is None:
            self._check_is_free(body)
            return None
        try:
            self._check_is_not_held()
            for key in call.keys_left[:1]:
                self._state.resends.check((self._run, key))
        except Refusal:
            call.close(None, True)
            raise
        return call

    def _check_is_not_held(self) -> None:
        """Refuses a call that its client has already reserved on our budget.

        The header can never skip metering.
        """
        for name in self._headers.get(HELD_HEADER, "").split(","):
            if budget := HTTP.stored_budgets.get(name):
                advice = (
                    f"this client and the gateway both meter with the budget {budget.key!r} in one store, so "
                    "each call would count twice. Take that budget off the client, or give it another key"
                )
                raise Refusal(REFUSED, "held_twice", advice)

    def _check_is_free(self, body: bytes) -> None:
        path = self._url.partition("?")[0]
        is_paid = may_be_model_call("POST", path) and not _MAY_BE_FREE.search(path)
        if is_paid and path.endswith("/conversations"):
            # Mistral's are paid for and OpenAI's are free, which the meter tells apart in any JSON.
            with contextlib.suppress(ValueError, RecursionError):
                is_paid = not isinstance(json.loads(body.decode() or "{}"), dict)
        if is_paid and self._state.has_cap and (body or self._method == "POST"):
            advice = "the meter cannot read this call, so no budget can hold it; POST the API's JSON in UTF-8"
            raise Refusal(REFUSED, "unreadable", advice)

    def refusal(self, stop: GuardError) -> Refusal:
        if self._run and (run := current_run()) and (latched := run.stopped) and is_permanent(latched):
            return refusal_of_run(self._run, latched)
        return Refusal.of(stop)

    def note_end(self, call: ModelCall, stop: Refusal | None) -> None:
        """Records the end of a sent call, before its client can react. It is safe to call more than once."""
        state = self._state
        if state.workers and not self._run:
            state.workers.note(call.keys_left)
        if stop and stop.status == REFUSED and stop.code != StoreError.code:
            # Clients retry after an error in mid-stream. The meter would take the retry for a new request, so
            # we remember to refuse it.
            for key in call.keys_left[:1]:
                state.resends.remember((self._run, key), stop)
        if call.admission and not self._is_counted:
            self._is_counted = True
            if state.tally:
                state.tally.count_call()
            if self._is_list_price:
                subscriptions.note_call()
