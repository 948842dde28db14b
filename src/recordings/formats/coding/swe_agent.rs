//! SWE-agent's `.traj` files. Each action is a command line, whose first word is taken as the tool.

use super::{files, harbor, refuse_reply};
use crate::json::{Node, Outline};
use crate::recordings::content::message_text;
use crate::recordings::formats::{Format, Stateless, count};
use crate::recordings::{Content, Output, Transcript, dialects};

pub const FORMAT: Format = Format { name: "swe-agent", recognises, reader: || Box::new(Stateless(read)) };

const LIMITS: [&str; 3] = ["exit_cost", "exit_context", "exit_total_execution_time"];
/// Actions that SWE-agent itself records when it gives up.
const EXITS: [&str; 5] = ["exit_cost", "exit_context", "exit_error", "exit_format", "exit_api"];

fn recognises(value: Node<'_>) -> bool {
    let [steps, history, info] = value.pick(["trajectory", "history", "info"]);
    let is_step = |step: Node<'_>| {
        let [action, observation, response, thought] =
            step.pick(["action", "observation", "response", "thought"]);
        let has_context = history.is_array() || !info.any(["exit_status", "model_stats"]).is_null();
        action.as_str().is_some()
            && !observation.is_absent()
            && (has_context || !(response.is_absent() || thought.is_absent()))
    };
    steps.is_array() && steps.items().next().map_or(history.is_array() && info.is_object(), is_step)
}

fn read(value: Node<'_>, out: &mut Output<'_>) {
    let [steps, history, info, config, instance] =
        value.pick(["trajectory", "history", "info", "replay_config", "instance_id"]);
    let mut run = out.begin(value);
    let parsed = config.as_str().and_then(Outline::parse);
    let [agent, problem] = parsed.as_ref().map_or(config, Outline::root).pick(["agent", "problem_statement"]);
    run.set_model(agent.get("model").get("name").str());
    run.set_task(files::instance(out.file()));
    run.set_task(instance.or(problem.get("id")).str());
    let messages = history.items().filter(|message| !message.get("is_demo").is_true());
    let has_actions = steps.items().any(|step| !step.get("action").str().trim().is_empty());
    let read = if !has_actions && messages.clone().any(|message| message.get("tool_calls").is_truthy()) {
        { messages }.try_for_each(|message| match dialects::read(message, &mut run) {
            Ok(_) => Ok(()),
            Err(problem) => Err((message, problem.reason.to_string())),
        })
    } else {
        add_prompt(history, &mut run);
        steps.items().try_for_each(|step| add_step(step, &mut run).map_err(|reason| (step, reason.into())))
    };
    if let Err((at, reason)) = read {
        return out.damage(at, reason);
    }
    let [status, stats] = info.pick(["exit_status", "model_stats"]);
    let [input, output, cost] = stats.pick(["tokens_sent", "tokens_received", "instance_cost"]);
    run.share_tokens(count(input), count(output));
    run.share_cost(cost.as_f64());
    run.label.reached_limit = LIMITS.iter().any(|limit| status.str().contains(limit));
    harbor::label_log(&mut run);
    out.finish(run);
}

fn add_prompt(history: Node<'_>, run: &mut Transcript) {
    for message in history.items() {
        let [role, content, is_demo] = message.pick(["role", "content", "is_demo"]);
        match role.str() {
            _ if is_demo.is_true() => run.add_instruction(&message_text(content)),
            "system" => run.add_instruction(&message_text(content)),
            "user" => run.user(Content::result(content)),
            _ => break,
        }
    }
}

fn add_step(step: Node<'_>, run: &mut Transcript) -> Result<(), &'static str> {
    let [action, observation, response] = step.pick(["action", "observation", "response"]);
    if action.is_absent() || !(action.is_null() || action.as_str().is_some()) {
        return Err("a step of SWE-agent must have an `action` that is text");
    }
    let (action, response) = (action.str().trim(), response.str());
    if EXITS.contains(&action) || (action.is_empty() && response.starts_with("Exit due to")) {
        return Ok(());
    }
    run.begin_reply();
    if action.is_empty() {
        refuse_reply(run, response, Content::result(observation));
    } else {
        let (tool, args) = action.split_once(char::is_whitespace).unwrap_or((action, ""));
        run.add_text(step.get("thought").str());
        run.call("", tool, Content::text(args));
        run.result("", "", Content::result(observation), false);
    }
    Ok(())
}
