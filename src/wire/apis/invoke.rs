//! Bedrock's InvokeModel, which carries each maker's own format and adds its own counts.

use super::converse::{self, Converse, model_in};
use super::{Api, HttpRequest, chat, count_or_zero, lower_cap, messages};
use crate::json::Node;
use crate::prices::{Tier, Totals, Usage};
use crate::wire::count;
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Headers, Kind, Request};
use crate::wire::splice::Splices;
use crate::wire::streamed::Field;
use crate::wire::target::Target;

/// Wraps the codec of the model maker's own format.
pub struct Invoke(&'static dyn Api);

pub static ANY: Invoke = Invoke(&Prompted);
static CLAUDE: Invoke = Invoke(&messages::Messages);
static NOVA: Invoke = Invoke(&Converse);
static CHAT: Invoke = Invoke(&chat::Chat);

impl Api for Invoke {
    fn serves(&self, target: &Target<'_>) -> bool {
        (target.posts_to("/invoke") || target.posts_to("/invoke-with-response-stream"))
            && target.path.contains("/model/")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let (model, body) = (model_in(&sent.target)?, sent.body);
        let [messages, version, config, schema] =
            body.pick(["messages", "anthropic_version", "inferenceConfig", "schemaVersion"]);
        // Bedrock's names are `maker.model`, or ARNs.
        if !body.is_object() || !(model.contains(['.', ':']) || version.is_truthy()) {
            return None;
        }
        let mut request = match messages.is_array() {
            true if version.is_truthy() || model.contains("claude") => {
                messages::read(&CLAUDE, "bedrock", &model, sent)
            }
            true if !config.or(schema).is_null() || model.contains("nova") => {
                converse::read(&NOVA, &model, sent)
            }
            true => chat::read(&CHAT, "bedrock", &model, sent),
            false => Prompted::read(&model, sent),
        };
        (request.api, request.lacks_usage_option) = ("invoke_model", false);
        request.stream = sent.target.path.ends_with("-stream");
        for header in ["x-amzn-bedrock-service-tier", "x-amzn-bedrock-performanceconfig-latency"] {
            request.factors.allow_tier((sent.headers)(header).and_then(|name| Tier::named(name.as_bytes())));
        }
        Some(request)
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        self.0.messages(body)
    }

    fn read_message<'a>(&self, message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        self.0.read_message(message, visit)
    }

    fn cap(&self, request: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        self.0.cap(request, body, cap, splices);
    }

    fn note(&self, request: &Request, message: Node<'_>, note: &str, splices: &mut Splices) {
        self.0.note(request, message, note, splices);
    }

    /// The headers' counts stand unless the body has its own, which say more.
    fn prepare(&self, request: &Request, headers: Headers<'_>, draft: &mut ReplyBuilder) {
        let tokens = |kind: &str| {
            let header = headers(&format!("x-amzn-bedrock-{kind}-token-count"))?;
            header.trim().parse().ok().filter(|&count: &u64| count <= Totals::LIMIT)
        };
        let output = tokens("output").or((request.kind == Kind::Embedding).then_some(0));
        let (Some(fresh @ 1..), Some(output), false) = (tokens("input"), output, request.stream) else {
            return;
        };
        let [cache_read, cache_write] =
            ["cache-read-input", "cache-write-input"].map(|kind| tokens(kind).unwrap_or(0));
        let totals = Totals {
            input: fresh + cache_read + cache_write,
            cache_read,
            cache_write,
            output,
            ..Totals::default()
        };
        if let Some(counts) = totals.split() {
            draft.settle(Usage::new(counts, draft.tier.unwrap_or_default()));
        }
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        self.0.read_reply(event, draft);
        let metrics = event.get("amazon-bedrock-invocationMetrics");
        if metrics.is_object() {
            draft.reply.stopped = true;
            if !draft.reply.usage_is_final && !draft.failed {
                draft.report(metrics, Node::NULL);
            }
            draft.finish();
        }
    }
}

/// The formats that have a prompt and no messages.
struct Prompted;

impl Prompted {
    fn read(model: &str, sent: &HttpRequest<'_>) -> Request {
        let mut request = Request::new(&ANY, ("bedrock", "invoke_model"), model, sent);
        let [task, images, image_prompts] =
            sent.body.pick(["taskType", "imageGenerationConfig", "text_prompts"]);
        if model.contains("embed") || model.contains("rerank") {
            return request.into_embedding();
        }
        if model.contains("stability.") || !task.or(images).or(image_prompts).is_null() {
            request.factors.media.images = count(images.get("numberOfImages")).unwrap_or(1).max(1);
            return request.into_media(0);
        }
        let path = Self::cap_path(model, sent.body);
        request.factors.cap = count(path.iter().fold(sent.body, |object, key| object.get(key)));
        request
    }

    fn cap_path(model: &str, body: Node<'_>) -> &'static [&'static str] {
        let has = |key| !body.get(key).is_absent();
        match () {
            () if has("inputText") => &["textGenerationConfig", "maxTokenCount"],
            () if has("max_tokens_to_sample") => &["max_tokens_to_sample"],
            () if has("max_gen_len") || model.contains("meta.") => &["max_gen_len"],
            () if has("maxTokens") => &["maxTokens"],
            () => &["max_tokens"],
        }
    }
}

impl Api for Prompted {
    fn serves(&self, _: &Target<'_>) -> bool {
        false
    }

    fn read_request(&self, _: &HttpRequest<'_>) -> Option<Request> {
        None
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.any(["prompt", "inputText", "message"])
    }

    fn read_message<'a>(&self, prompt: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        visit(Part::Text(prompt.plain_text()));
        Role::User
    }

    fn cap(&self, request: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        lower_cap(body, Self::cap_path(&request.model, body), cap, splices);
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        let listed = event.any(["results", "outputs", "generations", "choices"]).items().next();
        let output = listed.unwrap_or(event);
        // Cohere numbers the generations that it interleaves, and the calls whose arguments it streams.
        let choice =
            if output.get("text").is_null() { 0 } else { count_or_zero(output.get("index")) as usize };
        draft.add(choice, Part::Text(output.any(["generation", "completion", "outputText", "text"]).str()));
        let [position, arguments] = event.get("tool_call_delta").pick(["index", "parameters"]);
        draft.write(0, Field::ArgumentsAt(count_or_zero(position)), arguments.str());
        if let Some(reason) = output.any(["stop_reason", "completionReason", "finish_reason"]).as_str() {
            draft.stop(0, matches!(&*reason.to_ascii_lowercase(), "length" | "max_tokens"));
        }
    }
}
