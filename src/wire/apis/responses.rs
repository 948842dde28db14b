//! OpenAI's Responses.

use std::collections::BTreeSet;

use super::media::image_tokens;
use super::{Api, HttpRequest, count_or_zero, kind_of, lower_cap, read_content, tier, tolerates_lost_note};
use crate::json::Node;
use crate::prices::{Tier, Totals, Usage};
use crate::wire::cost::{SERVER_TOOL_USES, TOOL_PREAMBLE_TOKENS, UNSEEN_TOKENS};
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::{ReplyBuilder, ToolCall};
use crate::wire::request::{Headers, Kind, Request};
use crate::wire::splice::{Splices, quoted};
use crate::wire::streamed::Field;
use crate::wire::target::Target;
use crate::wire::{count, name};

const CLIENT_TOOLS: [&str; 7] =
    ["function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview"];

pub struct Responses;

impl Api for Responses {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to("/responses")
            || target.posts_to("/responses/compact")
            || target.job_in("/responses").is_some()
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let HttpRequest { target, body, .. } = *sent;
        if let Some(id) = target.job_in("/responses") {
            return Some(Request::reading(&Responses, ("openai", "responses"), id, sent));
        }
        let [model, input, prompt, conversation, previous, instructions] =
            body.pick(["model", "input", "prompt", "conversation", "previous_response_id", "instructions"]);
        // A stored prompt can name the model.
        let model = model.as_str().or(prompt.get("id").str().starts_with("pmpt_").then_some(""))?;
        if input.or(prompt).or(conversation).or(previous).or(instructions).is_null() {
            return None;
        }
        let mut request = Request::new(&Responses, ("openai", "responses"), model, sent);
        request.history.stored_under = name(conversation.get("id").or(conversation).or(previous));
        request.history.grows_in_place = conversation.is_truthy();
        if body.get("background").is_true() {
            request.kind = Kind::StartJob { file: None };
        }
        request.can_cap = !target.path.ends_with("/compact");
        request.can_note = request.can_cap
            && tolerates_lost_note(model, Node::NULL)
            && !input.is_object()
            && input
                .one_or_many()
                .last()
                .is_some_and(|last| self.read_message(last, &mut |_| {}) != Role::Model);

        let [cap, service_tier, tools, most_uses] =
            body.pick(["max_output_tokens", "service_tier", "tools", "max_tool_calls"]);
        let factors = &mut request.factors;

        factors.cap = count(cap).filter(|&cap| cap > 0);
        factors.tier = tier(service_tier).unwrap_or_default();
        let added = input.items().filter(|item| item.get("type").str() == "additional_tools");
        let tools = tools.items().chain(added.flat_map(|item| item.get("tools").items()));
        if let Some(tool) = tools.clone().find(|tool| tool.get("type").str() == "image_generation") {
            let [model, quality, size] = tool.pick(["model", "quality", "size"]);
            let model = model.as_str().unwrap_or("gpt-image-1");
            factors.image_tool = Some((model.into(), image_tokens(quality.str(), size.str())));
        }
        let kinds: BTreeSet<_> =
            tools.map(|tool| tool.get("type").str()).filter(|&kind| kind != "function").collect();
        factors.unseen_tokens =
            TOOL_PREAMBLE_TOKENS * kinds.len() as u64 + UNSEEN_TOKENS * u64::from(prompt.is_truthy());
        if kinds.iter().any(|kind| !CLIENT_TOOLS.contains(kind)) {
            factors.tool_uses = count(most_uses).filter(|&uses| uses > 0).unwrap_or(SERVER_TOOL_USES);
            factors.searches =
                if kinds.iter().any(|kind| kind.starts_with("web_search")) { factors.tool_uses } else { 0 };
        }
        Some(request)
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.get("input")
    }

    fn read_message<'a>(&self, item: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        if let Some(text) = item.as_str() {
            visit(Part::Text(text));
            return Role::User;
        }
        let [role, kind, content, id, call_id, output] =
            item.pick(["role", "type", "content", "id", "call_id", "output"]);
        let (named, kind, id) = (kind.str(), kind_of(kind), call_id.or(id).plain_text());
        if kind.ends_with("_call_output") {
            visit(Part::Result {
                id,
                tool: "",
                content: output.or(content),
                failed: item.get("status").str() == "failed" || item.get("is_error").is_truthy(),
            });
            Role::Tool
        } else if kind.ends_with("_call") {
            let built_in = named.strip_suffix("_call").filter(|&tool| tool != "function");
            let tool = item.get("name").as_str().or(built_in).unwrap_or_default();
            let arguments = item.any(["arguments", "input", "args", "action", "actions", "operation"]);
            let hosted = call_id.is_null();
            // A hosted tool may have only members of its own, such as a search's queries.
            let whole = if hosted && item.get("name").is_null() { item } else { Node::NULL };
            visit(Part::Call { id, tool, arguments: arguments.or(whole), hosted });
            if !output.is_null() {
                visit(Part::Result { id, tool, content: output, failed: false });
            }
            Role::Model
        } else if kind == "reasoning" {
            visit(Part::Thought(""));
            Role::Model
        } else if role.is_null() {
            visit(Part::Other(item));
            Role::Unknown
        } else {
            read_content(content, visit);
            Role::named(role.str())
        }
    }

    /// A client may put each result straight after its call, so that the last call seems to be the whole reply.
    fn identifying_calls<'c>(&self, calls: &'c [ToolCall]) -> &'c [ToolCall] {
        &calls[calls.len().saturating_sub(1)..]
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        lower_cap(body, &["max_output_tokens"], cap, splices);
    }

    fn note(&self, _: &Request, item: Node<'_>, note: &str, splices: &mut Splices) {
        if item.as_str().is_some() {
            return splices.extend(item, note);
        }
        splices.follow(item, &format!(r#"{{"role":"user","content":{}}}"#, quoted(note)));
    }

    fn prepare(&self, request: &Request, _: Headers<'_>, draft: &mut ReplyBuilder) {
        draft.image_tool.clone_from(&request.factors.image_tool);
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        let [kind, delta, item, response] = event.pick(["type", "delta", "item", "response"]);
        match kind.str() {
            "response.output_text.delta" => draft.add(0, Part::Text(delta.str())),
            "response.refusal.delta" => draft.write(0, Field::Refusal, delta.str()),
            "response.audio.transcript.delta" => draft.pass_on(0, Field::Transcript, delta.str()),
            kind if kind.ends_with(".delta") && !kind.contains("audio") => match () {
                () if kind.contains("summary") => draft.add_reasoning(0, Field::Summary, delta.str()),
                () if kind.contains("reasoning") || kind.ends_with("text.delta") => {
                    draft.add(0, Part::Thought(delta.str()));
                }
                () => {
                    draft.write(0, Field::ArgumentsAt(count_or_zero(event.get("output_index"))), delta.str())
                }
            },
            "response.output_item.added" => draft.began = true,
            "response.output_item.done" => {
                self.read_message(item, &mut |part| {
                    if let Part::Call { .. } = part {
                        draft.add_uncounted(part);
                    }
                });
            }
            "error" => draft.failed = true,
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.read_whole(response, true, draft)
            }
            "" => {
                self.read_whole(event, !matches!(event.get("status").str(), "queued" | "in_progress"), draft)
            }
            _ => self.read_whole(response, false, draft),
        }
    }
}

impl Responses {
    fn read_whole(&self, response: Node<'_>, is_over: bool, draft: &mut ReplyBuilder) {
        let [id, model, output, usage, service_tier, status, details] =
            response.pick(["id", "model", "output", "usage", "service_tier", "status", "incomplete_details"]);
        draft.reply.id = draft.reply.id.take().or_else(|| name(id));
        draft.served_by(model);
        if !is_over {
            return;
        }
        draft.add_whole(self, output.items());
        let uses = |kind| output.items().filter(|item| item.get("type").str() == kind).count() as u64;
        draft.searches = uses("web_search_call");
        draft.failed |= status.str() == "failed";
        draft.stop(0, details.get("reason").str() == "max_output_tokens");
        draft.report(usage, service_tier);
        // The usage leaves out the images, which another model makes.
        if let (Some(usage), Some((model, tokens))) = (&mut draft.reply.usage, draft.image_tool.take()) {
            let output = tokens * uses("image_generation_call");
            let counts = Totals { output, output_image: output, ..Totals::default() }.split();
            usage.add(Some(&model), Usage::new(counts.unwrap_or_default(), Tier::Standard));
        }
        draft.reply.job_is_over = !status.is_null();
        draft.finish();
    }
}
