//! Bedrock's Converse.

use super::{Api, HttpRequest, count_or_zero, lower_cap, tier, tolerates_lost_note};
use crate::json::Node;
use crate::wire::cost::{SERVER_TOOL_USES, TOOL_PREAMBLE_TOKENS, UNSEEN_TOKENS};
use crate::wire::count;
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::Request;
use crate::wire::splice::{Splices, quoted};
use crate::wire::target::Target;

/// Amazon's own models take this format through InvokeModel too, and there the second name as well.
const CAPS: [&str; 2] = ["maxTokens", "max_new_tokens"];

pub struct Converse;

impl Api for Converse {
    fn serves(&self, target: &Target<'_>) -> bool {
        (target.posts_to("/converse") || target.posts_to("/converse-stream"))
            && target.path.contains("/model/")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let model = model_in(&sent.target)?;
        let is_call =
            sent.body.get("messages").is_array() || (sent.body.is_object() && model.starts_with("arn:"));
        is_call.then(|| read(&Converse, &model, sent))
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.get("messages")
    }

    fn read_message<'a>(&self, message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        let [role, content] = message.pick(["role", "content"]);
        content.items().for_each(|block| visit(read_block(block)));
        Role::named(role.str())
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        let name = CAPS[usize::from(!body.get("inferenceConfig").get(CAPS[1]).is_null())];
        lower_cap(body, &["inferenceConfig", name], cap, splices);
    }

    fn note(&self, request: &Request, message: Node<'_>, note: &str, splices: &mut Splices) {
        let content = message.get("content");
        // Not every maker's models take text and tool results in one turn.
        let results = content.items().map(|block| block.get("toolResult").get("content"));
        let result = results.filter(|result| result.is_array() && !request.model.contains("claude")).last();
        if content.is_array() {
            splices.append(result.unwrap_or(content), &format!(r#"{{"text":{}}}"#, quoted(note)));
        }
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        for (kind, inside) in event.members() {
            let position = || count_or_zero(inside.get("contentBlockIndex"));
            match kind {
                "output" => _ = self.read_message(inside.get("message"), &mut |part| draft.add(0, part)),
                "contentBlockStart" => draft.start(0, position(), read_block(inside.get("start"))),
                "contentBlockDelta" => match read_block(inside.get("delta")) {
                    Part::Call { arguments, .. } => draft.extend_call(0, position(), arguments.plain_text()),
                    part => draft.add(0, part),
                },
                _ => {}
            }
        }
        if let Some(reason) = event.get("messageStop").or(event).get("stopReason").as_str() {
            draft.stop(0, reason == "max_tokens");
        }
        let metadata = event.get("metadata").or(event);
        if !metadata.get("usage").is_null() {
            draft.served_by(metadata.get("trace").get("promptRouter").get("invokedModelId"));
            draft.report(metadata, Node::NULL);
            draft.finish();
        }
    }
}

/// The model in a path such as `/model/M/converse`. It may be an ARN, with its slashes escaped or not.
pub fn model_in(target: &Target<'_>) -> Option<String> {
    let mut pieces = target.path.split_once("/model/")?.1.rsplit_once('/')?.0.split('%');
    let mut model = pieces.next()?.to_owned();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => model.extend([char::from(byte)].into_iter().chain(piece[2..].chars())),
            None => model.extend(["%", piece]),
        }
    }
    Some(model)
}

pub fn read(codec: &'static dyn Api, model: &str, sent: &HttpRequest<'_>) -> Request {
    let mut request = Request::new(codec, ("bedrock", "converse"), model, sent);
    let [messages, config, tools, more, service_tier, performance] = sent.body.pick([
        "messages",
        "inferenceConfig",
        "toolConfig",
        "additionalModelRequestFields",
        "serviceTier",
        "performanceConfig",
    ]);
    let thinking = more.any(["thinking", "reasoning_config"]);
    request.stream = sent.target.path.ends_with("-stream");
    request.can_note = tolerates_lost_note(model, thinking)
        && messages.items().last().is_some_and(|last| last.get("role").str() == "user");
    // A stored prompt has its own settings, and takes no others.
    request.can_cap = !model.contains(":prompt/");

    let factors = &mut request.factors;
    factors.cap = config.pick(CAPS).into_iter().filter_map(count).max();
    factors.thinking_tokens = count_or_zero(thinking.get("budget_tokens"));
    factors.writes_cache = factors.prompt.caches;
    factors.unseen_tokens =
        TOOL_PREAMBLE_TOKENS * u64::from(tools.is_truthy()) + UNSEEN_TOKENS * u64::from(!request.can_cap);
    if tools.get("tools").items().any(|tool| !tool.get("systemTool").is_null()) {
        factors.tool_uses = SERVER_TOOL_USES;
    }
    factors.allow_tier(tier(service_tier.get("type")));
    factors.allow_tier(tier(performance.get("latency")));
    request
}

fn read_block(block: Node<'_>) -> Part<'_> {
    match block.members().find(|(_, inside)| !inside.is_null()).unwrap_or(("", block)) {
        ("text", text) => Part::Text(text.str()),
        ("toolUse", call) => {
            let [id, name, arguments, kind] = call.pick(["toolUseId", "name", "input", "type"]);
            Part::Call {
                id: id.plain_text(),
                tool: name.str(),
                arguments,
                hosted: kind.str() == "server_tool_use",
            }
        }
        ("toolResult", result) => {
            let [id, content, status] = result.pick(["toolUseId", "content", "status"]);
            Part::Result { id: id.plain_text(), tool: "", content, failed: status.str() == "error" }
        }
        ("reasoningContent", thought) => {
            Part::Thought(thought.get("reasoningText").or(thought).get("text").str())
        }
        ("cachePoint", _) => Part::Text(""),
        _ => Part::Other(block),
    }
}
