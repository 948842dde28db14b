//! What a span's attributes and events mean, by the conventions of OpenTelemetry's GenAI, OpenInference,
//! OpenLLMetry and Vercel's AI SDK. One span may follow several.

use std::ops::ControlFlow::{self, Continue};

use super::flattened::Flattened;
use super::messages::{MessagePart, ModelInput, Reply, Visit, Walk, in_order};
use super::{Attributes, Span, SpanKind, recorded, with_decoded};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::Content;
use crate::recordings::formats::count;
use crate::recordings::transcript::key;

pub const OPENINFERENCE_KIND: &str = "openinference.span.kind";
const KIND: &[&str] =
    &[OPENINFERENCE_KIND, "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type"];
const TOOL: &[&str] = &["gen_ai.tool.name", "tool.name", "ai.toolCall.name"];
const CALL_ID: &[&str] = &["gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"];
const ARGUMENTS: &[&str] = &[
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.arguments",
    "tool_arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    "input.value",
];
const RESULT: &[&str] = &[
    "gen_ai.tool.call.result",
    "gen_ai.tool.result",
    "tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
    "output.value",
];
const MODEL: &[&str] = &["gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id"];
const INPUT: &[&str] = &[
    "gen_ai.input.messages",
    "gen_ai.prompt",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
    "input.value",
];
const OUTPUT: &[&str] = &[
    "gen_ai.output.messages",
    "gen_ai.completion",
    "ai.response.toolCalls",
    "ai.response.text",
    "gcp.vertex.agent.llm_response",
    "output.value",
];
const FINISH: &[&str] = &[
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
];
const COST: &[&str] = &["gen_ai.usage.cost", "llm.cost.total", "operation.cost", "gen_ai.cost.total_cost"];

/// `Unknown` for a span that is not of an agent at all.
pub fn work(attributes: &Attributes<'_>) -> SpanKind {
    let (kind, vercel) = (attributes.any(KIND).str(), attributes.any(&["ai.operationId"]).str());
    let has = |names| !attributes.any(names).is_null();
    match &*kind.to_ascii_lowercase() {
        // Google's ADK adds a span for the joined results of parallel calls.
        _ if attributes.any(TOOL).str().starts_with("(merged") => SpanKind::Group,
        "tool" | "execute_tool" => SpanKind::Tool,
        "llm" | "chat" | "completion" | "text_completion" | "generate_content" => SpanKind::Model,
        "" | "unknown" if has(TOOL) => SpanKind::Tool,
        "" | "unknown" if !vercel.is_empty() => {
            if vercel.ends_with(".doGenerate") || vercel.ends_with(".doStream") {
                SpanKind::Model
            } else {
                SpanKind::Group
            }
        }
        "" | "unknown" if has(MODEL) => SpanKind::Model,
        "" | "unknown" => SpanKind::Unknown,
        _ => SpanKind::Group,
    }
}

/// All of a span but its ids, times and status.
pub fn read(work: SpanKind, name: &str, attributes: &Attributes<'_>, events: Node<'_>) -> Span {
    let mut span = Span { work, ..Span::default() };
    match work {
        SpanKind::Tool => read_tool(name, attributes, events, &mut span),
        SpanKind::Model => read_model(name, attributes, events, &mut span),
        SpanKind::Group => span.set_usage(tokens(attributes), None),
        SpanKind::Unknown => {}
    }
    span
}

/// The name in a label such as `execute_tool search` or `running tool: search`.
pub fn tool_in(label: &str) -> &str {
    let starts = ["execute_tool ", "running tool: ", "tools/call ", "ai.toolCall ", "Tool: ", "Function: "];
    let name = starts.iter().find_map(|start| label.strip_prefix(start));
    name.or(label.strip_suffix(".tool")).unwrap_or(label)
}

/// A tool's arguments, however they were encoded.
pub fn arguments(value: Node<'_>) -> Option<Content> {
    with_decoded(value, |value| recorded(Content::exact(value)))
}

/// What a tool returned. LangChain wraps it in a message, which has an id that differs each time.
pub fn read_result(value: Node<'_>, span: &mut Span) {
    with_decoded(value, |outer| {
        let message = outer.any(["kwargs", "data"]).or(outer);
        let [id, content, status] = message.pick(["tool_call_id", "content", "status"]);
        if !id.is_null() {
            (span.call_id, span.failed) = (key(id.plain_text()), status.str() == "error");
        }
        span.result = Content::result(if id.is_null() { outer } else { content }).and_then(recorded);
    });
}

fn read_tool(name: &str, attributes: &Attributes<'_>, events: Node<'_>, span: &mut Span) {
    let event = |name: &str, field| {
        let event = events.items().find(|event| event.get("name").str() == name);
        Attributes::of(event.unwrap_or(Node::NULL).get("attributes")).any(&[field])
    };
    let tool = attributes.any(TOOL).as_str().filter(|tool| !tool.is_empty());
    (span.name, span.names_tool) = (tool.unwrap_or(tool_in(name)).into(), tool.is_some());
    span.call_id = key(attributes.any(CALL_ID).plain_text());
    span.args = arguments(attributes.any(ARGUMENTS).or(event("gen_ai.tool.message", "content")));
    read_result(attributes.any(RESULT).or(event("gen_ai.choice", "message")), span);
    span.failed |= attributes.any(&["gen_ai.tool.status", "tool.status"]).str() == "error";
    // Strands gives both as messages, which hold the call's id.
    if span.args.is_none() {
        span.args = ModelInput::of(attributes.any(&INPUT[..1])).calls.pop().and_then(|call| call.args);
    }
    if span.result.is_none() {
        span.result =
            ModelInput::of(attributes.any(&OUTPUT[..1])).answers.pop().and_then(|answer| answer.content);
    }
}

fn read_model(name: &str, attributes: &Attributes<'_>, events: Node<'_>, span: &mut Span) {
    (span.name, span.model) = (name.into(), attributes.any(MODEL).str().into());
    span.call_id = key(attributes.any(&["gen_ai.response.id"]).plain_text());
    span.set_usage(tokens(attributes), attributes.any(COST).plain_text().parse().ok());
    span.input = match Flattened::of(attributes, &["llm.input_messages.", "gen_ai.prompt."], "user") {
        Some(messages) => ModelInput::from(|backwards, visit| messages.each(backwards, visit)),
        None => ModelInput::of(attributes.any(INPUT)),
    };
    let mut reply = Reply::default();
    let mut add = |message| {
        reply.add(message);
        Continue(())
    };
    let flattened = Flattened::of(attributes, &["llm.output_messages.", "gen_ai.completion."], "assistant");
    _ = flattened.as_ref().map(|messages| messages.each(false, &mut add));
    // Older versions of pydantic-ai keep the events in an attribute.
    with_decoded(attributes.any(&["events"]).or(events), |events| {
        let is_choice = |event: &Node<'_>| name_of(*event) == "gen_ai.choice";
        if flattened.is_none() {
            _ = events.items().filter(is_choice).try_for_each(|event| read_event(event, false, &mut add));
        }
        if span.input.is_empty() {
            span.input = ModelInput::from(|backwards, visit| {
                let inputs = events.items().filter(|event| !is_choice(event));
                in_order(inputs, backwards, |event| read_event(event, backwards, visit))
            });
        }
    });
    span.reply = reply;
    for name in OUTPUT {
        if span.reply.is_empty() {
            span.reply.fill(Reply::of(attributes.any(&[name])));
        }
    }
    let finish = attributes.any(FINISH).plain_text().to_ascii_lowercase();
    span.reply.hides_calls |= finish.contains("tool") || finish.contains("function_call");
}

fn name_of(event: Node<'_>) -> &str {
    event.any(["event.name", "name"]).str()
}

/// The conventions once had an event for each message.
fn read_event(event: Node<'_>, backwards: bool, visit: Visit<'_>) -> ControlFlow<()> {
    let role = match name_of(event) {
        "gen_ai.user.message" => "user",
        "gen_ai.tool.message" => "tool",
        "gen_ai.assistant.message" | "gen_ai.choice" => "assistant",
        _ => return Continue(()),
    };
    let outer = event.get("attributes").or(event);
    with_decoded(Attributes::of(outer).any(&["gen_ai.event.content"]).or(outer), |body| {
        let (fields, walk) = (Attributes::of(body), Walk { role, backwards });
        let content = fields.any(&["message", "content", "message.content"]);
        let id = fields.any(&["id", "tool_call_id"]);
        if role == "tool" && !id.is_null() {
            let (id, content) = (key(id.plain_text()), Content::result(content));
            return visit(Some(vec![MessagePart::Result {
                id,
                tool: String::new(),
                content,
                failed: false,
            }]));
        }
        let calls = fields.any(&["tool_calls"]);
        walk.value(if calls.is_truthy() { calls } else { content }, 4, visit)
    })
}

fn tokens(attributes: &Attributes<'_>) -> Totals {
    let mut totals = Totals::default();
    let starts = ["gen_ai.usage.", "llm.token_count.", "ai.usage."];
    for (name, value) in starts.into_iter().flat_map(|start| attributes.under(start)) {
        let total = match name {
            "input_tokens" | "prompt_tokens" | "prompt" | "promptTokens" | "inputTokens" => &mut totals.input,
            "output_tokens" | "completion_tokens" | "completion" | "completionTokens" | "outputTokens" => {
                &mut totals.output
            }
            "cache_read.input_tokens"
            | "cache_read_input_tokens"
            | "details.cache_read_tokens"
            | "prompt_details.cache_read"
            | "cachedInputTokens" => &mut totals.cache_read,
            "cache_creation.input_tokens"
            | "cache_creation_input_tokens"
            | "cache_write.input_tokens"
            | "cache_write_input_tokens"
            | "details.cache_write_tokens"
            | "prompt_details.cache_write" => &mut totals.cache_write,
            _ => continue,
        };
        *total = count(value).max(*total);
    }
    totals
}
