"""The stages of one governed call. Each may block, so the async form runs them in a thread."""

from __future__ import annotations

import inspect
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from stepguard._core import Limits, Run, report_step
from stepguard._deadline import cancelled_at_deadline, within_deadline
from stepguard._waiting import offload
from stepguard.errors import GuardError, ToolDenied
from stepguard.governance._approval import ApprovalPolicy, ApprovalRequest, Decision
from stepguard.governance._arguments import freeze
from stepguard.governance._audit_writer import AuditWriter
from stepguard.governance._grants import Grant
from stepguard.governance._tool import Tool, granted
from stepguard.run import entered
from stepguard.tracing import Tracer
from stepguard.tracing._step import Step


class Call:
    """One tool call. Call `admit`, then `authorize`, and then `perform` or `perform_async`."""

    def __init__(
        self,
        name: str,
        tool: Tool | None,
        policy: ApprovalPolicy,
        remembered: list[Grant],
        audit: AuditWriter,
        run: Run | None,
        tracer: Tracer | None,
    ) -> None:
        self._name, self._tool, self._policy, self._audit = name, tool, policy, audit
        self._remembered, self._run, self._tracer = remembered, run, tracer
        #: Set once the guards have let the call pass.
        self._step: Step | None = None
        self._label = {"call": os.urandom(8).hex(), "tool": name}
        self._args: Any = None
        self._started = 0.0
        self._limits = run and Limits(run, tracer._shared_limits if tracer else None)

    @property
    def blocks(self) -> bool:
        """Whether the stages wait for a disk or a store."""
        return self._audit.log is not None or (self._limits is not None and self._limits.has_store)

    @property
    def seconds_to_answer(self) -> float:
        return within_deadline(self._run, self._policy.timeout_seconds)

    def admit(self, args: object) -> Decision | None:
        """Validates, checks the guards and applies the policy. `None` if the approver must be asked."""
        with self._refusals():
            tool = self._validated(args)
            self._check()
            try:
                permission, self._advice, before_asking = tool.judge(self._frozen)
            except Exception as failure:
                raise self._denied("unknown_permission", f"its permission is unknown: {failure}") from failure
            self.request = ApprovalRequest(
                self._name, permission, self._frozen, _defaults=tool.defaults, _remembered=self._remembered
            )
            decision = self._policy._decide(self.request._call)
            if decision is None:
                before_asking()
            return decision

    def authorize(self, decision: Decision, asked: bool) -> None:
        """Returns only if the call may run, and is in the audit log."""
        details: dict[str, Any] = {
            **self._label,
            "permission": self.request.permission,
            "reason": decision.reason,
        }
        details["args"] = self.request.args  # A fresh copy, since a custom guard may have changed `_args`.
        with self._refusals():
            if asked:
                grants = self.request._always[:1] if decision.approved else []
                if grants and grants[0] in self._remembered:
                    details["reason"] = f"the approver agreed, and had allowed {grants.pop()}"
                always = {"always": str(grants[0])} if grants else {}
                self._audit.require("approval", {**always, **details, "approved": decision.approved})
                self._remembered += grants
            if asked and self._limits is not None:
                self._limits.check()  # The run may have stopped while a person was thinking.
            if not decision.approved:
                why = f"it is a {self.request.permission} call and {decision.reason}"
                raise self._denied("not_approved", why, self._advice)
            self._audit.require("tool_call", details)

    def abandon(self) -> None:
        """Records that the caller stopped waiting for the approver."""
        if self._step is not None:
            self._step.cancel()
        reason = "the call was interrupted before an answer"
        self._audit.report(
            "approval", {**self._label, "reason": reason, "approved": False, "args": self._args}
        )

    def _check(self) -> None:
        if self._run is not None:
            with entered(self._run):
                step = Step(
                    self._tracer._recorder if self._tracer else self._run, self._name, self._args, "registry"
                )
            step.check()
            self._step = step

    def _running(self) -> AbstractContextManager[object]:
        self._started = time.monotonic()
        if self._step is None:
            return nullcontext()
        self._step.start()
        return self._step

    def perform(self) -> Any:
        """Calls a function that is not async, and concludes."""
        token = granted.set(self.request.permission)
        try:
            with self._running():
                result = self._invoke()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"tool {self._name} returned a coroutine; define it with async def")
        except BaseException as failure:
            self._conclude(None, failure)
            raise
        finally:
            granted.reset(token)
        self._conclude(result, None)
        return result

    async def perform_async(self) -> Any:
        """Awaits an async function, until the run's deadline at most, and concludes."""
        try:
            with self._running():
                work = self._invoke()
                result = await (work if self._run is None else cancelled_at_deadline(self._run, work))
        except GeneratorExit:  # A coroutine that is being collected may not wait, nor take a lock.
            raise
        except BaseException as failure:
            await offload(self.blocks, self._conclude, None, failure)
            raise
        await offload(self.blocks, self._conclude, result, None)
        return result

    def _conclude(self, result: object, failure: BaseException | None) -> None:
        """Audits the outcome and records the step. A guard's stop never hides a failure."""
        error = None if failure is None else f"{type(failure).__name__}: {failure}"
        outcome = {"result": result} if failure is None else {"error": error}
        milliseconds = round((time.monotonic() - self._started) * 1e3, 3)
        self._audit.report("tool_result", {**self._label, "duration_ms": milliseconds, **outcome})
        if isinstance(failure, GuardError) and not isinstance(failure, ToolDenied):
            self._report_stop(failure)
        stop = self._record(result if failure is None else error, failure is not None)
        if stop is not None and failure is None:
            raise stop

    def _validated(self, args: object) -> Tool:
        problem = None
        try:
            self._frozen = freeze(args)
            self._args = json.loads(self._frozen)
            if self._tool is not None:
                function, keywords = self._tool.function, self._tool.keywords(self._frozen)
                self._invoke: Callable[[], Any] = lambda: function(**keywords)
        except Exception as failure:  # A pydantic model's validators may raise anything.
            self._args, problem = args if self._args is None else self._args, failure
        if self._tool is not None and problem is None:
            return self._tool
        # Check the guards even for an invalid call, or a stopped agent could go on making such calls for
        # ever.
        self._check()
        if self._tool is None:
            raise self._denied("unknown_tool", "no such tool is registered")
        raise self._denied("invalid_arguments", f"its arguments are invalid: {problem}") from problem

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        """Audits why a call does not run. A denial is a failed step, so that guards see one that repeats."""
        try:
            yield
        except GuardError as refusal:
            if not isinstance(refusal, ToolDenied) or (self._run and refusal is self._run.stopped):
                if self._step is not None:
                    self._step.cancel()
                self._report_stop(refusal)
                raise
            reason = str(refusal)
            self._audit.report(
                "tool_denied", {**self._label, "code": refusal.code, "reason": reason, "args": self._args}
            )
            if self._step is not None:
                self._step.start()
            self._record(reason, True)
            raise

    def _record(self, result: object, failed: bool) -> GuardError | None:
        try:
            if self._step is not None:
                self._step.finish(result, failed=failed)
            elif self._run is not None:
                report_step(self._run, self._name, self._args, result, "registry", error=failed)
        except GuardError as stop:
            self._report_stop(stop)
            return stop
        return None

    def _report_stop(self, stop: GuardError) -> None:
        details = {"guard": stop.guard, "code": stop.code, "message": str(stop), "args": self._args}
        self._audit.report("guard_stop", {**self._label, **details})

    def _denied(self, code: str, why: str, advice: str = "") -> ToolDenied:
        message = f"{self._name[:128]!r} was denied: {why}. {advice}".rstrip()
        return ToolDenied(message, guard="ToolRegistry", code=code)
