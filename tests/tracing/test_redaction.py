"""What is kept out of records: secrets, bulk, and on request all content."""

import dataclasses
import json
import uuid

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepguard import JsonlFileSink, LoopDetected, LoopGuard, StdoutSink, Tracer
from stepguard._core import encode_json, redact

# Joined to their prefixes below, so that no scanner takes this file for a leak.
S = "Zq7" * 12


def encoded(value, *limit):
    return json.loads(encode_json(value, *limit))


@pytest.mark.parametrize(
    "template",
    [
        *("sk-{}", "sk-proj-{}", "sk-ant-api03-{}", "AIza{}", "ghp_{}", "hf_{}", "xoxb-{}", "sk_live_{}"),
        *("eyJhbGciOiJI.{0}.{0}", "line\\nsk-{}", "q=a%20sk-{}", "KEY_sk-{}", "鍵はsk-{}です"),
        "curl -H 'Authorization: Basic {}' https://example.com",
        "Cookie: theme=dark; session={}",
        "sent Bearer {} twice",
        "postgres://app:{}@db.example/main",
        "redis://:{}@cache.example",
        "https://example.com/v1?alt=sse&key={}",
        "https://example.com/f?X-Amz-Signature={}&n=1",
        "https://example.com/cb#access_token={}",
        "export AWS_SECRET_ACCESS_KEY={}",
        "OPENAI_API_KEY = '{}'",
        "password: {}",
        '{{"client_secret": "two words {}"}}',
        '"{{\\"apiKey\\": \\"{}\\"}}"',
        "{{'x-api-key': b'{}'}}",
        "deploy --auth-token {} --fast",
        "-----BEGIN RSA PRIVATE" + " KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE" + " KEY-----\n{}",
    ],
)
def test_secrets_in_text_are_replaced(template):
    clean = redact(template.format(S))
    assert "Zq7" not in clean
    assert "[REDACTED]" in clean
    assert redact(clean) == clean
    assert encoded(template.format(S)) == clean


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 input_tokens: 12 token_count=7, cost per token: 0.002",
        "the task-list-for-the-whole-quarter is on the risk-assessment-committee's desk",
        "https://example.com:8080/a?page=2&next_page_token=abcdef#top, mail me@example.com",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, id 123e4567-e89b-12d3-a456-426614174000",
        "the bearer of bad news forgot the password again; api_key=None; if token == other:",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_fields_are_redacted_by_name_but_token_counts_are_not():
    secret = {"password": 1234, "X-Api-Key": "k", "accessToken": "t", "credentials": {"user": "u"}}
    plain = {"input_tokens": 12, "token": 5, "tokens": ["a"], "key": "name", "api_key": None, "author": "me"}
    assert encoded({"deep": [secret | plain]}) == {"deep": [dict.fromkeys(secret, "[REDACTED]") | plain]}
    assert encoded([("Authorization", "x"), ["--token", "x", "-v"], ["password", "name"]]) == [
        ["Authorization", "[REDACTED]"],
        ["--token", "[REDACTED]", "-v"],
        ["password", "name"],
    ]


def test_a_secret_reaches_no_sink_by_any_route(sink, tmp_path, capsys):
    key = f"sk-{S}"

    class Client:
        def __repr__(self):
            return f"Client({key})"

    sinks = [sink, JsonlFileSink(tmp_path / "t.jsonl"), StdoutSink()]
    tracer = Tracer(sinks, service=key, session_id=key, metadata={"secret": S}, guards=[LoopGuard(2)])
    with pytest.raises(LoopDetected), tracer.trace(key, key) as root:
        root.event(key, {key: Client(), (key, 1): key.encode()})
        with root.span("tool.a") as step:
            step.result = {"nested": [key]}
        with pytest.raises(OSError), root.span("tool.b"):
            raise OSError(f"401 for {key}")
        while True:
            root.event(f"tool.{key}", {"password": S})
    for written in (json.dumps(sink.events), (tmp_path / "t.jsonl").read_text(), capsys.readouterr().out):
        assert "Zq7" not in written
        assert "401 for [REDACTED]" in written


def test_content_can_be_left_out(sink):
    tracer = Tracer(sink, guards=[LoopGuard()], capture_content=False)
    with pytest.raises(LoopDetected), tracer.trace("run", "private") as root:
        root.event("tool.a", {"q": "private"})
        root.event("tool.result", "private")
        root.cost.add("gpt-4o", 10)
        while True:
            with pytest.raises(OSError), root.span("tool.b", "private"):
                raise OSError("private")
    assert "private" not in json.dumps(sink.events)
    assert {"args_hash", "result_hash"} <= set(sink.steps[-1])
    assert sink.steps[-1]["error"] == {"type": "OSError", "message": ""}
    assert sink.named("llm.usage")[0]["usage"]["input_tokens"] == 10
    assert sink.named("guard.stop")[0]["data"]["guard"] == "LoopGuard"


harmless = st.text().filter(lambda text: redact(text) == text)
documents = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | harmless,
    lambda inner: st.lists(inner) | st.dictionaries(st.text('abcé\n"', max_size=9), inner),
    max_leaves=8,
)


@given(documents)
def test_json_that_fits_comes_back_unchanged(value):
    assert encoded(value, 1 << 20) == value


@given(documents, st.integers(0, 300))
def test_json_that_is_cut_is_still_json_and_near_its_limit(value, limit):
    line = encode_json([value] * 50, limit)
    assert isinstance(json.loads(line), list)
    assert len(line.encode()) < limit + 500
    assert len(line.splitlines()) == 1


def test_what_json_lacks():
    @dataclasses.dataclass
    class Login:
        user: str
        password: str

    class Page(pydantic.BaseModel):
        number: int

    class Hostile:
        def __repr__(self):
            raise RuntimeError

    assert encoded([Login("u", "p"), Page(number=1), {3}, b"\xffa", "\ud800", float("nan"), 2**70]) == [
        *({"user": "u", "password": "[REDACTED]"}, {"number": 1}, [3]),
        *("\ufffda", "\ufffd", "NaN", "0x400000000000000000"),
    ]
    assert encoded({1: 0, None: 0, (1, "a"): 0}) == {"1": 0, "null": 0, '[1,"a"]': 0}
    assert str(uuid.UUID(int=1)) in encoded(uuid.UUID(int=1))
    assert "Hostile" in encoded(Hostile())


def test_cycles_depth_and_bulk_are_cut():
    cycle = {"name": "a"}
    cycle["self"] = cycle
    assert encoded(cycle) == {"name": "a", "self": "[cut]"}
    deep = wide = []
    for _ in range(2000):
        deep, wide = [deep], [wide, wide]
    assert encode_json(deep) == "[" * 32 + '"[cut]"' + "]" * 32
    for bulk in (wide, list(range(10**5)), dict.fromkeys(range(10**5)), "\0" * 10**7, ["é" * 10**6] * 99):
        assert 8000 < len(encode_json(bulk).encode()) < 17_000
    text = encoded({"log": "start " + "x" * 10**7 + " end", "status": 1})
    assert (text["log"][:6], text["log"][-4:], text["status"]) == ("start ", " end", 1)


def test_a_tracer_sets_the_size(sink):
    with (
        Tracer(sink, max_value_bytes=300).trace("run") as root,
        root.span("tool." + "n" * 9999, "a" * 9999) as s,
    ):
        s.result = "r" * 9999
    assert len(json.dumps(sink.steps[0])) < 1500
