//! Harbor's Agent Trajectory Interchange Format. Each of its steps is a turn, with any number of calls.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::harbor::{self, Trial};
use super::{files, tokens};
use crate::json::{Node, Outline};
use crate::prices::Totals;
use crate::recordings::content::message_text;
use crate::recordings::formats::{Boundary, Format, Reader};
use crate::recordings::time::timestamp;
use crate::recordings::{Content, Output, Transcript};

pub const FORMAT: Format = Format { name: "atif", recognises, reader: || Box::<Trajectories>::default() };

const MAIN_FILE: &str = "trajectory.json";
const MOST_NESTED: u8 = 16;
const NO_SOURCE: &str = "an ATIF step's `source` must be system, user or agent";
const NO_NAME: &str = "an ATIF step's `tool_calls` must be a list of calls that each have a `function_name`";
const NO_CALLS: &str = "this ATIF trajectory has results but no `tool_calls`; record it with its calls (for \
                        Terminus, without `raw_content`)";
/// How Terminus's answer to a reply that it could not run begins.
const DID_NOT_PARSE: &str = "Previous response had parsing errors";
const CUT_SHORT: &str = "the file in `continued_trajectory_ref` is missing or damaged, so the run is cut short \
                         and has no outcome; put that file beside this one";

fn recognises(value: Node<'_>) -> bool {
    let [version, steps] = value.pick(["schema_version", "steps"]);
    let is_step = |step: Node<'_>| step.pick(["step_id", "source"]).iter().all(|member| !member.is_null());
    steps.is_array() && (version.str().starts_with("ATIF") || steps.items().next().is_some_and(is_step))
}

#[derive(Default)]
struct Trajectories {
    /// Only the first trajectory of a file can be a trial's.
    file: String,
    /// The files that were read as parts of a run that spans several.
    parts: HashSet<PathBuf>,
}

impl Reader for Trajectories {
    fn read(&mut self, value: Node<'_>, out: &mut Output<'_>) {
        let is_first = self.file != out.file();
        out.file().clone_into(&mut self.file);
        let Some(folder) = is_first.then(|| files::folder(&self.file)).flatten() else {
            return read_alone(value, 0, out);
        };
        let name = files::name(&self.file).to_owned();
        if self.parts.contains(&folder.join(&name)) {
            return;
        }
        // A folder lists `trajectory.cont-1.json` before the file that it continues.
        let first = name.split_once(".cont-").map(|(stem, _)| format!("{stem}.json"));
        let text = first.as_ref().and_then(|first| files::text(&files::find(&folder, first)?));
        match first.zip(text.as_deref().and_then(Outline::parse).filter(|first| recognises(first.root()))) {
            Some((first, outline)) if !self.parts.contains(&folder.join(&first)) => {
                self.read_file(outline.root(), &folder, &first, out);
            }
            _ => self.read_file(value, &folder, &name, out),
        }
    }

    fn end(&mut self, of: Boundary, _out: &mut Output<'_>) {
        if of >= Boundary::File {
            self.file.clear();
        }
    }
}

impl Trajectories {
    fn read_file(&mut self, value: Node<'_>, folder: &Path, name: &str, out: &mut Output<'_>) {
        let trial = [Some(folder), folder.parent().filter(|_| files::name(folder) != "user-agent")];
        let trial = trial.into_iter().flatten().find_map(Trial::in_folder);
        // These are the calls by which Terminus shortens its history, and no attempt at the task.
        if trial.is_some() && name.starts_with("trajectory.summarization-") {
            return;
        }
        let trial = trial.filter(|_| name == MAIN_FILE || files::find(folder, MAIN_FILE).is_none());
        let mut run = begin(value, out);
        let mut part = add_part(value, &mut run, 0, out);
        while !part.next.is_empty() {
            self.parts.insert(folder.join(name));
            let next = files::name(&part.next);
            let path = files::find(folder, next).filter(|_| self.parts.insert(folder.join(next)));
            let text = path.and_then(|path| files::text(&path)).unwrap_or_default();
            let Some(outline) = Outline::parse(&text).filter(|outline| recognises(outline.root())) else {
                out.damage(value, CUT_SHORT);
                break;
            };
            part = add_part(outline.root(), &mut run, 0, out);
        }
        let trial = trial.filter(|_| part.next.is_empty());
        part.share_spending(trial.as_ref(), &mut run);
        if let Some(trial) = trial {
            if trial.is_damaged {
                out.damage(value, harbor::DAMAGED);
            }
            trial.label(&mut run);
        }
        out.finish(run);
    }
}

fn read_alone(value: Node<'_>, depth: u8, out: &mut Output<'_>) {
    let mut run = begin(value, out);
    add_part(value, &mut run, depth, out).share_spending(None, &mut run);
    out.finish(run);
}

fn begin(value: Node<'_>, out: &mut Output<'_>) -> Transcript {
    let mut run = out.begin(value);
    run.set_id(value.any(["trajectory_id", "session_id"]).str());
    run.set_task(value.get("extra").any(["instance_id", "task_name"]).str());
    run
}

/// What one file says of its run, beside the steps.
struct Part {
    /// The file that continues it.
    next: String,
    /// Of the whole run so far.
    tokens: Totals,
    cost_usd: Option<f64>,
    has_subagents: bool,
}

impl Part {
    /// The totals include those of sub-agents, which count their own.
    fn share_spending(&self, trial: Option<&Trial>, run: &mut Transcript) {
        if !self.has_subagents {
            run.share_totals(self.tokens);
            run.share_cost(self.cost_usd);
            trial.inspect(|trial| trial.share_spending(run));
        }
    }
}

/// Sub-agents that it holds become runs of their own.
fn add_part(value: Node<'_>, run: &mut Transcript, depth: u8, out: &mut Output<'_>) -> Part {
    let [agent, steps, totals, next, subagents] =
        value.pick(["agent", "steps", "final_metrics", "continued_trajectory_ref", "subagent_trajectories"]);
    let model = agent.get("model_name");
    run.label.is_sub_agent = depth > 0;
    if let Some((step, reason)) =
        steps.items().find_map(|step| Some((step, add_step(step, model, run).err()?)))
    {
        run.reject();
        out.damage(step, reason);
    }
    if has_unlisted_calls(steps) {
        run.reject();
        out.damage(value, NO_CALLS);
    }
    for subagent in subagents.items() {
        match depth < MOST_NESTED {
            true => read_alone(subagent, depth + 1, out),
            false => out.damage(subagent, format!("sub-agents are nested more than {MOST_NESTED} deep")),
        }
    }
    let [input, cached, output, cost] = totals.pick([
        "total_prompt_tokens",
        "total_cached_tokens",
        "total_completion_tokens",
        "total_cost_usd",
    ]);
    Part {
        next: next.str().into(),
        tokens: tokens(input, cached, Node::NULL, output),
        cost_usd: cost.as_f64(),
        has_subagents: subagents.is_truthy(),
    }
}

/// Whether replies got results time and again, though no step lists a call.
fn has_unlisted_calls(steps: Node<'_>) -> bool {
    let is_output = |result: Node<'_>| {
        let content = result.get("content");
        content.is_truthy() && !content.str().starts_with(DID_NOT_PARSE)
    };
    let has_output = |step: &Node<'_>| {
        step.get("source").str() == "agent" && step.get("observation").get("results").items().any(is_output)
    };
    !steps.items().any(|step| step.get("tool_calls").is_truthy())
        && steps.items().filter(has_output).count() > 1
}

fn add_step(step: Node<'_>, default_model: Node<'_>, run: &mut Transcript) -> Result<(), &'static str> {
    let [source, time, message, model, calls, observation, metrics, is_copied, model_calls, extra] = step
        .pick([
            "source",
            "timestamp",
            "message",
            "model_name",
            "tool_calls",
            "observation",
            "metrics",
            "is_copied_context",
            "llm_call_count",
            "extra",
        ]);
    if is_copied.is_true() {
        return Ok(());
    }
    run.set_time(timestamp(time));
    match source.str() {
        "system" => run.add_instruction(&message_text(message)),
        "user" => run.user(Content::result(message)),
        "agent" | "assistant" => {
            if model_calls.as_f64() != Some(0.0) {
                run.begin_reply();
                add_metrics(metrics, model.or(default_model), run);
            }
            run.add_text(&message_text(message));
        }
        // The format has no such source, but some producers write one.
        "tool" => _ = run.result(step.get("tool_call_id").plain_text(), "", Content::result(message), false),
        _ => return Err(NO_SOURCE),
    }
    for call in calls.one_or_many() {
        let [id, tool, arguments] = call.pick(["tool_call_id", "function_name", "arguments"]);
        let tool = tool.as_str().filter(|tool| !tool.is_empty()).ok_or(NO_NAME)?;
        run.call(id.plain_text(), tool, Content::arguments(arguments));
    }
    let failed = extra.get("tool_result_is_error").is_true();
    add_results(observation.get("results"), calls.one_or_many().count(), failed, run);
    Ok(())
}

fn add_metrics(metrics: Node<'_>, model: Node<'_>, run: &mut Transcript) {
    let [input, cached, output, cost, extra] =
        metrics.pick(["prompt_tokens", "cached_tokens", "completion_tokens", "cost_usd", "extra"]);
    run.set_tokens(tokens(input, cached, extra.get("cache_creation_input_tokens"), output));
    run.set_cost(cost.as_f64());
    if let Some((reply, model)) = run.latest_reply().zip(model.as_str()) {
        reply.model = model.into();
    }
}

/// Results that name no call answer the calls in order if there is one for each. Otherwise they show the
/// state after the last call, as Terminus's one view of its terminal does.
fn add_results(results: Node<'_>, mut waiting: usize, failed: bool, run: &mut Transcript) {
    let has_calls = waiting > 0;
    let mut unnamed = Vec::new();
    for result in results.items() {
        let [id, content, extra] = result.pick(["source_call_id", "content", "extra"]);
        let failed = failed || extra.any(["is_error", "tool_result_is_error"]).is_true();
        if !id.plain_text().is_empty() && run.result(id.plain_text(), "", Content::result(content), failed) {
            waiting = waiting.saturating_sub(1);
        } else if !content.is_null() {
            unnamed.push((content, failed));
        }
    }
    if unnamed.len() == waiting {
        for (content, failed) in unnamed {
            run.result("", "", Content::result(content), failed);
        }
    } else if !unnamed.is_empty() {
        let texts: Vec<_> = unnamed.iter().filter_map(|(content, _)| Content::result(*content)).collect();
        let text = texts.iter().map(Content::as_str).collect::<Vec<_>>().join("\n");
        if waiting > 0 {
            (1..waiting).for_each(|_| _ = run.result("", "", None, false));
            run.result("", "", Some(Content::Text(text)), unnamed.iter().any(|(_, failed)| *failed));
        } else if !has_calls {
            run.user(Some(Content::Text(text)));
        }
    }
}
