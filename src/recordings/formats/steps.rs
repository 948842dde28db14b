//! The plainest form: a run as a list of `steps`, each with its tool, arguments and result.

use std::path::Path;

use super::{Format, Stateless, count};
use crate::json::Node;
use crate::prices::Totals;
use crate::recordings::entries::ToolStep;
use crate::recordings::time::EARLIEST_DATE;
use crate::recordings::{Content, Outcome, Output, Transcript};

pub const FORMAT: Format = Format {
    name: "steps",
    recognises: |value| value.get("steps").is_array(),
    reader: || Box::new(Stateless(read)),
};

/// A run with a damaged step is left out whole: without that step, others might look like repeats.
/// A turn or a time that makes no sense is damage too, but costs only that turn or time.
fn read(value: Node<'_>, out: &mut Output<'_>) {
    let mut run = out.begin(value);
    run.label.source = file_stem(&run.label.file).into();
    read_labels(value, &mut run, out);
    let (mut latest_turn, mut field_error) = (None, None);
    for (number, step) in (1..).zip(value.get("steps").items()) {
        let [tool, args, observation, result, error, turn, time, input, output, cost] = step.pick([
            "tool",
            "args",
            "observation",
            "result",
            "error",
            "turn",
            "t",
            "input_tokens",
            "output_tokens",
            "cost_usd",
        ]);
        let result = observation.or(result);
        let Some(tool) = tool.as_str() else {
            return out.damage(step, format!("step {number} has no `tool` that is text"));
        };
        if let Some((key, meant)) = misnamed(step, args, result) {
            return out
                .damage(step, format!("step {number} has `{key}`, which is not read; name it `{meant}`"));
        }
        let whole = turn.as_f64().filter(|turn| *turn >= 0.0 && turn.fract() == 0.0).map(|turn| turn as u64);
        let seconds = time.as_f64().filter(|seconds| (0.0..EARLIEST_DATE).contains(seconds));
        if whole.is_none() && !turn.is_null() {
            field_error.get_or_insert((step, "a step's `turn` must be a whole number, 0 or more"));
        } else if seconds.is_none() && !time.is_null() {
            field_error.get_or_insert((step, "a step's `t` must be the seconds since its run began"));
        }
        if whole.is_none() || whole != latest_turn {
            run.begin_reply();
        }
        latest_turn = whole;
        add_spending(&mut run, count(input), count(output), step.get("cache_read_tokens"), cost.as_f64());
        // Times count from the run's start, not from its first result.
        run.set_time(seconds.map(|_| 0.0));
        run.set_time(seconds);
        run.step(ToolStep {
            tool: tool.into(),
            args: Content::exact(args),
            result: (!result.is_null()).then(|| Content::exact(result)),
            error: error.is_truthy(),
            turn: whole,
            started: None,
            ended: seconds,
        });
    }
    if let Some((step, reason)) = field_error {
        out.damage(step, reason);
    }
    out.finish(run);
}

/// Any step of a turn may have a part of what the turn spent.
fn add_spending(run: &mut Transcript, input: u64, output: u64, cached: Node<'_>, cost_usd: Option<f64>) {
    let Some(reply) = run.latest_reply() else { return };
    let (before, cost_before) = (reply.usage.as_ref().map(|usage| usage.totals()), reply.cost_usd);
    let mut totals: Totals = before.unwrap_or_default();
    (totals.input, totals.output) =
        (totals.input.saturating_add(input), totals.output.saturating_add(output));
    totals.cache_read = totals.cache_read.saturating_add(count(cached));
    reply.is_cache_unknown = cached.is_null() && (reply.usage.is_none() || reply.is_cache_unknown);
    run.set_tokens(totals);
    run.set_cost(cost_usd.map(|usd| usd + cost_before.unwrap_or(0.0)));
}

/// Reads the keys that may stand beside `steps` or `messages`. A run whose outcome makes no sense is damage,
/// and is still played, without one.
pub fn read_labels(value: Node<'_>, run: &mut Transcript, out: &mut Output<'_>) {
    let [id, source, task, outcome, model] = value.pick(["id", "source", "task", "outcome", "model"]);
    run.set_id(id.plain_text());
    run.set_task(task.plain_text());
    run.set_model(model.str());
    if !source.is_null() {
        run.label.source = source.plain_text().into();
    }
    run.set_outcome(Outcome::named(outcome.str()));
    if run.label.outcome.is_none() && !outcome.is_null() {
        out.damage(value, Outcome::EXPECTED);
    }
}

/// A key under which a step keeps what it seems to lack. Read without it, all calls would look alike.
fn misnamed(step: Node<'_>, args: Node<'_>, result: Node<'_>) -> Option<(&'static str, &'static str)> {
    let lacking: [(Node<'_>, &str, &[&str]); 2] = [
        (args, "args", &["arguments", "input", "tool_input", "action_input", "parameters", "params"]),
        (result, "observation", &["output", "tool_output", "response", "content"]),
    ];
    lacking.into_iter().filter(|(value, ..)| value.is_null()).find_map(|(_, meant, keys)| {
        keys.iter().find(|key| !step.get(key).is_null()).map(|key| (*key, meant))
    })
}

fn file_stem(file: &str) -> &str {
    Path::new(file.trim_end_matches(".gz")).file_stem().and_then(|stem| stem.to_str()).unwrap_or(file)
}
