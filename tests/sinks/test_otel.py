"""`OtelTraceSink`, with the real OpenTelemetry SDK."""

import asyncio
import contextlib
import queue
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.trace import SpanKind, StatusCode

from stepguard import LoopDetected, LoopGuard, OtelTraceSink, Tracer
from stepguard._core import Spent, Usage, end_span, start_span
from stepguard.sinks import _otel_attributes, otel
from stepguard.testing import CapturingSink


class Rig:
    def __init__(self):
        self.exporter, self.provider, self.records = InMemorySpanExporter(), TracerProvider(), CapturingSink()
        self.provider.add_span_processor(BatchSpanProcessor(self.exporter))
        sinks = [OtelTraceSink(self.provider), self.records]
        self.tracer = Tracer(sinks, session_id="s1", guards=[LoopGuard()], metadata={"env": "test"})

    def spans(self):
        self.tracer.flush()
        assert self.tracer.dropped == 0
        return {span.name: span for span in self.exporter.get_finished_spans()}


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    rig = Rig()
    yield rig
    rig.provider.shutdown()


def test_spans_follow_the_genai_conventions(rig):
    with rig.tracer.trace("agent.research") as root:
        with root.span("tool.search", {"q": "x", "api_key": "k"}) as step:
            step.result = ["hit"]
        with root.span("llm.gemini", {"model": "gemini-2.5-flash"}) as call:
            usage = Usage(9, 2, cache_read_tokens=5)
            end_span(call, spent=Spent("gemini-2.5-flash-001", usage, 0.25, provider="gemini"))
        root.cost.add("gpt-4o", 10, 1, provider="openai")
        root.event("tool.ls")
        end_span(start_span(root.span("llm.openai", {"model": "small", "api": "embeddings"})))
    spans = rig.spans()
    expected = {
        "invoke_agent research": {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "research",
            "gen_ai.conversation.id": "s1",
            "stepguard.metadata.env": "test",
            "stepguard.run.steps": 2,
            "stepguard.trace_id": root.trace_id,
        },
        "execute_tool search": {
            "gen_ai.tool.name": "search",
            "gen_ai.tool.call.arguments": '{"q": "x", "api_key": "[REDACTED]"}',
            "gen_ai.tool.call.result": '["hit"]',
        },
        "chat gemini-2.5-flash": {
            "gen_ai.provider.name": "gcp.gemini",
            "gen_ai.response.model": "gemini-2.5-flash-001",
            "gen_ai.usage.input_tokens": 9,
            "gen_ai.usage.cache_read.input_tokens": 5,
            "stepguard.cost_usd": 0.25,
        },
        "chat gpt-4o": {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.output_tokens": 1},
        "execute_tool ls": {"stepguard.step": 2},
        "embeddings small": {"gen_ai.operation.name": "embeddings"},
    }
    assert set(spans) == set(expected)
    for name, attributes in expected.items():
        assert attributes.items() <= spans[name].attributes.items()
    assert {name.split()[0] for name in spans if spans[name].kind is SpanKind.CLIENT} == {
        "chat",
        "embeddings",
    }


def test_every_name_is_one_of_the_conventions(rig):
    with rig.tracer.trace("agent.research") as root:
        with root.span("tool.search", {"q": "x"}) as step:
            step.result = "hit"
        root.cost.add("gpt-4o", 10, 1, provider="openai", cache_read_tokens=2, cache_write_tokens=3)
        for api in ("chat", "responses", "messages", "completions", "embeddings", "generate_content"):
            with root.span("llm.openai", {"model": "m", "api": api}):
                pass
    spans = rig.spans().values()
    used = {name for span in spans for name in span.attributes} | set(_otel_attributes._USAGE_COUNTS)
    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    unknown = {name for name in used - known if not name.startswith("stepguard.")}
    assert unknown <= {"gen_ai.usage.cache_write.input_tokens"}
    operations = {span.attributes["gen_ai.operation.name"] for span in spans}
    assert len(operations) == 6
    assert operations <= {each.value for each in conventions.GenAiOperationNameValues}
    providers = {each.value for each in conventions.GenAiProviderNameValues}
    assert {_otel_attributes._provider_name({"provider": name}) for name in providers} == providers


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("bedrock", "aws.bedrock"),
        ("bedrock_converse", "aws.bedrock"),
        ("Azure", "azure.ai.openai"),
        ("azure_ai", "azure.ai.inference"),
        ("google-vertex", "gcp.vertex_ai"),
        ("google_genai", "gcp.gemini"),
        ("mistralai", "mistral_ai"),
        ("xai", "x_ai"),
        ("OpenAI", "openai"),
        ("my-gateway", "my-gateway"),
    ],
)
@pytest.mark.filterwarnings("ignore:No price is known")
def test_providers_have_their_conventional_names(rig, given, expected):
    with rig.tracer.trace("run") as root:
        root.cost.add("gpt-4o", 1, 1, provider=given)
    assert rig.spans()["chat gpt-4o"].attributes["gen_ai.provider.name"] == expected


@pytest.mark.parametrize(("mode", "name"), [("enforce", "guard.stop"), ("observe", "guard.would_stop")])
def test_a_stop_is_exported_while_its_run_is_still_open(rig, mode, name):
    exported = queue.SimpleQueue()

    class Exporter(InMemorySpanExporter):
        def export(self, spans):
            for span in spans:
                exported.put(span)
            return super().export(spans)

    rig.provider.add_span_processor(BatchSpanProcessor(Exporter(), schedule_delay_millis=600_000))
    with Tracer(OtelTraceSink(rig.provider), guards=[LoopGuard()], mode=mode).trace("run") as root:
        with contextlib.suppress(LoopDetected):
            for _ in range(5):
                root.event("tool.ls")
        while (span := exported.get(timeout=60)).name != name:
            pass
    assert span.attributes["stepguard.data.guard"] == "LoopGuard"


def test_parents_and_times_are_true_among_concurrent_runs(rig):
    async def agent(name):
        async with rig.tracer.trace(name) as root, root.span(f"plan {name}"):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(agent("a"), agent("b"))

    asyncio.run(main())
    spans = rig.spans()
    for name in "ab":
        root, plan = spans[f"invoke_agent {name}"], spans[f"plan {name}"]
        assert (root.parent, plan.parent) == (None, root.context)
        start, end = rig.records.named(f"plan {name}")
        assert (plan.start_time / 1e9, plan.end_time / 1e9) == pytest.approx(
            (start["ts"], end["ts"]), abs=1e-6, rel=0
        )
    assert spans["plan a"].context.trace_id != spans["plan b"].context.trace_id


def test_a_root_joins_the_applications_span_and_a_late_child_its_parent(rig):
    with rig.provider.get_tracer("app").start_as_current_span("request"), rig.tracer.trace("run") as root:
        pass
    with root.span("late"):
        root.set_outcome("success")
    spans = rig.spans()
    assert spans["invoke_agent run"].parent == spans["request"].context
    assert spans["late"].parent == spans["run.outcome"].parent == spans["invoke_agent run"].context


def test_a_stop_is_an_event_and_an_error(rig):
    with pytest.raises(LoopDetected), rig.tracer.trace("run", {str(n): n for n in range(200)}) as root:
        while True:
            root.event("tool.ls")
    span = rig.spans()["invoke_agent run"]
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "LoopDetected")
    assert [event.name for event in span.events] == ["guard.stop", "guard.blocked"]
    assert (span.events[0].attributes["stepguard.data.guard"], span.dropped_attributes) == ("LoopGuard", 0)


def test_spans_that_never_end_do_not_pile_up(rig, monkeypatch):
    monkeypatch.setattr(otel, "_MAX_OPEN_SPANS", 2)
    for name in "abc":
        start_span(rig.tracer.trace(name))
    assert {name: span.attributes["stepguard.abandoned"] for name, span in rig.spans().items()} == {
        "invoke_agent a": True
    }


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ImportError, match='pip install "opentelemetry-api>='):
        OtelTraceSink()


def test_a_tracer_is_not_taken_for_its_provider():
    with pytest.raises(TypeError, match="TracerProvider"):
        OtelTraceSink(TracerProvider().get_tracer("app"))
