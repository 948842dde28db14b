//! Gemini's Interactions.

use super::gemini::{allow_for_tools, allow_for_vertex, note_in_result};
use super::messages::add_text;
use super::{Api, HttpRequest, count_or_zero, lower_cap, read_content, tier};
use crate::json::Node;
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Kind, Request};
use crate::wire::splice::Splices;
use crate::wire::target::Target;
use crate::wire::{count, name};

const NAMES: (&str, &str) = ("gemini", "interactions");

pub struct Interactions;

impl Api for Interactions {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to("/interactions") || target.job_in("/interactions").is_some()
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        if let Some(id) = sent.target.job_in("/interactions") {
            return Some(Request::reading(&Interactions, NAMES, id, sent));
        }
        let [model, agent, input, previous, cached, background] = sent.body.pick([
            "model",
            "agent",
            "input",
            "previous_interaction_id",
            "cached_content",
            "background",
        ]);
        let model = model.or(agent).as_str().filter(|_| !input.or(previous).is_null())?;
        // The path and the word `agent` are common ones outside Google.
        if agent.is_truthy() && !sent.target.is_googles() && (sent.headers)("x-goog-api-key").is_none() {
            return None;
        }
        let mut request = Request::new(&Interactions, NAMES, model.trim_start_matches("models/"), sent);
        if background.is_true() {
            request.kind = Kind::StartJob { file: None };
        }
        request.history.stored_under = name(previous.or(cached));
        request.can_cap = agent.is_null();
        request.can_note = input.as_str().is_some()
            || input.items().last().is_some_and(|last| {
                matches!(self.read_message(last, &mut |_| {}), Role::User | Role::Tool)
                    && !place_for_note(last).is_null()
            });

        let [config, service_tier, tools] = sent.body.pick(["generation_config", "service_tier", "tools"]);
        let factors = &mut request.factors;
        factors.cap = count(config.get("max_output_tokens")).filter(|&cap| cap > 0);
        factors.tier = tier(service_tier).unwrap_or_default();
        factors.audio = factors.prompt.audio;
        allow_for_tools(tools.items().map(|tool| tool.get("type").str()), factors);
        allow_for_vertex(sent, factors);
        Some(request)
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.get("input")
    }

    fn read_message<'a>(&self, step: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        let [kind, role, content, id, name] = step.pick(["type", "role", "content", "id", "name"]);
        let (part, role) = match kind.str() {
            "function_call" => {
                let arguments = step.get("arguments");
                (Part::Call { id: id.plain_text(), tool: name.str(), arguments, hosted: false }, Role::Model)
            }
            "function_result" => {
                let [id, content, is_error] = step.pick(["call_id", "result", "is_error"]);
                (
                    Part::Result {
                        id: id.plain_text(),
                        tool: name.str(),
                        content,
                        failed: is_error.is_truthy(),
                    },
                    Role::Tool,
                )
            }
            kind if kind == "thought" || kind.ends_with("_call") || kind.ends_with("_result") => {
                (Part::Thought(""), Role::Model)
            }
            kind => {
                read_content(content.or(if kind == "model_output" { Node::NULL } else { step }), visit);
                return match kind {
                    "model_output" => Role::Model,
                    "system_input" => Role::System,
                    _ => Role::named(role.as_str().unwrap_or("user")),
                };
            }
        };
        visit(part);
        role
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        lower_cap(body, &["generation_config", "max_output_tokens"], cap, splices);
    }

    fn note(&self, _: &Request, step: Node<'_>, note: &str, splices: &mut Splices) {
        match place_for_note(step) {
            result if result.is_object() => note_in_result(result, note, splices),
            content => add_text(content, note, splices),
        }
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        let [kind, position, step, delta, interaction] =
            event.pick(["event_type", "index", "step", "delta", "interaction"]);
        match kind.str() {
            "step.start" => {
                _ = self.read_message(step, &mut |part| draft.start(0, count_or_zero(position), part))
            }
            "step.delta" => match delta.pick(["text", "arguments", "content"]) {
                [text, ..] if text.as_str().is_some() => draft.add(0, Part::Text(text.str())),
                [_, piece, _] if piece.as_str().is_some() => {
                    draft.extend_call(0, count_or_zero(position), piece.str())
                }
                [.., summary] => draft.add(0, Part::Thought(summary.get("text").str())),
            },
            kind => self.read_whole(interaction.or(event), kind == "interaction.completed", draft),
        }
    }
}

impl Interactions {
    fn read_whole(&self, interaction: Node<'_>, is_last: bool, draft: &mut ReplyBuilder) {
        let [id, model, status, steps, usage, service_tier] =
            interaction.pick(["id", "model", "status", "steps", "usage", "service_tier"]);
        draft.reply.id = draft.reply.id.take().or_else(|| name(id));
        draft.served_by(model);
        let is_event = draft.streamed.is_some() && steps.is_null();
        if !is_last && (is_event || matches!(status.str(), "in_progress" | "queued")) {
            return;
        }
        // A stored interaction begins with what was sent.
        let is_models = |step: &Node<'_>| self.read_message(*step, &mut |_| {}) == Role::Model;
        draft.add_whole(self, steps.items().filter(is_models));
        draft.failed |= status.str() == "failed";
        draft.stop(0, status.str() == "incomplete");
        draft.report(usage, service_tier);
        draft.reply.job_is_over = !status.is_null();
        draft.finish();
    }
}

fn place_for_note(step: Node<'_>) -> Node<'_> {
    if step.is_object() { step.any(["result", "content", "text"]) } else { step }
}
