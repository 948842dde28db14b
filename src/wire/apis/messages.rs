//! Anthropic's Messages.

use super::{Api, HttpRequest, count_or_zero, kind_of, lower_cap, tier, tolerates_lost_note};
use crate::json::Node;
use crate::prices::Tier;
use crate::wire::cost::{CostFactors, Fallback, SERVER_TOOL_USES, TOOL_PREAMBLE_TOKENS};
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::Request;
use crate::wire::splice::{Splices, quoted};
use crate::wire::target::Target;
use crate::wire::{count, name};

const SERVER_TOOLS: [&str; 6] =
    ["web_search", "web_fetch", "code_execution", "tool_search", "mcp_toolset", "advisor"];
/// The refusals that are billed even if they come before any output.
const BILLED_REFUSALS: [&str; 3] = ["bio", "frontier_llm", "reasoning_extraction"];

pub struct Messages;

impl Api for Messages {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to("/messages")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let [model, messages] = sent.body.pick(["model", "messages"]);
        let is_chat =
            messages.is_array() && messages.items().take(1).all(|first| !first.get("role").is_null());
        let model = model.as_str().filter(|_| is_chat)?;
        Some(read(&Messages, "anthropic", model, sent))
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.get("messages")
    }

    fn read_message<'a>(&self, message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        let [role, content] = message.pick(["role", "content"]);
        content.one_or_many().for_each(|block| visit(read_block(block)));
        Role::named(role.str())
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        let fallbacks = body.get("fallbacks").items().filter(|entry| !entry.get("max_tokens").is_null());
        fallbacks.chain([body]).for_each(|entry| lower_cap(entry, &["max_tokens"], cap, splices));
    }

    fn note(&self, _: &Request, message: Node<'_>, note: &str, splices: &mut Splices) {
        add_text(message.get("content"), note, splices);
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        let [kind, delta, position, usage] = event.pick(["type", "delta", "index", "usage"]);
        match kind.str() {
            "content_block_delta" => match delta.pick(["text", "thinking", "partial_json"]).map(Node::as_str)
            {
                [Some(text), ..] => draft.add(0, Part::Text(text)),
                [_, Some(thought), _] => draft.add(0, Part::Thought(thought)),
                [.., piece] => draft.extend_call(0, count_or_zero(position), piece.unwrap_or_default()),
            },
            "content_block_start" => add_block(count_or_zero(position), event.get("content_block"), draft),
            "message_start" => {
                read_whole(event.get("message"), draft);
                draft.usage_is_current = false;
            }
            "message_delta" => read_stop(delta, usage, draft),
            "message_stop" => draft.finish(),
            _ => read_whole(event, draft),
        }
    }
}

/// Reads a request whose model may have been named elsewhere, as it is on Bedrock and Vertex AI.
pub fn read(codec: &'static dyn Api, provider: &'static str, model: &str, sent: &HttpRequest<'_>) -> Request {
    let mut request = Request::new(codec, (provider, "messages"), model, sent);
    let [messages, cap, thinking, thread, tools, fallbacks] =
        sent.body.pick(["messages", "max_tokens", "thinking", "thread", "tools", "fallbacks"]);
    request.history.stored_under = name(thread.get("previous_message_id"));
    let factors = &mut request.factors;
    factors.cap = count(cap);
    factors.tier = tier_of(sent.body).unwrap_or_default();
    factors.writes_cache = factors.prompt.caches || !thread.is_null();
    factors.regional |= !matches!(sent.body.get("inference_geo").str(), "" | "global");
    factors.thinking_tokens = count_or_zero(thinking.get("budget_tokens"));
    allow_for_tools(tools, factors);
    for entry in fallbacks.items() {
        let [model, cap, thinking] = entry.pick(["model", "max_tokens", "thinking"]);
        let tier = tier_of(entry).unwrap_or(factors.tier);
        factors.fallbacks.push(Fallback { model: model.or(entry).str().into(), cap: count(cap), tier });
        factors.thinking_tokens = factors.thinking_tokens.max(count_or_zero(thinking.get("budget_tokens")));
    }
    factors.retries = fallbacks.one_or_many().count() as u64;

    request.can_note = tolerates_lost_note(model, thinking)
        && messages.items().last().is_some_and(|last| matches!(last.get("role").str(), "user" | "system"));
    request
}

fn tier_of(settings: Node<'_>) -> Option<Tier> {
    let [speed, service_tier] = settings.pick(["speed", "service_tier"]);
    tier(speed).filter(|&speed| speed == Tier::Fast).or_else(|| tier(service_tier))
}

fn allow_for_tools(tools: Node<'_>, factors: &mut CostFactors) {
    factors.unseen_tokens += TOOL_PREAMBLE_TOKENS * u64::from(tools.is_truthy());
    for tool in tools.items() {
        let [kind, most_uses] = tool.pick(["type", "max_uses"]);
        let kind = kind.str();
        factors.unseen_tokens += TOOL_PREAMBLE_TOKENS * u64::from(!matches!(kind, "" | "custom"));
        if let Some(advisor) = tool.get("model").as_str().filter(|_| kind.starts_with("advisor")) {
            factors.fallbacks.push(Fallback { model: advisor.into(), cap: None, tier: factors.tier });
        }
        if SERVER_TOOLS.iter().any(|name| kind.starts_with(name)) {
            let uses = count(most_uses).filter(|&uses| uses > 0).unwrap_or(SERVER_TOOL_USES);
            factors.tool_uses += uses;
            factors.searches += if kind.starts_with("web_search") { uses } else { 0 };
        }
    }
    // `max_tokens` limits each of the model's turns between the uses.
    factors.outputs = 1 + factors.tool_uses;
}

pub fn read_block(block: Node<'_>) -> Part<'_> {
    if let Some(text) = block.as_str() {
        return Part::Text(text);
    }
    let [kind, text] = block.pick(["type", "text"]);
    match (&*kind_of(kind), text.as_str()) {
        ("text", Some(text)) => Part::Text(text),
        ("thinking" | "redacted_thinking", _) => Part::Thought(block.get("thinking").str()),
        (kind, _) if kind.ends_with("tool_use") => {
            let [id, name, arguments] = block.pick(["id", "name", "input"]);
            Part::Call { id: id.plain_text(), tool: name.str(), arguments, hosted: kind != "tool_use" }
        }
        (kind, _) if kind.ends_with("tool_result") => {
            let [id, content, is_error] = block.pick(["tool_use_id", "content", "is_error"]);
            Part::Result { id: id.plain_text(), tool: "", content, failed: is_error.is_truthy() }
        }
        (_, text) => text.map_or(Part::Other(block), Part::Text),
    }
}

/// Adds text at the end of content that is a string or a list of blocks.
pub fn add_text(content: Node<'_>, text: &str, splices: &mut Splices) {
    if content.is_array() {
        splices.append(content, &format!(r#"{{"type":"text","text":{}}}"#, quoted(text)));
    } else if content.as_str().is_some() {
        splices.extend(content, text);
    }
}

fn add_block(position: u64, block: Node<'_>, draft: &mut ReplyBuilder) {
    if block.get("type").str() == "fallback" {
        draft.bills_refusals |= BILLED_REFUSALS.contains(&block.get("trigger").get("category").str());
    }
    draft.start(0, position, read_block(block));
}

fn read_whole(message: Node<'_>, draft: &mut ReplyBuilder) {
    let [id, model, content, usage] = message.pick(["id", "model", "content", "usage"]);
    draft.reply.id = name(id).or(draft.reply.id.take());
    draft.served_by(model);
    content.one_or_many().for_each(|block| add_block(0, block, draft));
    read_stop(message, usage, draft);
}

fn read_stop(holder: Node<'_>, usage: Node<'_>, draft: &mut ReplyBuilder) {
    let [reason, details] = holder.pick(["stop_reason", "stop_details"]);
    if let Some(reason) = reason.as_str() {
        draft.stop(0, reason == "max_tokens");
    }
    let turns = usage.get("iterations").items();
    let wrote = || {
        draft.began || turns.clone().chain([usage]).any(|turn| count_or_zero(turn.get("output_tokens")) > 0)
    };
    if reason.str() == "refusal" && !wrote() && !BILLED_REFUSALS.contains(&details.get("category").str()) {
        (draft.failed, draft.reply.usage_is_final) = (true, false);
        return;
    }
    draft.report(usage, Node::NULL);
    if let Some(last) = turns.filter(|turn| turn.get("type").str() == "fallback_message").last() {
        draft.served_by(last.get("model"));
    }
}
