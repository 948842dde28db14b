"""Tracing. The spans and events of tool calls are also the steps that guards check."""

from stepguard._core import TraceContext
from stepguard._core import current_span as current_span
from stepguard.tracing._decorators import trace_agent, trace_tool
from stepguard.tracing._tracer import Tracer

__all__ = [
    "AsyncTraceContext",
    "AsyncTracer",
    "TraceContext",
    "Tracer",
    "async_trace_agent",
    "async_trace_tool",
    "trace_agent",
    "trace_tool",
]

AsyncTracer = Tracer
AsyncTraceContext = TraceContext
async_trace_agent = trace_agent
async_trace_tool = trace_tool
