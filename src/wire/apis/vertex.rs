//! Other makers' models on Vertex AI, which keep their own formats and are named in the path.

use super::gemini::allow_for_vertex;
use super::{Api, HttpRequest, chat, messages};
use crate::wire::request::Request;
use crate::wire::target::Target;

pub struct Vertex;

impl Api for Vertex {
    fn serves(&self, target: &Target<'_>) -> bool {
        (target.posts_to(":rawPredict") || target.posts_to(":streamRawPredict"))
            && target.path.contains("/publishers/")
            && target.resource() != "count-tokens"
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let model = sent.target.resource();
        let mut request = match sent.body.pick(["messages", "prompt", "anthropic_version"]) {
            [messages, prompt, _] if messages.or(prompt).is_null() => return None,
            [.., version] if version.is_truthy() || model.contains("claude") => {
                messages::read(&messages::Messages, "anthropic", model, sent)
            }
            _ => chat::read(&chat::Chat, "openai", model, sent),
        };
        allow_for_vertex(sent, &mut request.factors);
        Some(request)
    }
}
