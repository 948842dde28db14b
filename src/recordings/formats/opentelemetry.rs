//! OpenTelemetry's spans: as OTLP JSON, as the Python SDK prints them, and as Phoenix exports them.

use std::borrow::Cow;

use super::{Boundary, Format, Reader};
use crate::json::Node;
use crate::prompt::base64;
use crate::recordings::Output;
use crate::recordings::spans::conventions::{self, OPENINFERENCE_KIND};
use crate::recordings::spans::{Attributes, Table, with_decoded};
use crate::recordings::time::timestamp;
use crate::recordings::transcript::key;

pub const FORMAT: Format = Format { name: "opentelemetry", recognises, reader: || Box::<Spans>::default() };
const OPENINFERENCE: &str = "openinference";

/// Tempo calls them batches.
const RESOURCES: [&str; 3] = ["resourceSpans", "resource_spans", "batches"];
const SCOPES: [&str; 3] = ["scopeSpans", "scope_spans", "instrumentationLibrarySpans"];
const LISTS: [&str; 2] = ["spans", "data"];
const START: [&str; 4] = ["startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"];
const END: [&str; 4] = ["endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"];
const PARENT: [&str; 4] = ["parentSpanId", "parent_span_id", "parent_id", "parentId"];

fn recognises(value: Node<'_>) -> bool {
    value.members().any(|(name, inner)| match name {
        "resourceSpans" | "resource_spans" => inner.is_array(),
        "batches" => inner.items().next().is_some_and(|first| first.any(SCOPES).is_array()),
        "spans" | "data" => inner.items().next().is_some_and(is_span),
        "context" | "context.span_id" | "spanId" | "span_id" => is_span(value),
        _ => false,
    })
}

fn is_span(value: Node<'_>) -> bool {
    let has_attributes =
        value.members().any(|(name, _)| name.starts_with("attributes") || name == "span_kind");
    has_attributes && !value.any(START).is_null() && ids(value).iter().all(|id| !id.is_empty())
}

/// Those of the trace and of the span.
fn ids(span: Node<'_>) -> [&str; 2] {
    let holder = Some(span.get("context")).filter(|context| context.is_object()).unwrap_or(span);
    let trace = holder.any(["traceId", "trace_id", "context.trace_id"]);
    [trace.str(), holder.any(["spanId", "span_id", "context.span_id"]).str()]
}

#[derive(Default)]
struct Spans(Table);

impl Reader for Spans {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        if is_span(value) {
            return self.span(value, out);
        }
        let scopes = value.any(RESOURCES).items().flat_map(|resource| resource.any(SCOPES).items());
        scopes
            .chain([value])
            .flat_map(|holder| holder.any(LISTS).items())
            .for_each(|span| self.span(span, out));
    }

    /// A collector may write logs and metrics to the same file.
    fn takes_unknown(&self, value: Node<'_>) -> bool {
        value.any(["resourceLogs", "resourceMetrics", "resource_logs", "resource_metrics"]).is_array()
    }

    fn end(&mut self, of: Boundary, out: &mut Output<'_>) {
        if of == Boundary::Input {
            self.0.finish(out);
        }
    }
}

impl Spans {
    fn span(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let [trace, id] = ids(value).map(hexadecimal);
        if trace.is_empty() {
            return out.damage(value, "a span has no `traceId`, so its run is unknown");
        }
        let [name, kind, events, status, code, message] =
            value.pick(["name", "span_kind", "events", "status", "status_code", "status_message"]);
        let (mut span, is_openinference) = with_decoded(value.get("attributes"), |attributes| {
            let mut attributes = Attributes::of(attributes);
            // A data frame has a column for each.
            let columns =
                value.members().filter_map(|(name, value)| Some((name.strip_prefix("attributes.")?, value)));
            columns.for_each(|(name, value)| attributes.add(name.into(), value));
            attributes.add(OPENINFERENCE_KIND.into(), kind);
            let has_content = |event: &Node<'_>| {
                ["gen_ai.client.", "gen_ai.content."]
                    .iter()
                    .any(|start| event.get("name").str().starts_with(start))
            };
            events.items().filter(has_content).for_each(|event| attributes.extend(event.get("attributes")));
            let mut span = conventions::read(conventions::work(&attributes), name.str(), &attributes, events);
            let code = status.any(["code", "status_code"]).or(code).or(status).plain_text();
            if matches!(code, "2" | "STATUS_CODE_ERROR" | "ERROR" | "Error")
                || attributes.any(&["error.type"]).is_truthy()
            {
                span.fail(status.any(["message", "description"]).or(message).str());
            }
            (span, attributes.any(&[OPENINFERENCE_KIND]).is_truthy())
        });
        (span.id, span.parent) = (key(&id), key(&hexadecimal(value.any(PARENT).str())));
        (span.started, span.ended) = (timestamp(value.any(START)), timestamp(value.any(END)));
        if let Some(trace) = self.0.add(&trace, span, value, out)
            && is_openinference
            && trace.run.label.format != OPENINFERENCE
        {
            (trace.run.label.format, trace.run.label.source) = (OPENINFERENCE, OPENINFERENCE.into());
        }
    }
}

/// An id as tracing tools show it. Protobuf's own JSON encoder writes base64.
fn hexadecimal(id: &str) -> Cow<'_, str> {
    let bytes = match id.len() {
        12 if id.ends_with('=') => 8,
        24 if id.ends_with("==") => 16,
        _ => return id.strip_prefix("0x").unwrap_or(id).into(),
    };
    let decoded: Vec<_> = base64::decode(id.as_bytes(), 0).collect();
    if decoded.len() == bytes { hex::encode(decoded).into() } else { id.into() }
}
