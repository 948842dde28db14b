//! LangSmith's runs, each of which is a span: as the SDK sends them, in a post and a patch, or exported whole.

use super::{Boundary, Format, Reader, count};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::Output;
use crate::recordings::spans::messages::{ModelInput, Reply};
use crate::recordings::spans::{self, Span, SpanKind, Table, conventions};
use crate::recordings::time::timestamp;
use crate::recordings::transcript::key;

pub const FORMAT: Format = Format { name: "langsmith", recognises, reader: || Box::<Runs>::default() };

const ID: [&str; 2] = ["id", "run_id"];
/// Those of a batch that is sent, and of a page that is fetched.
const LISTS: [&str; 3] = ["post", "patch", "runs"];

fn recognises(value: Node<'_>) -> bool {
    value.members().any(|(name, inner)| match name {
        "run_type" | "dotted_order" => is_run(value),
        _ => LISTS.contains(&name) && inner.items().next().is_some_and(is_run),
    })
}

fn is_run(value: Node<'_>) -> bool {
    const TYPES: [&str; 7] = ["llm", "tool", "chain", "retriever", "embedding", "prompt", "parser"];
    let [kind, order] = value.pick(["run_type", "dotted_order"]);
    (TYPES.contains(&kind.str()) || order.as_str().is_some()) && !value.any(ID).is_null()
}

#[derive(Default)]
struct Runs(Table);

impl Reader for Runs {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let lists = value.pick(LISTS).into_iter().flat_map(Node::items);
        for top in lists.chain(is_run(value).then_some(value)) {
            let Some(trace) = trace_of(top) else {
                out.damage(top, "a LangSmith run has a parent but no `trace_id`; export that field too");
                continue;
            };
            let mut waiting = vec![(top, 0)];
            while let Some((run, parent)) = waiting.pop() {
                let (id, children) = (self.run(run, trace, parent, out), waiting.len());
                waiting.extend(run.get("child_runs").items().map(|child| (child, id)));
                waiting[children..].reverse();
            }
        }
    }

    fn takes_unknown(&self, value: Node<'_>) -> bool {
        value.get("operation").str() == "patch" && !value.get("trace_id").is_null()
    }

    fn end(&mut self, of: Boundary, out: &mut Output<'_>) {
        if of == Boundary::Input {
            self.0.finish(out);
        }
    }
}

/// A `dotted_order` begins with the root's start, a `Z` and the root's id, which is the trace's.
fn trace_of(run: Node<'_>) -> Option<&str> {
    let [trace, order, parent] = run.pick(["trace_id", "dotted_order", "parent_run_id"]);
    let root = || Some(order.str().split('.').next()?.split_once('Z')?.1);
    trace.as_str().or_else(root).or_else(|| parent.is_null().then(|| run.any(ID).plain_text()))
}

impl Runs {
    /// Gives the run's id.
    fn run(&mut self, run: Node<'_>, trace: &str, holder: u64, out: &mut Output<'_>) -> u64 {
        let [kind, name, parent, started, ended, error, status] =
            run.pick(["run_type", "name", "parent_run_id", "start_time", "end_time", "error", "status"]);
        let (id, parent) =
            (key(run.any(ID).plain_text()), if parent.is_null() { holder } else { key(parent.plain_text()) });
        let work = match kind.str() {
            "llm" => SpanKind::Model,
            "tool" => SpanKind::Tool,
            "" => self.0.work_of(trace, id),
            _ => SpanKind::Group,
        };
        let (name, started, ended) = (name.str().into(), timestamp(started), timestamp(ended));
        let mut span = Span { id, parent, work, name, started, ended, ..Span::default() };
        // A patch that has overtaken its post may be of either.
        if matches!(work, SpanKind::Model | SpanKind::Unknown) {
            read_model(run, &mut span);
        }
        if matches!(work, SpanKind::Tool | SpanKind::Unknown) {
            read_tool(run, &mut span);
        }
        if error.is_truthy() || status.str() == "error" {
            span.fail(error.plain_text());
        }
        let scores =
            run.get("feedback_stats").members().map(|(name, stats)| (name, stats.get("avg").as_f64(), false));
        let outcome = spans::outcome(scores).filter(|_| parent == 0);
        if let Some(trace) = self.0.add(trace, span, run, out) {
            trace.run.set_outcome(outcome.or(trace.run.label.outcome));
        }
        id
    }
}

/// LangSmith wraps what is no object in one, and writes an empty one for what is hidden.
fn unwrapped<'a>(value: Node<'a>, wrapper: &str) -> Node<'a> {
    let mut members = value.members();
    match (members.next(), members.next()) {
        (Some((name, inner)), None) if name == wrapper => inner,
        (None, _) if value.is_object() => Node::NULL,
        _ => value,
    }
}

fn read_tool(run: Node<'_>, span: &mut Span) {
    let [inputs, outputs, extra] = run.pick(["inputs", "outputs", "extra"]);
    span.call_id = key(extra.get("tool_call_id").plain_text());
    span.args = conventions::arguments(unwrapped(inputs, "input"));
    conventions::read_result(unwrapped(outputs, "output"), span);
}

fn read_model(run: Node<'_>, span: &mut Span) {
    let [inputs, outputs, extra, costs] = run.pick(["inputs", "outputs", "extra", "costs"]);
    let [metadata, parameters] = extra.pick(["metadata", "invocation_params"]);
    let model =
        metadata.get("ls_model_name").or(parameters.any(["model", "model_name"])).or(inputs.get("model"));
    (span.model, span.input, span.reply) = (model.str().into(), ModelInput::of(inputs), Reply::of(outputs));

    let generation = outputs.get("generations").items().flat_map(Node::one_or_many).next();
    let message = generation.unwrap_or(Node::NULL).get("message");
    let usages = [
        message.get("kwargs").or(message).get("usage_metadata"),
        outputs.get("usage_metadata"),
        metadata.get("usage_metadata"),
        outputs.any(["llm_output", "llmOutput"]).any(["token_usage", "tokenUsage", "usage"]),
        outputs.get("usage"),
        run.get("token_usage").or(run),
    ];
    let tokens = usages.into_iter().map(tokens).find(|tokens| tokens.input > 0 || tokens.output > 0);
    span.set_usage(tokens.unwrap_or_default(), costs.or(run).get("total_cost").plain_text().parse().ok());
}

fn tokens(usage: Node<'_>) -> Totals {
    let details = usage.any(["input_token_details", "prompt_token_details", "prompt_tokens_details"]);
    Totals {
        input: count(usage.any(["input_tokens", "prompt_tokens", "promptTokens"])),
        output: count(usage.any(["output_tokens", "completion_tokens", "completionTokens"])),
        cache_read: count(details.any(["cache_read", "cached_tokens"])),
        cache_write: count(details.get("cache_creation")),
        ..Totals::default()
    }
}
