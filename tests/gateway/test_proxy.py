"""The proxy, in a thread of this process, between real clients and a loopback server."""

import asyncio
import contextlib
import gzip
import http.client
import json
import socket
import subprocess
import sys
import threading
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

pytest.importorskip("aiohttp")
pytest.importorskip("zstandard")

import zstandard

from stepguard import (
    BudgetGuard,
    RateLimitGuard,
    StreamGuard,
    Tracer,
    default_guards,
    patch_http,
    unpatch_http,
)
from stepguard.gateway import _bodies, _errors, _runs, _socket_owners, proxy, subscriptions, upstreams
from stepguard.gateway._framing import Framing
from stepguard.stores._steering import steer
from tests.support.byte_server import DROP, HANG, Answer, ByteServer, bedrock_frame, refusing_url
from tests.support.gateways import CHAT, Client, chat, until, upstreams_at
from tests.support.model_server import Reply

SEARCH = Reply(tool_calls=[("search", {"q": "x"})])
BABBLE = Reply(text="I will now try the same thing once more. " * 400)
CLAUDE = {"model": "claude-haiku-4-5", "max_tokens": 9000, "messages": [{"role": "user", "content": "Hi"}]}
SSE = {"content-type": "text/event-stream"}
SECRET = "hunter-two-is-the-word"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def raw():
    with ByteServer(Answer([b"{}"])) as server:
        yield server


@pytest.fixture
def start():
    """The test's own clients are in the patched process, so the patch's hooks are taken off them."""
    from stepguard.transports import _patches

    def start(url, *guards, budget=5.0, **settings):
        records, guard = (
            [],
            budget if isinstance(budget, BudgetGuard | None) else BudgetGuard(max_cost_usd=budget),
        )
        tracer = Tracer(SimpleNamespace(emit=records.append), guards=[*guards, *([guard] if guard else [])])
        patch_http(tracer)
        stack.callback(unpatch_http, tracer)
        _patches._clients.remove()
        listener, ready = stack.enter_context(socket.create_server(("127.0.0.1", 0))), Future()

        async def serve():
            async with proxy.serving(listener, upstreams_at(url), **settings):
                ready.set_result((asyncio.get_running_loop(), done := asyncio.Event()))
                await done.wait()

        client = Client(listener.getsockname()[1])
        served = stack.enter_context(ThreadPoolExecutor(1)).submit(asyncio.run, serve())
        stack.callback(served.result)
        loop, done = ready.result(30)
        stack.callback(loop.call_soon_threadsafe, done.set)
        client.budget, client.records = guard, records
        client.calls = lambda: [each for each in records if each["phase"] == "end" and each.get("model")]
        return client

    with contextlib.ExitStack() as stack:
        yield start


def event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps({"model": "gpt-4o", "choices": choices, **more}).encode()


def sdk_calls(openai_url, anthropic_url, gemini_url):
    """For each API, a function that makes one call through its SDK, streamed or not."""
    openai, anthropic = pytest.importorskip("openai"), pytest.importorskip("anthropic")
    genai = pytest.importorskip("google.genai")

    def gpt(stream, responses=False):
        with openai.OpenAI(base_url=openai_url, api_key="k") as client:
            if responses:
                return list(client.responses.create(model="gpt-4o", input="Hi", stream=stream))
            return list(client.chat.completions.create(**chat(), stream=stream))

    def claude(stream):
        with anthropic.Anthropic(base_url=anthropic_url, api_key="k") as client:
            return list(client.messages.create(**CLAUDE, stream=stream))

    def gemini(stream):
        with genai.Client(api_key="k", vertexai=False, http_options={"base_url": gemini_url}) as client:
            generate = client.models.generate_content_stream if stream else client.models.generate_content
            return list(generate(model="gemini-2.5-flash", contents="Hi"))

    return {"chat": gpt, "responses": lambda stream: gpt(stream, True), "messages": claude, "gemini": gemini}


@pytest.mark.parametrize("ends", [("/v1", "", ""), ("/openai", "/anthropic", "/gemini")])
def test_sdks_work_with_only_a_base_url_and_are_charged_the_bill(server, start, ends):
    gateway = start(server.url, token=SECRET)
    for call in sdk_calls(*(f"{gateway.url}/t/{SECRET}{end}" for end in ends)).values():
        assert call(False) and call(True)
    until(lambda: len(gateway.calls()) == 8)
    assert gateway.budget.state.cost_used == pytest.approx(float(server.bill))
    assert {path.partition(":")[0].replace("v1beta", "v1") for path, *_ in server.received} == {
        CHAT,
        "/v1/responses",
        "/v1/messages",
        "/v1/models/gemini-2.5-flash",
    }
    assert SECRET not in repr(server.received) + repr(gateway.records)


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
def test_a_stop_in_mid_stream_reaches_the_sdk_and_so_does_the_refusal_of_its_resend(server, start, api):
    server.default = BABBLE
    gateway = start(server.url, StreamGuard())
    call = sdk_calls(f"{gateway.url}/v1", gateway.url, gateway.url)[api]
    for stream in True, False, True:
        with pytest.raises(Exception, match="stepguard: "):
            call(stream)
    assert len(server.requests) == 1
    assert gateway.ask(chat("Something else")).status == 200


def test_a_resend_is_refused_only_for_a_while():
    now = [0.0]
    stops = _runs.RecentRefusals(600, lambda: now[0])
    stops.remember("key", _errors.Refusal(400, "loop", "no"))
    with pytest.raises(_errors.Refusal):
        stops.check("key")
    now[0] = 601
    stops.check("key")


def test_aws_reads_our_ending_and_gets_only_whole_frames():
    eventstream = pytest.importorskip("botocore.eventstream")
    frame, framing = bedrock_frame("contentBlockDelta", {}), Framing(_errors.AWS_FRAMES)
    buffer = eventstream.EventStreamBuffer()
    buffer.add_data(framing.whole(frame[:3]) + framing.whole(frame[3:] + frame[:20]))
    buffer.add_data(
        _errors.stream_error_event(_errors.Refusal(400, "loop", "no"), "/converse-stream", _errors.AWS_FRAMES)
    )
    first, last = buffer
    assert (first.headers[":message-type"], last.headers[":message-type"]) == ("event", "exception")
    assert json.loads(last.payload)["message"] == "stepguard: no"


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
def test_half_an_event_is_held_back(end):
    framing = Framing(_errors.EVENTS)
    assert framing.whole(b"data: 1" + end + b"data: 2" + end[:-1]) == b"data: 1" + end
    assert framing.whole(end[-1:]) == b"data: 2" + end


def test_an_event_passes_before_the_next_exists_and_a_hang_up_ends_the_call(raw, start):
    raw.script(Answer([event({"content": "Hello"}), HANG], headers=SSE, framing="chunked"))
    gateway = start(raw.url)
    with (
        gateway.begin(chat(stream=True, max_tokens=1000)) as connection,
        connection.getresponse() as response,
    ):
        assert b"Hello" in response.readline()
    assert raw.was_left.wait(30)
    assert 0.01 < until(gateway.calls)[0]["cost_usd"] == gateway.budget.state.cost_used < 0.011


def test_a_hang_up_before_any_reply_ends_the_call_and_charges_its_hold(raw, start):
    raw.script(Answer([HANG]))
    gateway = start(raw.url)
    with gateway.begin(chat(max_tokens=1000)):
        until(lambda: raw.requests and raw.requests[0].body)
    assert raw.was_left.wait(30)
    assert until(gateway.calls)[0]["cost_usd"] > 0.01


def test_a_client_that_leaves_after_the_last_word_is_charged_the_usage(raw, start, monkeypatch):
    left, abandon = threading.Event(), proxy.Relay.abandon
    monkeypatch.setattr(proxy.Relay, "abandon", lambda *given: (abandon(*given), left.set()))
    usage = event(usage={"prompt_tokens": 4, "completion_tokens": 1})
    raw.script(Answer([event({"content": "Hi"}, "stop"), left, usage], headers=SSE, framing="chunked"))
    gateway = start(raw.url)
    with gateway.begin(chat(stream=True)) as connection, connection.getresponse() as response:
        response.readline()
    assert until(gateway.calls)[0]["cost_usd"] == pytest.approx(0.00002)


def test_a_client_that_does_not_read_holds_the_upstream_back(start):
    piece, most = b": " + b"x" * 65_000 + b"\n\n", 2000
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway = start(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with gateway.begin(chat(stream=True)), listener.accept()[0] as upstream:
            upstream.recv(65_536)
            upstream.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            upstream.settimeout(1)
            with pytest.raises(TimeoutError):
                for _ in range(most):
                    upstream.sendall(piece)


def test_a_stream_that_breaks_does_not_pass_for_whole(raw, start):
    raw.script(Answer([event({"content": "Hel"}), DROP], headers=SSE, framing="chunked"))
    with pytest.raises(http.client.IncompleteRead):
        start(raw.url).ask(chat(stream=True))


def test_a_providers_error_passes_as_it_is_and_is_free(server, start):
    server.script(Reply(status=429, error="slow down", gzip=True))
    gateway = start(server.url)
    answer = gateway.ask(chat(stream=True), headers={"accept-encoding": "gzip, br"})
    assert (answer.status, answer.json["error"]["message"]) == (429, "slow down")
    assert (answer.headers["retry-after-ms"], gateway.budget.state.cost_used) == ("1", 0)


def test_a_spent_budget_is_final_and_a_rate_limit_is_not(server, start):
    gateway = start(server.url, RateLimitGuard(max_calls_per_minute=1), budget=0.01)
    refused = gateway.ask(chat("word " * 50_000))
    assert (refused.status, refused.code, refused.headers["x-should-retry"]) == (400, "max_cost_usd", "false")
    assert gateway.ask(chat()).status == 200
    limited = gateway.ask(chat(), headers={"x-stepguard-run": "a"})
    assert (limited.status, limited.headers["x-should-retry"]) == (429, None)
    assert gateway.ask(chat(), headers={"x-stepguard-run": "a"}).status == 429
    assert 0 < int(limited.headers["retry-after"]) <= 60
    assert len(server.requests) == 1


def test_a_reply_that_our_cap_cut_is_refused(server, start):
    server.default = Reply(output_tokens=10_000)
    answer = start(server.url, budget=0.02).ask(chat())
    assert (answer.status, answer.code) == (400, "reply_cut_short")
    assert ("`reply`" in answer.json["message"], "--budget" in answer.json["message"]) == (False, True)
    assert 0 < server.bill <= 0.02


def test_a_store_that_fails_refuses(server, start, tmp_path):
    (tmp_path / "b.db").write_text("not a database " * 100)
    budget = BudgetGuard(max_cost_usd=5, store=f"sqlite:///{tmp_path}/b.db", key="k")
    answer = start(server.url, budget=budget).ask(chat())
    assert (answer.status, answer.code, server.received) == (400, "store", [])


@pytest.mark.parametrize("headers", [{}, {"x-stepguard-run": "crowd"}])
def test_a_crowd_stays_within_the_cap_and_uses_it(server, start, headers):
    server.default = Reply(output_tokens=900, delay=0.02)
    gateway = start(server.url, budget=0.2)
    with ThreadPoolExecutor(40) as pool:
        answers = list(
            pool.map(lambda n: gateway.ask(chat(f"{n}", max_tokens=1000), headers=headers), range(40))
        )
    assert {(answer.status, answer.code) for answer in answers} == {(200, None), (400, "max_cost_usd")}
    assert 0.16 <= server.bill <= 0.2


def test_a_named_run_latches_alone_and_shows_in_the_trace(server, start, monkeypatch):
    monkeypatch.setattr(_runs, "MOST_RUNS", 2)
    server.default, named = SEARCH, {"x-stepguard-run": "job 7"}
    gateway = start(server.url, *default_guards())
    stop, turns = gateway.loop("Find it", named)
    assert (stop.status, turns < 12) == (400, True)
    assert "The run 'job 7' stays stopped; to go on, give a new name" in stop.json["message"]
    assert gateway.ask(chat("New"), headers=named).body == stop.body
    for other in "abc":
        assert gateway.ask(chat("New"), headers={"x-stepguard-run": other}).status == 200
    assert gateway.ask(chat("New"), headers=named).body == stop.body
    start_record, end_record = (each for each in gateway.records if each["name"] == "run:job 7")
    assert sum(call["run_id"] == start_record["run_id"] for call in gateway.calls()) == turns
    assert end_record["error"]
    assert gateway.ask(chat(), headers={"x-stepguard-run": "x" * 201}).code == "run_name"


@pytest.mark.parametrize(
    ("path", "headers", "code"),
    [
        (CHAT, {"origin": "null"}, "web_page"),
        (CHAT, {"sec-fetch-site": "same-origin", "sec-fetch-mode": "cors"}, "web_page"),
        (CHAT, {"sec-fetch-mode": "no-cors"}, "web_page"),
        (CHAT, {"host": "rebound.example:80"}, "host"),
        (CHAT, {"host": "localhost.rebound.example"}, "host"),
        ("{upstream}" + CHAT, {"host": "localhost"}, "not_a_proxy"),
        ("/mistral" + CHAT, {}, "no_route"),
        ("/openai@x/chat/completions", {}, "no_route"),
        (CHAT, {"content-encoding": "br"}, "encoding"),
        (CHAT, {"content-encoding": "gzip"}, "encoding"),
        (CHAT, {"content-encoding": "zstd"}, "encoding"),
        *(
            (path, {}, "path")
            for path in (
                "/v1/chat/%63ompletions",
                "/v1/chat/%2563ompletions",
                "/v1/chat%2Fcompletions",
                "/v1/chat/Completions",
                "/v1/chat/completions;a",
                "/v1/chat/completions%20",
                "/v1/chat/completions.json",
                "/v1/chat/completions%3F",
                "/v1/chat/completions/.",
                "/v1/chat//completions",
                "/v1/chat\\completions",
                "/openai/..%2Fadmin",
                "/openai/%2e%2e/admin",
            )
        ),
    ],
)
def test_what_is_refused_reaches_no_upstream(server, start, path, headers, code):
    answer = start(server.url).ask(chat(), path.replace("{upstream}", server.url), headers)
    assert (answer.code, server.received) == (code, [])


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/gemini/v1/models/gemini-2.5-flash%3AgenerateContent", '"contents": [{"parts": [{"text": "Hi"}]}]'),
        (CHAT + "/", '"model": "gpt-4o"'),
        (CHAT, '"model": "gpt-6-luna", "model": "gpt-4o"'),
        (CHAT, r'"model": "gpt-6-luna", "mod\u0065l": "gpt-4o"'),
    ],
)
def test_other_spellings_are_held_at_the_price_that_a_server_would_ask(server, start, path, fields):
    gateway, cheap = start(server.url, budget=0.002), chat("word " * 2000, model="gpt-6-luna")
    body = f'{{{fields}, "messages": {json.dumps(cheap["messages"])}}}'.encode()
    assert (gateway.ask(body, path).status, server.received) == (400, [])
    assert gateway.ask(cheap).status == 200


def test_no_tunnel_and_no_websocket(server, start):
    gateway = start(server.url)
    assert gateway.ask(None, server.url.removeprefix("http://"), method="CONNECT").status == 400
    upgrade = {"upgrade": "websocket", "connection": "upgrade"}
    assert gateway.ask(None, "/v1/responses", upgrade, "GET").status == 426
    assert server.received == []


def test_a_redirect_is_neither_followed_nor_passed_on(server, raw, start):
    raw.script(Answer([b""], 307, {"location": server.url + CHAT}))
    answer = start(raw.url).ask(chat())
    assert (answer.code, answer.headers["location"], server.received) == ("redirect", None, [])


def test_nodes_fetch_is_no_web_page(server, start, program):
    script = (
        "fetch(process.argv[1], {method: 'POST', body: process.argv[2]}).then(r => console.log(r.status))"
    )
    command = [program("node"), "-e", script, start(server.url).url + CHAT, json.dumps(chat())]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "200\n"


def test_the_token(server, start):
    gateway = start(server.url, token="a/b+c=")
    for path, headers in (CHAT, {}), (CHAT, {"x-stepguard-token": "a/b+c"}), ("/t/%C3%A9" + CHAT, {}):
        assert gateway.ask(chat(), path, headers).status == 401
    assert server.received == []
    assert gateway.ask(chat(), CHAT, {"x-stepguard-token": "a/b+c=", "host": "team.example"}).status == 200
    assert gateway.ask(chat(), "/t/a%2Fb+c=" + CHAT).status == 200
    assert not any("x-stepguard-token" in headers for _, headers, _ in server.received)
    assert gateway.ask(None, "/health", method="GET").status == 200


PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_body_is_metered_and_limited(server, start, monkeypatch, encoding):
    monkeypatch.setattr(_bodies, "MOST_BYTES", 10_000)
    gateway, headers = start(server.url), {"content-encoding": encoding}
    assert gateway.ask(PACKERS[encoding](json.dumps(chat()).encode()), headers=headers).status == 200
    assert gateway.ask(PACKERS[encoding](b" " * 10_001), headers=headers).status == 413
    assert gateway.budget.state.cost_used == pytest.approx(float(server.bill))
    assert ["content-encoding" in headers for _, headers, _ in server.received] == [False]


def test_a_large_body_is_refused_with_or_without_a_length(server, start, monkeypatch):
    monkeypatch.setattr(_bodies, "MOST_BYTES", 1000)
    gateway = start(server.url)
    assert gateway.ask(b" " * 1001).status == gateway.ask(iter([b" " * 1001])).status == 413
    assert gateway.ask(chat(), headers={"expect": "100-continue"}).status == 200


@pytest.mark.parametrize(
    "path",
    [
        CHAT,
        "/v1/responses",
        "/v1/messages",
        "/v1/embeddings",
        "/v1beta/models/gemini-2.5-flash:generateContent",
    ],
)
def test_a_body_that_the_meter_cannot_read_is_not_forwarded_under_a_cap(raw, start, path):
    gateway, text = (
        start(raw.url),
        json.dumps(CLAUDE | {"input": "Hi", "contents": [{"parts": [{"text": "Hi"}]}]}),
    )
    for body in text.encode("utf-16"), text.replace('"', "'").encode(), b"", gzip.compress(text.encode()):
        assert gateway.ask(body, path).status == 400
    assert gateway.ask(text.encode(), path, {"x-http-method-override": "POST"}, "GET").status == 400
    assert raw.requests == []


def test_without_a_cap_the_provider_judges_such_a_body(raw, start):
    assert start(raw.url, budget=None).ask(b"nonsense").status == 200


def test_what_is_free_passes_a_spent_budget(server, start):
    gateway = start(server.url, budget=0.0)
    assert gateway.ask(CLAUDE, "/v1/messages/count_tokens?beta=true").status == 200
    assert gateway.ask(None, "/v1/models/ft:gpt-4o:me", method="GET").status == 200
    assert gateway.ask({"contents": []}, "/v1beta/models/gemini-2.5-flash:countTokens").status == 200
    assert gateway.ask({"metadata": {}}, "/v1/conversations").status == 200
    assert gateway.ask({}, "/v1/responses/r1/cancel").status == 200


def test_a_signed_request_goes_as_it_came(raw, start):
    body = gzip.compress(json.dumps(chat(stream=True)).encode())
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=x", "content-encoding": "gzip"}
    gateway = start(raw.url, budget=0.2)
    assert gateway.ask(body, headers=signed).status == 200
    assert gateway.ask(body, headers=signed).code == "max_cost_usd"
    assert [(each.body, each.headers["content-encoding"]) for each in raw.requests] == [(body, "gzip")]


def test_subscriptions_are_list_prices_and_chatgpt_gets_no_cap(server, start):
    gateway, login = start(server.url, budget=0.2), {"chatgpt-account-id": "a"}
    oauth = {"authorization": "Bearer sk-ant-oat01-x", "anthropic-beta": "oauth-2025-04-20"}
    server.default, asked = Reply(output_tokens=5000), {"model": "gpt-4o", "input": "Hi"}
    assert gateway.ask(asked, "/v1/responses", login).status == 200
    assert gateway.ask(asked, "/openai/responses", login).code == "max_cost_usd"
    assert gateway.ask(CLAUDE, "/v1/messages", oauth).status == gateway.ask(chat()).status == 200
    codex, claude, _ = server.requests
    assert (codex.path, codex.body) == ("/backend-api/codex/responses", asked)
    assert oauth.items() <= claude.headers.items()
    assert [call["data"].get("list_price") for call in gateway.calls()] == [True, True, None]
    assert subscriptions.is_subscription_seen()


def test_no_credential_is_kept_when_things_go_wrong(raw, start, caplog):
    raw.script(Answer([b"x"], headers={"bad header": "\0"}))
    gateway = start(raw.url)
    answer = gateway.ask(chat(), f"{CHAT}?k={SECRET}", {"authorization": SECRET})
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nhost: localhost\r\nx-api-key {SECRET}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(1000)
    assert answer.status == 502
    assert SECRET not in repr(gateway.records) + caplog.text + answer.body.decode()


def test_an_upstream_that_is_down_costs_nothing(start):
    with refusing_url() as url:
        gateway = start(url)
        assert (gateway.ask(chat()).status, gateway.budget.state.cost_used) == (502, 0)


def test_https_proxy_is_used(start, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener, refusing_url() as url:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{listener.getsockname()[1]}")
        gateway = start(url.replace("http", "https"))
        with (
            gateway.begin(chat(), headers={"authorization": SECRET}) as connection,
            listener.accept()[0] as tunnel,
        ):
            asked = tunnel.recv(65_536).decode()
            tunnel.sendall(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")
            assert connection.getresponse().status == 502
    assert asked.startswith(f"CONNECT {url.removeprefix('http://')} ")
    assert "Basic bWU6cHc=" in asked
    assert (SECRET in asked, gateway.budget.state.cost_used) == (False, 0)


def test_no_proxy_is_heeded_and_neither_netrc_nor_cookies_are(server, start, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password pw\n")
    server.default = Reply(headers={"set-cookie": "a=b"})
    with refusing_url() as url:
        for name, value in ("NETRC", tmp_path / "netrc"), ("HTTP_PROXY", url), ("NO_PROXY", "127.0.0.1"):
            monkeypatch.setenv(name, str(value))
        gateway = start(server.url)
        assert gateway.ask(chat()).status == gateway.ask(chat()).status == 200
    assert not {"authorization", "cookie"} & server.requests[1].headers.keys()


@pytest.mark.parametrize(
    ("path", "headers", "url"),
    [
        ("/openai/v1/responses", {}, "https://api.openai.com/v1/responses"),
        ("/chat/completions", {}, "https://api.openai.com/v1/chat/completions"),
        ("/v1/models/ft:gpt-4o:me", {}, "https://api.openai.com/v1/models/ft:gpt-4o:me"),
        ("/v1/models", {"anthropic-version": "1"}, "https://api.anthropic.com/v1/models"),
        ("/v1/models/m:countTokens", {}, "https://generativelanguage.googleapis.com/v1/models/m:countTokens"),
        ("/openrouter/chat/completions", {}, "https://openrouter.ai/api/v1/chat/completions"),
        ("/v1/responses", {"chatgpt-account-id": "a"}, "https://chatgpt.com/backend-api/codex/responses"),
        ("/typo/v1/messages", {"anthropic-version": "1"}, None),
    ],
)
def test_the_default_routes(path, headers, url):
    assert upstreams.route(upstreams.from_environment({}), path, headers) == url


@pytest.fixture
def left(monkeypatch):
    """Set once the gateway knows that a client has left."""
    left, abandon = threading.Event(), proxy.Relay.abandon
    monkeypatch.setattr(proxy.Relay, "abandon", lambda *given: (abandon(*given), left.set()))
    return left


@pytest.mark.parametrize("stream", [True, False])
def test_an_abandoned_reply_can_be_read_on_and_charged_its_usage(server, start, left, stream):
    server.default = Reply(gate=left)
    gateway = start(server.url, abandoned_seconds=120)
    with gateway.begin(chat(stream=stream)):
        until(lambda: server.requests)
    assert until(gateway.calls)[0]["cost_usd"] == pytest.approx(float(server.bill))


def test_guards_still_watch_an_abandoned_reply(raw, start, left):
    babble = [event({"content": "I will now try the same thing once more. " * 20})] * 40
    raw.script(Answer([event({"content": "Hi"}), left, *babble, HANG], headers=SSE, framing="chunked"))
    gateway = start(raw.url, StreamGuard(), abandoned_seconds=120)
    with gateway.begin(chat(stream=True)) as connection, connection.getresponse() as response:
        response.readline()
    assert until(lambda: [each for each in gateway.records if each["name"] == "guard.stop"])


def test_an_abandoned_reply_is_not_read_for_ever(raw, start):
    raw.script(Answer([event({"content": "Hi"}), HANG], headers=SSE, framing="chunked"))
    gateway = start(raw.url, abandoned_seconds=0.05)
    with gateway.begin(chat(stream=True)) as connection, connection.getresponse() as response:
        response.readline()
    assert raw.was_left.wait(30)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a socket's user")
def test_a_private_gateway_serves_only_its_user(server, start, monkeypatch):
    gateway = start(server.url, is_private=True)
    assert gateway.ask(chat()).status == 200
    owner = _socket_owners._owner
    monkeypatch.setattr(_socket_owners, "_owner", lambda *ends: owner(*ends) + 1)
    assert (gateway.ask(chat()).code, len(server.requests)) == ("other_user", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a socket's user")
def test_a_socket_that_was_closed_does_not_pass_for_roots():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            ends = client.getsockname(), client.getpeername()
            assert _socket_owners.is_ours(*ends)
        assert not _socket_owners.is_ours(*ends)


def test_a_named_run_outlives_a_stopped_budget_and_a_mistyped_model(server, start, tmp_path):
    store, named = f"sqlite:///{tmp_path}/b.db", {"x-stepguard-run": "job"}
    gateway = start(server.url, budget=BudgetGuard(max_cost_usd=5, store=store, key="k"))
    mistyped = gateway.ask(chat(model="gtp-4o"), headers=named)
    assert (mistyped.code, "--prices" in mistyped.json["message"]) == ("unknown_model", True)
    assert gateway.ask(chat("One"), headers=named).status == 200
    steer(store, "k", None, "stopped")
    assert gateway.ask(chat("Two"), headers=named).code == "budget_stopped"
    steer(store, "k", None, "running", (None, None, 1))
    assert gateway.ask(chat("Two"), headers=named).code == "max_cost_usd"
    steer(store, "k", None, None, (None, None, 10**9))
    assert gateway.ask(chat("Two"), headers=named).status == 200
