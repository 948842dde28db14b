//! The wire formats. To add one, write its file and list it in [`ALL`].

mod batches;
mod chat;
mod converse;
mod embeddings;
mod gemini;
mod interactions;
mod invoke;
mod media;
mod messages;
mod ollama;
mod responses;
mod unbounded;
mod vertex;

pub use self::ollama::is_at_ollama;
use std::borrow::Cow;

use super::count;
use super::history::{Part, Role, Visit};
use super::reply::{ReplyBuilder, ToolCall};
use super::request::{Headers, Request};
use super::splice::Splices;
use super::target::Target;
use crate::json::Node;
use crate::prices::Tier;

/// A request goes to the first codec that serves its URL and can read its body.
pub static ALL: &[&dyn Api] = &[
    &chat::Chat,
    &responses::Responses,
    &messages::Messages,
    &gemini::Generate,
    &gemini::Embed,
    &interactions::Interactions,
    &vertex::Vertex,
    &converse::Converse,
    &invoke::ANY,
    &ollama::Ollama,
    &embeddings::Embeddings,
    &batches::Batches,
    &batches::Results,
    &media::Media,
    &unbounded::Unbounded,
];

pub fn read_request(sent: &HttpRequest<'_>) -> Option<Request> {
    ALL.iter().filter(|api| api.serves(&sent.target)).find_map(|api| api.read_request(sent))
}

/// Visits the parts of a recorded message, which may be OpenAI's, Anthropic's, or an item of Responses.
pub fn read_recorded<'a>(message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
    if message.get("role").is_null() {
        return responses::Responses.read_message(message, visit);
    }
    read_recorded_chat(message, visit)
}

/// The same for a chat message, which need not name its role.
pub fn read_recorded_chat<'a>(message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
    chat::Chat.read_message(message, &mut |part| match part {
        // Frameworks keep such items among a message's blocks.
        Part::Other(block) if block.get("role").is_null() => {
            _ = responses::Responses.read_message(block, visit);
        }
        part => visit(part),
    })
}

pub fn read_recorded_gemini<'a>(content: Node<'a>, visit: Visit<'_, 'a>) -> Role {
    gemini::Generate.read_message(content, visit)
}

pub fn read_recorded_converse<'a>(message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
    converse::Converse.read_message(message, visit)
}

/// A request as it is sent.
#[derive(Clone, Copy)]
pub struct HttpRequest<'a> {
    pub target: Target<'a>,
    pub headers: Headers<'a>,
    pub bytes: &'a [u8],
    /// Null unless the bytes are JSON.
    pub body: Node<'a>,
}

pub trait Api: Sync {
    /// Whether a request to `target` may be for this API. All HTTP traffic comes here, so it must be quick.
    fn serves(&self, target: &Target<'_>) -> bool;

    /// `None` if the body is not this API's.
    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request>;

    /// The conversation in a request: a list of messages, or a single one.
    fn messages<'a>(&self, _body: Node<'a>) -> Node<'a> {
        Node::NULL
    }

    /// Visits the parts of a message, and says whose it is.
    fn read_message<'a>(&self, _message: Node<'a>, _visit: Visit<'_, 'a>) -> Role {
        Role::Unknown
    }

    /// The calls of a reply that identify it when the client sends it back.
    fn identifying_calls<'c>(&self, calls: &'c [ToolCall]) -> &'c [ToolCall] {
        calls
    }

    /// Limits the output to `cap`.
    fn cap(&self, _request: &Request, _body: Node<'_>, _cap: u64, _splices: &mut Splices) {}

    /// Adds a note in or after `message`.
    fn note(&self, _request: &Request, _message: Node<'_>, _note: &str, _splices: &mut Splices) {}

    /// Takes what the request and the response's headers say of the reply.
    fn prepare(&self, _request: &Request, _headers: Headers<'_>, _draft: &mut ReplyBuilder) {}

    /// Takes a whole reply, or one event of a stream.
    fn read_reply(&self, _event: Node<'_>, _draft: &mut ReplyBuilder) {}

    /// The body has ended.
    fn end(&self, _draft: &mut ReplyBuilder) {}
}

/// A `type` in lower case, as some frameworks record it in capitals.
fn kind_of(kind: Node<'_>) -> Cow<'_, str> {
    let kind = kind.str();
    if kind.bytes().any(|byte| byte.is_ascii_uppercase()) {
        kind.to_ascii_lowercase().into()
    } else {
        kind.into()
    }
}

fn tier(name: Node<'_>) -> Option<Tier> {
    Tier::named(name.as_str()?.as_bytes())
}

fn count_or_zero(value: Node<'_>) -> u64 {
    count(value).unwrap_or(0)
}

/// Sets the cap at `path`, unless the one that is there is lower.
fn lower_cap(object: Node<'_>, path: &[&str], cap: u64, splices: &mut Splices) {
    let own = count(path.iter().fold(object, |object, key| object.get(key)));
    if own.is_none_or(|own| own > cap || own == 0) {
        splices.set(object, path, &cap.to_string());
    }
}

/// Visits content that is a string, or blocks of which those with a `text` are text.
fn read_content<'a>(content: Node<'a>, visit: Visit<'_, 'a>) {
    for block in content.one_or_many() {
        visit(block.as_str().or_else(|| block.get("text").as_str()).map_or(Part::Other(block), Part::Text));
    }
}

/// Whether a conversation stays valid if a nudge that we inserted is missing from a later request. Claude
/// rejects its own thinking once an earlier message has changed, from version 5.5 on and from Fable 5.1, and
/// these models may think unasked.
fn tolerates_lost_note(model: &str, thinking: Node<'_>) -> bool {
    let [mode, binding] = thinking.pick(["type", "block_binding"]);
    if mode.str() == "disabled" || binding.get("prefix_mismatch_behavior").str() == "drop_block" {
        return true;
    }
    // A gateway's alias or an ARN may stand for any model.
    let Some((_, name)) = model.split_once("claude") else { return mode.is_null() };
    let mut numbers =
        name.split(['-', '.', '@', '[']).filter(|word| word.len() <= 2).filter_map(|word| word.parse().ok());
    let first_bound: (u8, u8) =
        if ["opus", "sonnet", "haiku"].iter().any(|line| name.contains(line)) { (5, 5) } else { (5, 1) };
    numbers.next().is_some_and(|major| (major, numbers.next().unwrap_or(0)) < first_bound)
}
