import asyncio
import dataclasses
import json
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepguard import Run, TimeoutExceeded, TimeoutGuard
from stepguard.governance import ApprovalPolicy, ToolDenied, ToolRegistry
from stepguard.testing import ManualClock

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def governed(policy, permission="destructive", **options):
    """A registry with the tool `act`, and the values that it has been run with."""
    registry, ran = ToolRegistry(policy, **options), []
    registry.register(lambda value=None, flag=False: ran.append(value), permission=permission, name="act")
    return registry, ran


def call(registry, args=None, awaited=False):
    return asyncio.run(registry.acall("act", args)) if awaited else registry.call("act", args)


@settings(max_examples=200)
@given(
    mode=st.sampled_from(["read-only", "workspace-write", "prompt", "allow"]),
    permission=st.sampled_from(["read", "write", "destructive"]),
    answer=st.sampled_from([True, False, None, 1, "yes", RuntimeError, SystemExit, "no approver"]),
    run_mode=st.sampled_from(["enforce", "observe"]),
    awaited=st.booleans(),
    answers_later=st.booleans(),
)
def test_a_call_runs_only_if_the_mode_or_the_approver_allows(
    mode, permission, answer, run_mode, awaited, answers_later
):
    def approver(request):
        asked.append(request.permission)
        if isinstance(answer, type):
            raise answer
        return answer

    async def async_approver(request):
        return approver(request)

    asked = []
    chosen = async_approver if answers_later and answer is not SystemExit else approver
    registry, ran = governed(
        ApprovalPolicy(mode, approver=None if answer == "no approver" else chosen), permission
    )
    with Run([], mode=run_mode), suppress(ToolDenied):
        call(registry, awaited=awaited)
    free = permission == "read" or mode == "allow" or (mode, permission) == ("workspace-write", "write")
    asks = not free and mode != "read-only" and answer != "no approver"
    assert asked == [permission] * asks
    assert len(ran) == (free or (asks and answer is True))


@given(st.lists(st.booleans(), max_size=5))
def test_an_approval_is_used_once(answers):
    pending = iter(answers)
    registry, ran = governed(ApprovalPolicy(approver=lambda request: next(pending)))
    for count in range(1, len(answers) + 2):
        with suppress(ToolDenied):
            call(registry, {"value": 1})
        assert len(ran) == sum(answers[:count])


@given(json_values, st.booleans())
def test_what_runs_is_what_was_approved(value, awaited):
    def approver(request):
        shown.append(json.dumps(request.args["value"]))
        request.args["value"].append("changed by the approver")
        args["value"].append("changed by the caller")
        return True

    args, shown = {"value": [value]}, []
    registry, ran = governed(ApprovalPolicy(approver=approver))
    call(registry, args, awaited)
    assert shown == [json.dumps(ran[0])] == [json.dumps([value])]


@given(json_values, json_values | st.sampled_from([0, 0.0, False, 1, 1.0, True]))
def test_a_preauthorization_covers_only_its_exact_arguments(allowed, other):
    entries = [("act", {"value": allowed}), ("other", {"value": other}), "ac"]
    registry, ran = governed(ApprovalPolicy(preauthorized=entries))
    call(registry, {"flag": False, "value": allowed})
    for args in ({"value": other}, {"value": allowed, "flag": True}, {"value": allowed, "flag": 0}):
        with suppress(ToolDenied):
            call(registry, args)
    assert len(ran) == 1 + (json.dumps(allowed, sort_keys=True) == json.dumps(other, sort_keys=True))


@given(st.text(st.characters(exclude_categories=()), max_size=30))
def test_a_request_is_shown_whole_as_inert_text(text):
    shown = []
    registry, _ = governed(ApprovalPolicy(approver=lambda request: not shown.append(str(request))))
    call(registry, {"value": f"\x1b[2J\r\x7f\x9b\u202e{text}"})
    title, argument = shown[0].split("\n")
    assert title == '"act" (destructive)'
    assert argument.isascii() and argument.isprintable()
    assert json.dumps(text)[1:] in argument


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_late_answer_is_a_denial(log, awaited, is_async):
    def slow(request):
        return request.withdrawn.wait()

    async def slow_async(request):
        await asyncio.Event().wait()

    registry, ran = governed(
        ApprovalPolicy(approver=slow_async if is_async else slow, timeout_seconds=0.05), audit=log
    )
    with pytest.raises(ToolDenied, match="no answer within"):
        call(registry, awaited=awaited)
    assert (ran, log.kinds()) == ([], ["approval", "tool_denied"])


def test_a_run_that_stops_during_the_wait_runs_nothing(log):
    clock = ManualClock()
    registry, ran = governed(ApprovalPolicy(approver=lambda request: not clock.advance(100)), audit=log)
    with Run([TimeoutGuard(60)], clock=clock), pytest.raises(TimeoutExceeded):
        call(registry)
    assert (ran, log.kinds()) == ([], ["approval", "guard_stop"])


def test_cancelling_the_call_withdraws_the_request(log):
    asked, requests = threading.Event(), []

    def approver(request):
        requests.append(request)
        asked.set()
        return request.withdrawn.wait()

    async def cancel():
        task = asyncio.ensure_future(registry.acall("act"))
        await asyncio.to_thread(asked.wait)
        task.cancel()
        await asyncio.wait([task])

    registry, ran = governed(ApprovalPolicy(approver=approver), audit=log)
    asyncio.run(cancel())
    assert requests[0].withdrawn.is_set()
    assert (ran, [record["data"]["approved"] for record in log.records()]) == ([], [False])


def test_a_policy_is_a_frozen_value():
    args = {"value": [1]}
    policy = ApprovalPolicy(preauthorized=["act", ("other", args)])
    args["value"].append(2)
    same = ApprovalPolicy("prompt", preauthorized=[("other", {"value": [1]}), "act"])
    assert {policy} == {same} == {pickle.loads(pickle.dumps(policy))} == {dataclasses.replace(policy)}
    assert call(governed(policy)[0], {"value": "anything"}) is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.mode = "allow"


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "Allow"},
        {"approver": True},
        {"preauthorized": "act"},
        {"preauthorized": [("act",)]},
        {"preauthorized": [("act", {"value": object()})]},
        {"preauthorized": ["act"], "mode": "read-only"},
        {"timeout_seconds": float("nan")},
    ],
)
def test_bad_policies_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))[:8] + "|read-only"):
        ApprovalPolicy(**options)


AT_THE_TERMINAL = """
import fcntl, sys, termios
from stepguard.governance import *
if len(sys.argv) > 1:
    fcntl.ioctl(int(sys.argv[1]), termios.TIOCSCTTY, 0)
for seconds in map(float, sys.stdin):
    registry = ToolRegistry(ApprovalPolicy(approver=terminal_approver, timeout_seconds=seconds))
    registry.register(lambda text: "ran", permission="write", name="act")
    try:
        print(registry.call("act", {"text": chr(27) + "[2J"}), flush=True)
    except ToolDenied as denied:
        print(denied, flush=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_terminal_prompt():
    def shown(until):
        text = b""
        while until not in text:
            text += os.read(keyboard, 1)
        return text

    def outcome(seconds, typed):
        print(seconds, file=agent.stdin, flush=True)
        assert rb'"text": "\u001b[2J"' in shown(b"[y/N] ")
        os.write(keyboard, typed)
        return agent.stdout.readline()

    keyboard, terminal = os.openpty()
    command = [sys.executable, "-c", AT_THE_TERMINAL]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*command, str(terminal)], pass_fds=[terminal], **pipes) as agent:
        assert outcome(60, b" Yes\n") == "ran\n"
        assert "refused" in outcome(60, b"\n")
        assert "no answer" in outcome(0.5, b"")
        shown(b"(withdrawn)")
        os.write(keyboard, b"y\n")  # Too late for that question, and too early for the next.
        shown(b"y\r\n")
        assert "refused" in outcome(60, b"n\n")
    os.close(keyboard)
    os.close(terminal)
    with subprocess.Popen(command, **pipes) as agent:
        assert "no terminal" in agent.communicate("60\n")[0]
