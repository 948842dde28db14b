"""Asks an approver about a call, and denies the call if no clear answer comes in time."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from stepguard._callables import is_async
from stepguard.governance._approval import ApprovalRequest, Approver, Decision


def ask(approver: Approver, request: ApprovalRequest, seconds: float) -> Decision:
    answer = _in_thread(approver, request, seconds)
    try:
        wait([answer], seconds)
        return answer.result() if answer.done() else _too_late(seconds)
    finally:
        request.withdrawn.set()


async def ask_async(approver: Approver, request: ApprovalRequest, seconds: float) -> Decision:
    import asyncio

    answer: asyncio.Future[Decision]
    if is_async(approver):
        answer = asyncio.ensure_future(_awaited(lambda: approver(request)))
    else:
        answer = asyncio.wrap_future(_in_thread(approver, request, seconds))
    try:
        await asyncio.wait([answer], timeout=seconds)
        return answer.result() if answer.done() and not answer.cancelled() else _too_late(seconds)
    finally:
        request.withdrawn.set()
        answer.cancel()


def _in_thread(approver: Approver, request: ApprovalRequest, seconds: float) -> Future[Decision]:
    """Calls the approver in a daemon thread, so that one that never returns cannot keep the process alive."""
    future: Future[Decision] = Future()
    future.set_running_or_notify_cancel()

    def consult() -> None:
        try:
            answer = approver(request)
            if inspect.isawaitable(answer):
                import asyncio

                async def pending(_: ApprovalRequest) -> bool:
                    return await answer

                future.set_result(asyncio.run(ask_async(pending, request, seconds)))
            else:
                future.set_result(_judged(answer))
        except BaseException as failure:
            future.set_result(_failed(failure))

    threading.Thread(
        target=contextvars.copy_context().run, args=[consult], name="stepguard-approver", daemon=True
    ).start()
    return future


async def _awaited(answer: Callable[[], Any]) -> Decision:
    try:
        return _judged(await answer())
    except Exception as failure:
        return _failed(failure)


def _judged(answer: object) -> Decision:
    if isinstance(answer, bool):
        return Decision(answer, "the approver agreed" if answer else "the approver refused")
    return Decision(False, f"the approver returned {type(answer).__name__}, and only True approves")


def _failed(failure: BaseException) -> Decision:
    return Decision(False, f"the approver failed with {type(failure).__name__}: {failure}")


def _too_late(seconds: float) -> Decision:
    return Decision(False, f"the approver gave no answer within {seconds:g} s")
