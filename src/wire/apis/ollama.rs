//! Ollama's own API. It also serves OpenAI's and Anthropic's, for which see [`is_at_ollama`].

use super::chat::Chat;
use super::{Api, HttpRequest, lower_cap};
use crate::json::Node;
use crate::wire::count;
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::Request;
use crate::wire::splice::Splices;
use crate::wire::target::Target;

/// The end of the path, the API's name, and the member that a call must have.
const ENDPOINTS: [(&str, &str, &str); 4] = [
    ("/api/chat", "chat", "messages"),
    ("/api/generate", "generate", "prompt"),
    ("/api/embed", "embeddings", "input"),
    ("/api/embeddings", "embeddings", "prompt"),
];

pub struct Ollama;

/// Whether a request in another API's format goes to Ollama: by its port, its host's name, or the key that its
/// documentation gives to clients that insist on one.
pub fn is_at_ollama(sent: &HttpRequest<'_>) -> bool {
    let Target { host, url, .. } = sent.target;
    let has_key =
        || (sent.headers)("authorization").is_some_and(|key| key.eq_ignore_ascii_case("bearer ollama"));
    host.ends_with(":11434")
        || host.split(':').next() == Some("ollama")
        || (url.starts_with("http:") && has_key())
}

impl Api for Ollama {
    fn serves(&self, target: &Target<'_>) -> bool {
        ENDPOINTS.iter().any(|(end, ..)| target.posts_to(end))
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let (_, api, needed) = ENDPOINTS.into_iter().find(|(end, ..)| sent.target.posts_to(end))?;
        let [model, given, stream, options] = sent.body.pick(["model", needed, "stream", "options"]);
        // Without input, the request only loads or unloads the model.
        let model = model.as_str().filter(|_| given.is_truthy())?;
        let mut request = Request::new(&Ollama, ("ollama", api), model, sent);
        request.run_at_ollama(&sent.target);
        if api == "embeddings" {
            return Some(request.into_embedding());
        }
        request.stream = stream.is_null() || stream.is_truthy();
        request.can_note = given.items().last().is_some_and(|last| last.get("role").str() != "assistant");
        request.factors.cap = count(options.get("num_predict")).filter(|&cap| cap > 0);
        Some(request)
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        Chat.messages(body)
    }

    /// Only newer servers give calls ids, and clients drop them or make up their own.
    fn read_message<'a>(&self, message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        let role = Chat.read_message(message, &mut |part| {
            visit(match part {
                Part::Call { tool, arguments, hosted, .. } => Part::Call { id: "", tool, arguments, hosted },
                Part::Result { tool, content, failed, .. } => Part::Result {
                    id: "",
                    tool: message.get("tool_name").as_str().unwrap_or(tool),
                    content,
                    failed,
                },
                part => part,
            });
        });
        message.get("images").items().for_each(|image| visit(Part::Other(image)));
        role
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        lower_cap(body, &["options", "num_predict"], cap, splices);
    }

    fn note(&self, request: &Request, message: Node<'_>, note: &str, splices: &mut Splices) {
        Chat.note(request, message, note, splices);
    }

    fn read_reply(&self, line: Node<'_>, draft: &mut ReplyBuilder) {
        let [message, response, done, reason, vectors] =
            line.pick(["message", "response", "done", "done_reason", "embeddings"]);
        if let Some(thought) = message.or(line).get("thinking").as_str().filter(|thought| !thought.is_empty())
        {
            draft.add(0, Part::Thought(thought));
        }
        if !message.or(response).is_null() {
            self.read_message(message.or(response), &mut |part| draft.add(0, part));
        }
        if done.is_true() {
            draft.stop(0, reason.str() == "length");
        }
        if done.is_true() || vectors.is_array() {
            draft.report(line, Node::NULL);
            draft.finish();
        }
    }
}
