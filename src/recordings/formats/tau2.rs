//! The results of tau2-bench: simulations in which the user, too, may call tools.

use super::tau_bench::is_full;
use super::{Format, Stateless};
use crate::base::hash;
use crate::json::Node;
use crate::recordings::dialects::{self, Dialogue, Item};
use crate::recordings::{Outcome, Output};

pub const FORMAT: Format = Format {
    name: "tau2",
    recognises: |value| {
        let [simulations, info] = value.pick(["simulations", "info"]);
        simulations.items().next().map_or_else(
            || info.get("agent_info").is_object() && info.get("user_info").is_object(),
            is_simulation,
        ) || is_simulation(value)
    },
    reader: || Box::new(Stateless(read)),
};

fn is_simulation(value: Node<'_>) -> bool {
    let [task, reward, reason, messages] =
        value.pick(["task_id", "reward_info", "termination_reason", "messages"]);
    !task.is_null()
        && !messages.is_absent()
        && (reward.is_object() || (!reward.is_absent() && !reason.is_null()))
}

fn read(value: Node<'_>, out: &mut Output<'_>) {
    let [simulations, info] = value.pick(["simulations", "info"]);
    let (model, domain) = (info.get("agent_info").get("llm").str(), info.get("environment_info"));
    let [domain, policy] = domain.pick(["domain_name", "policy"]).map(Node::str);
    for simulation in simulations.items().chain(is_simulation(value).then_some(value)) {
        let [id, task, messages, ticks, cost] =
            simulation.pick(["id", "task_id", "messages", "ticks", "agent_cost"]);
        if !messages.is_array() || (ticks.is_truthy() && !messages.is_truthy()) {
            out.damage(simulation, "this simulation has no `messages`; only text simulations are read");
            continue;
        }
        let mut dialogue = Dialogue::new(out.begin(simulation));
        let run = &mut dialogue.run;
        run.set_id(id.plain_text());
        run.set_task(task.plain_text());
        // Each domain numbers its tasks from zero.
        run.label.task = hash::pair(run.label.task, hash::bytes(domain.as_bytes()));
        run.set_model(model);
        run.set_outcome(outcome(simulation));
        run.add_instruction(policy);
        for (place, message) in messages.items().enumerate() {
            for message in message.get("tool_messages").or(message).one_or_many() {
                add(message, place == 0, &mut dialogue, out);
            }
        }
        dialogue.run.share_cost(cost.as_f64());
        dialogue.finish(out);
    }
}

fn add(recorded: Node<'_>, is_first: bool, dialogue: &mut Dialogue, out: &mut Output<'_>) {
    let [role, requestor, calls, id, usage] =
        recorded.pick(["role", "requestor", "tool_calls", "id", "usage"]);
    if requestor.str() == "user" || (role.str() == "user" && calls.is_truthy()) {
        return;
    }
    let parsed = dialects::parse(recorded).map(|mut message| {
        match &mut message.items[..] {
            [Item::Result { id: answered, .. }] if answered.is_empty() => *answered = id.plain_text().into(),
            // The opening greeting is the benchmark's, and no model wrote it.
            [Item::Reply, Item::Text(text)] if is_first && usage.is_null() => {
                message.items = vec![Item::Instruction(std::mem::take(text))];
            }
            _ => {}
        }
        message.with_details(recorded.get("raw_data"))
    });
    dialogue.add(parsed, recorded, out);
    if let Some(reply) = dialogue.run.latest_reply().filter(|_| role.str() == "assistant") {
        reply.is_cache_unknown = reply.usage.as_ref().is_some_and(|usage| usage.totals().cache_read == 0);
    }
}

fn outcome(simulation: Node<'_>) -> Option<Outcome> {
    let is_solved = is_full(simulation.get("reward_info").get("reward").as_f64()?);
    match simulation.get("termination_reason").str() {
        // The reward then says nothing of the agent.
        "infrastructure_error" | "unexpected_error" | "user_error" if !is_solved => None,
        "max_steps" | "too_many_errors" | "timeout" | "context_window_exceeded" => {
            Some(Outcome::of(is_solved, true))
        }
        _ => Some(Outcome::of(is_solved, false)),
    }
}
