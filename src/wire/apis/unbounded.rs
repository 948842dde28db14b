//! Paid calls whose cost neither the request nor the reply shows.
//!
//! Each goes by a name in place of a model's, so it is unpriced until the user gives that name a price per call.

use super::{Api, HttpRequest};
use crate::json::Node;
use crate::wire::request::Request;
use crate::wire::target::Target;

/// What shows that a request is the provider's, and not for another service with such a path.
#[derive(Clone, Copy)]
enum Sign {
    Path,
    Field(&'static str),
    Header(&'static str),
    /// The body is compressed, or the client could not show it.
    Unreadable,
}

use Sign::*;

/// Something that the path holds, its end, the provider, the name, and the sign.
const ENDPOINTS: &[(&str, &str, &str, &str, Sign)] = &[
    ("", "/fine_tuning/jobs", "openai", "fine_tuning", Field("model")),
    ("/fine_tuning/", "/graders/run", "openai", "fine_tuning", Field("grader")),
    ("/threads/", "/runs", "openai", "assistants", Header("openai-beta")),
    ("/threads/", "/submit_tool_outputs", "openai", "assistants", Field("tool_outputs")),
    ("/evals/", "/runs", "openai", "evals", Field("data_source")),
    ("/videos/", "/remix", "openai", "videos", Field("prompt")),
    ("", "/v1/realtime", "openai", "realtime", Header("upgrade")),
    ("", "/openai/realtime", "openai", "realtime", Header("upgrade")),
    ("", "/v1/responses", "openai", "realtime", Header("upgrade")),
    ("", "BidiGenerateContent", "gemini", "realtime", Header("upgrade")),
    ("", "BidiGenerateContentConstrained", "gemini", "realtime", Header("upgrade")),
    ("", "BidiGenerateMusic", "gemini", "realtime", Header("upgrade")),
    ("", "/realtime/calls", "openai", "realtime", Path),
    ("/realtime/", "/client_secrets", "openai", "realtime", Path),
    ("/v1/realtime/", "sessions", "openai", "realtime", Path),
    ("", "/live/sessions", "openai", "realtime", Header("x-stainless-lang")),
    ("", "/agents/sessions", "openai", "agent_sessions", Header("x-stainless-lang")),
    ("/agents/sessions/", "/events", "openai", "agent_sessions", Header("x-stainless-lang")),
    ("", "/v1/complete", "anthropic", "text_completions", Field("max_tokens_to_sample")),
    ("", "/v1/sessions", "anthropic", "agent_sessions", Header("anthropic-version")),
    ("/v1/sessions/", "/events", "anthropic", "agent_sessions", Header("anthropic-version")),
    ("/v1/deployments/", "/run", "anthropic", "agent_sessions", Header("anthropic-version")),
    ("", "/v1/dreams", "anthropic", "dreams", Header("anthropic-version")),
    ("", "/cachedContents", "gemini", "cached_contents", Field("model")),
    ("", "/tuningJobs", "gemini", "fine_tuning", Path),
    ("", "/batchPredictionJobs", "gemini", "batches", Path),
    ("", ":asyncBatchEmbedContent", "gemini", "batches", Path),
    ("", "/async-invoke", "bedrock", "async_invoke", Field("modelId")),
    ("", "/model-invocation-job", "bedrock", "batches", Field("modelId")),
    ("", "/model-customization-jobs", "bedrock", "fine_tuning", Path),
    ("", "/retrieveAndGenerate", "bedrock", "knowledge_bases", Path),
    ("", "/retrieveAndGenerateStream", "bedrock", "knowledge_bases", Path),
    ("/agentAliases/", "/text", "bedrock", "agent_sessions", Path),
    ("", "/v1/batch/jobs", "mistral", "batches", Field("endpoint")),
    ("", "/v1/conversations", "mistral", "agent_sessions", Field("agent_id")),
    ("", "/v1/conversations", "mistral", "agent_sessions", Field("model")),
    ("", "/chat/completions", "openai", UNREADABLE, Unreadable),
    ("", "/v1/responses", "openai", UNREADABLE, Unreadable),
    ("", "/audio/transcriptions", "openai", UNREADABLE, Unreadable),
    ("", "/images/edits", "openai", UNREADABLE, Unreadable),
    ("api.anthropic.com", "/v1/messages", "anthropic", UNREADABLE, Unreadable),
    ("/models/", "enerateContent", "gemini", UNREADABLE, Unreadable),
    ("/model/", "/converse", "bedrock", UNREADABLE, Unreadable),
    ("bedrock-runtime", "/invoke", "bedrock", UNREADABLE, Unreadable),
];
const UNREADABLE: &str = "unreadable_request";

pub struct Unbounded;

fn endpoints(target: &Target<'_>) -> impl Iterator<Item = (&'static str, &'static str, Sign)> {
    let matching =
        ENDPOINTS.iter().filter(|(inside, end, ..)| target.posts_to(end) && target.url.contains(inside));
    matching.map(|&(.., provider, name, sign)| (provider, name, sign))
}

impl Api for Unbounded {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.is_post && endpoints(target).next().is_some()
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let header = sent.headers;
        let was_withheld = || {
            let has_length = header("content-length").is_some_and(|length| length != "0");
            sent.bytes.is_empty() && (has_length || header("transfer-encoding").is_some())
        };
        let (provider, name, _) = endpoints(&sent.target).find(|(.., sign)| match *sign {
            Path => true,
            Field(key) => !sent.body.get(key).is_null(),
            Header(name) => header(name).is_some(),
            Unreadable => sent.body.is_absent() && (header("content-encoding").is_some() || was_withheld()),
        })?;
        let sent = HttpRequest { body: Node::NULL, ..*sent };
        Some(Request::new(&Unbounded, (provider, name), name, &sent).into_media(0))
    }
}
