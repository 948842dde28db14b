//! Langfuse's traces and observations, from its UI, its API and its SDKs.

use super::{Boundary, Format, Reader, count};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::Output;
use crate::recordings::spans::messages::{ModelInput, Reply};
use crate::recordings::spans::{self, Attributes, Span, SpanKind, Table, conventions, with_decoded};
use crate::recordings::time::timestamp;
use crate::recordings::transcript::key;

pub const FORMAT: Format = Format { name: "langfuse", recognises, reader: || Box::<Observations>::default() };

const TRACE_ID: [&str; 2] = ["traceId", "trace_id"];
const START: [&str; 2] = ["startTime", "start_time"];
const ONLY_IDS: &str = "this Langfuse trace lists only the ids of its observations; fetch each trace by its id, or \
                        export the observations";

fn recognises(value: Node<'_>) -> bool {
    value.members().any(|(name, inner)| match name {
        "observations" | "trace" => is_trace(value),
        "startTime" | "start_time" => is_observation(value),
        "data" => {
            is_trace(inner)
                || inner.items().next().is_some_and(|first| is_observation(first) || is_trace(first))
        }
        _ => false,
    })
}

fn is_observation(value: Node<'_>) -> bool {
    const TYPES: [&str; 10] = [
        "GENERATION",
        "TOOL",
        "SPAN",
        "EVENT",
        "AGENT",
        "CHAIN",
        "RETRIEVER",
        "EVALUATOR",
        "EMBEDDING",
        "GUARDRAIL",
    ];
    let [id, kind] = value.pick(["id", "type"]);
    TYPES.contains(&kind.str()) && !id.is_null() && !value.any(START).is_null()
}

fn is_trace(value: Node<'_>) -> bool {
    let (trace, observations) = parts(value);
    let is_marked = || !trace.any(["htmlPath", "html_path", "projectId", "project_id"]).is_null();
    observations.is_array() && (observations.items().next().is_some_and(is_observation) || is_marked())
}

/// The trace and its observations. Where they are in both places, those under `trace` lack their content.
fn parts(value: Node<'_>) -> (Node<'_>, Node<'_>) {
    let [trace, observations] = value.pick(["trace", "observations"]);
    let inner = trace.get("observations");
    (trace.or(value), if observations.is_truthy() { observations } else { inner.or(observations) })
}

#[derive(Default)]
struct Observations(Table);

impl Reader for Observations {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let is_page = !is_observation(value) && !is_trace(value);
        for value in if is_page { value.get("data") } else { value }.one_or_many() {
            if is_trace(value) { self.trace(value, out) } else { self.observation(value, "", out) }
        }
    }

    fn end(&mut self, of: Boundary, out: &mut Output<'_>) {
        if of == Boundary::Input {
            self.0.finish(out);
        }
    }
}

impl Observations {
    fn trace(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let (trace, observations) = parts(value);
        let first = observations.items().next().unwrap_or(Node::NULL);
        if first.as_str().is_some() {
            return out.damage(value, ONLY_IDS);
        }
        let id = first.any(TRACE_ID).or(trace.get("id")).plain_text();
        if let Some(open) = self.0.trace(id, value, out).filter(|_| !id.is_empty()) {
            let scores = trace.get("scores").or(value.get("scores")).items();
            let scores = scores.filter(|score| score.any(["observationId", "observation_id"]).is_null());
            open.is_run = true;
            open.run.set_outcome(spans::outcome(scores.filter_map(score)));
        }
        observations.items().for_each(|observation| self.observation(observation, id, out));
    }

    fn observation(&mut self, value: Node<'_>, trace: &str, out: &mut Output<'_>) {
        let trace = value.any(TRACE_ID).as_str().unwrap_or(trace);
        if trace.is_empty() {
            return out.damage(value, "a Langfuse observation has no `traceId`; export that field too");
        }
        let [id, level] = value.pick(["id", "level"]);
        let mut span = read_work(value);
        (span.id, span.parent) = (
            key(id.plain_text()),
            key(value.any(["parentObservationId", "parent_observation_id"]).plain_text()),
        );
        (span.started, span.ended) =
            (timestamp(value.any(START)), timestamp(value.any(["endTime", "end_time"])));
        if level.str() == "ERROR" {
            span.fail(value.any(["statusMessage", "status_message"]).str());
        }
        self.0.add(trace, span, value, out);
    }
}

/// The value of a category is whatever number it was given.
fn score(score: Node<'_>) -> Option<(&str, Option<f64>, bool)> {
    let kind = score.any(["dataType", "data_type"]).str();
    (kind != "CATEGORICAL").then(|| (score.get("name").str(), score.get("value").as_f64(), kind == "BOOLEAN"))
}

fn read_work(value: Node<'_>) -> Span {
    let [kind, name, input, output, metadata] = value.pick(["type", "name", "input", "output", "metadata"]);
    let mut span = Span { work: SpanKind::Group, ..Span::default() };
    if kind.str() == "GENERATION" {
        let model = value.any(["model", "providedModelName", "provided_model_name"]);
        (span.work, span.name, span.model) = (SpanKind::Model, name.str().into(), model.str().into());
        (span.input, span.reply) = (ModelInput::of(input), Reply::of(output));
        span.set_usage(tokens(value), cost(value));
        if !span.reply.is_empty() {
            return span;
        }
    }
    // An observation that came through OpenTelemetry keeps its attributes, which may say more.
    with_decoded(metadata, |metadata| {
        with_decoded(metadata.get("attributes"), |attributes| {
            let attributes = Attributes::of(attributes);
            if kind.str() == "TOOL" || conventions::work(&attributes) == SpanKind::Tool {
                (span.work, span.args) = (SpanKind::Tool, conventions::arguments(input));
                span.name.clear();
                conventions::read_result(output, &mut span);
            }
            span.fill(conventions::read(span.work, name.str(), &attributes, Node::NULL));
        });
    });
    if span.name.starts_with("(merged") {
        span.work = SpanKind::Group;
    }
    span
}

fn cost(value: Node<'_>) -> Option<f64> {
    let details =
        with_decoded(value.any(["costDetails", "cost_details"]), |details| details.get("total").as_f64());
    let total = value.any(["totalCost", "total_cost", "calculatedTotalCost", "calculated_total_cost"]);
    details.or(total.plain_text().parse().ok())
}

/// Langfuse counts each token under one name, and sums those that hold `input` and those that hold `output`.
fn tokens(value: Node<'_>) -> Totals {
    let mut totals = Totals::default();
    with_decoded(value.any(["usageDetails", "usage_details"]), |details| {
        for (name, tokens) in details.members().map(|(name, tokens)| (name, count(tokens).min(Totals::LIMIT)))
        {
            let add = |total: &mut u64| *total = (*total + tokens).min(Totals::LIMIT);
            match name {
                _ if name.contains("output") => add(&mut totals.output),
                _ if name.contains("input") => add(&mut totals.input),
                _ => {}
            }
            if name.contains("cache") {
                let is_write = name.contains("creation") || name.contains("write");
                add(if is_write { &mut totals.cache_write } else { &mut totals.cache_read });
            }
        }
        // Older integrations count the details twice, which the total shows.
        let [input, output, total] = details.pick(["input", "output", "total"]).map(count);
        if total > 0 && input.saturating_add(output) == total {
            (totals.input, totals.output) = (input, output);
        }
    });
    if totals.input == 0 && totals.output == 0 {
        let [input, output] = value.get("usage").pick(["input", "output"]);
        totals.input = count(input.or(value.any(["inputUsage", "promptTokens", "prompt_tokens"])));
        totals.output = count(output.or(value.any(["outputUsage", "completionTokens", "completion_tokens"])));
    }
    totals
}
