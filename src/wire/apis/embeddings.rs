//! OpenAI's embeddings.

use super::{Api, HttpRequest};
use crate::json::Node;
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::Request;
use crate::wire::target::Target;

pub struct Embeddings;

impl Api for Embeddings {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to("/embeddings")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let [model, input] = sent.body.pick(["model", "input"]);

        let model =
            model.as_str().or_else(|| sent.target.after("/deployments/")).filter(|_| !input.is_null())?;
        Some(Request::new(&Embeddings, ("openai", "embeddings"), model, sent).into_embedding())
    }

    fn read_reply(&self, reply: Node<'_>, draft: &mut ReplyBuilder) {
        let [model, usage, data] = reply.pick(["model", "usage", "data"]);
        draft.served_by(model);
        draft.began |= data.is_truthy();
        draft.report(usage, Node::NULL);
    }
}
