//! The batches of Anthropic, OpenAI and Gemini: many requests in those APIs' formats, answered later.

use super::chat::Chat;
use super::gemini::Generate;
use super::messages::Messages;
use super::responses::Responses;
use super::{Api, HttpRequest, count_or_zero};
use crate::json::{Node, Outline};
use crate::prices::{Tier, Totals, Usage};
use crate::wire::cost::{UNSEEN_TOKENS, WorstCase};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Headers, Kind, Request};
use crate::wire::target::Target;
use crate::wire::{as_text, multipart, name};

/// No provider takes more requests in a batch.
const MOST_REQUESTS: u64 = 200_000;

/// Starts and polls batches, and uploads their requests.
pub struct Batches;
/// Reads a file of results, one on each line.
pub struct Results;

impl Api for Batches {
    fn serves(&self, target: &Target<'_>) -> bool {
        ["/batches", "/files", ":batchGenerateContent"].iter().any(|end| target.posts_to(end))
            || target.job_in("/batches").is_some()
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let HttpRequest { target, body, .. } = *sent;
        let [requests, file, batch] = body.pick(["requests", "input_file_id", "batch"]);
        let mut sum = Sum::default();
        let (provider, kind) = if let Some(id) = target.job_in("/batches") {
            return Some(Request::reading(&Batches, (provider_at(&target), "batches"), id, sent));
        } else if target.posts_to("/files") {
            sum.add_upload(sent)?;
            ("openai", Kind::Upload)
        } else if target.posts_to("/messages/batches") {
            let all = requests.items().map(|entry| entry.get("params")).filter(|params| params.is_object());
            all.for_each(|body| sum.add(Messages.read_request(&HttpRequest { body, ..*sent })));
            sum.model.as_ref()?;
            ("anthropic", Kind::StartJob { file: None })
        } else if target.posts_to(":batchGenerateContent") && batch.is_object() {
            let inline = batch.any(["inputConfig", "input_config"]).get("requests").get("requests");
            inline.items().for_each(|entry| {
                sum.add(Generate.read_request(&HttpRequest { body: entry.get("request"), ..*sent }))
            });
            ("gemini", Kind::StartJob { file: None })
        } else if body.get("endpoint").as_str().is_some() {
            ("openai", Kind::StartJob { file: Some(name(file)?) })
        } else {
            return None;
        };
        let sent = HttpRequest { body: Node::NULL, ..*sent };
        let mut request =
            Request::new(&Batches, (provider, "batches"), sum.model.as_deref().unwrap_or("batches"), &sent);
        (request.kind, request.can_cap) = (kind, false);
        request.factors.known = Some(sum.worst_case());
        Some(request)
    }

    fn read_reply(&self, batch: Node<'_>, draft: &mut ReplyBuilder) {
        let [id, resource, status, usage, counts, metadata, results] =
            batch.pick(["id", "name", "status", "usage", "request_counts", "metadata", "output_file_id"]);
        draft.reply.id = name(id).or_else(|| Some(resource.as_str()?.rsplit('/').next()?.into()));
        draft.began |= draft.reply.id.is_some();
        let inline =
            metadata.get("output").or(batch.get("response")).get("inlinedResponses").get("inlinedResponses");
        if inline.is_array() {
            start_results(draft);
            draft.has_results = true;
            draft.served_by(metadata.get("model"));
            let answered = inline.items().filter(|entry| entry.get("error").is_null());
            answered.for_each(|entry| add_result(&Generate, entry.get("response"), draft));
            return Results.end(draft);
        }
        if matches!(status.str(), "completed" | "expired" | "cancelled" | "failed") && counts.is_object() {
            let answered = count_or_zero(counts.get("completed"));
            draft.served_by(batch.get("model"));
            match Usage::parse(&usage, None, Some(Tier::Batch), 0)
                .filter(|_| draft.reply.served_model.is_some())
            {
                Some(usage) => draft.settle(split_evenly(usage, answered)),
                None if results.is_truthy() => return draft.reply.results_under = name(results),
                None if answered == 0 => draft.settle(free_usage()),
                None => {}
            }
            draft.reply.job_is_over = true;
        }
    }
}

impl Api for Results {
    fn serves(&self, target: &Target<'_>) -> bool {
        results_of(target).is_some()
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let names = (provider_at(&sent.target), "batches");
        let mut request = Request::reading(&Results, names, results_of(&sent.target)?, sent);
        request.stream = true;
        Some(request)
    }

    fn prepare(&self, _: &Request, headers: Headers<'_>, draft: &mut ReplyBuilder) {
        if headers("content-range").is_none() {
            start_results(draft);
        }
    }

    fn read_reply(&self, line: Node<'_>, draft: &mut ReplyBuilder) {
        let [result, response, error] = line.pick(["result", "response", "error"]);
        let was_rejected = error.is_truthy() || count_or_zero(response.get("status_code")) >= 400;
        if !was_rejected && !matches!(result.get("type").str(), "errored" | "canceled" | "expired") {
            match result.get("message") {
                message if message.is_object() => add_result(&Messages, message, draft),
                _ if response.get("body").get("output").is_array() => {
                    add_result(&Responses, response.get("body"), draft);
                }
                _ => add_result(&Chat, response.get("body"), draft),
            }
        }
        draft.failed = false;
        draft.has_results |= !result.or(response).or(error).is_null();
    }

    fn end(&self, draft: &mut ReplyBuilder) {
        draft.reply.job_is_over = draft.has_results && !draft.has_unreadable_part;
        if let Some(usage) = draft.reply.usage.take().filter(|_| draft.reply.job_is_over) {
            draft.settle(if usage.tokens() == 0 { free_usage() } else { usage });
        }
    }
}

fn results_of<'a>(target: &Target<'a>) -> Option<&'a str> {
    let before = |end, collection| {
        Target { path: target.path.strip_suffix(end)?, ..*target }
            .job_in(collection)
            .filter(|_| target.is_get)
    };
    before("/results", "/messages/batches")
        .or_else(|| before("/content", "/files").filter(|id| id.starts_with("file")))
}

fn provider_at(target: &Target<'_>) -> &'static str {
    match () {
        () if target.path.contains("/messages/") => "anthropic",
        () if target.is_googles() => "gemini",
        () => "openai",
    }
}

fn free_usage() -> Usage {
    let mut usage = Usage::default();
    usage.reported_cost_usd = Some(0.0);
    usage
}

fn start_results(draft: &mut ReplyBuilder) {
    draft.reply.usage = Some(Usage::new(Default::default(), Tier::Batch));
}

/// One result whose usage cannot be read leaves that of the batch unknown.
fn add_result(api: &dyn Api, reply: Node<'_>, draft: &mut ReplyBuilder) {
    let mut result = ReplyBuilder::default();
    api.read_reply(reply, &mut result);
    match (&mut draft.reply.usage, result.reply.usage) {
        (Some(sum), Some(usage)) => sum.add(result.reply.served_model.as_deref(), usage),
        _ if result.failed && !result.began => {}
        (sum, _) => *sum = None,
    }
    draft.reply.served_model = draft.reply.served_model.take().or(result.reply.served_model);
}

/// Splits a batch's total usage evenly among its calls. Priced as one call, the total would pay the rate for
/// long prompts.
fn split_evenly(sum: Usage, calls: u64) -> Usage {
    let (all, calls) = (sum.totals(), calls.clamp(1, MOST_REQUESTS));
    let mut shared = Usage::new(Default::default(), Tier::Batch);
    for call in 0..calls {
        let share = |total: u64| total / calls + u64::from(call < total % calls);
        let (cache_read, cache_write) = (share(all.cache_read), share(all.cache_write));
        let input = share(all.input - all.cache_read - all.cache_write) + cache_read + cache_write;
        let totals =
            Totals { input, cache_read, cache_write, output: share(all.output), ..Totals::default() };
        shared.add(None, Usage::new(totals.split().unwrap_or_default(), Tier::Batch));
    }
    shared
}

/// The worst cases of a batch's requests.
#[derive(Default)]
struct Sum {
    model: Option<String>,
    worst: WorstCase,
    output_usd: f64,
}

impl Sum {
    /// The provider does not run a request that is not one.
    fn add(&mut self, request: Option<Request>) {
        let Some(mut request) = request else { return };
        request.factors.tier = Tier::Batch;
        let stored = request.history.stored_under.as_ref().map_or(0, |_| UNSEEN_TOKENS);
        let own = request.worst_case(stored);
        let output = own.output_tokens.saturating_mul(own.outputs);
        self.worst.input_tokens = self.worst.input_tokens.saturating_add(own.input_tokens);
        self.worst.output_tokens = self.worst.output_tokens.saturating_add(output);
        self.worst.fixed_usd += own.fixed_usd;
        self.output_usd += output as f64 * own.usd_per_output_token;
        self.worst.unpriced = self.worst.unpriced.take().or(own.unpriced);
        self.model.get_or_insert(request.model);
    }

    fn add_upload(&mut self, sent: &HttpRequest<'_>) -> Option<()> {
        multipart::fields(sent.bytes, "purpose").find(|purpose| *purpose == b"batch")?;
        for line in as_text(multipart::fields(sent.bytes, "file").next()?)
            .lines()
            .filter(|line| !line.trim().is_empty())
        {
            let line = Outline::parse(line)?;
            let [path, body] = line.root().pick(["url", "body"]);
            let target = Target { path: path.str(), ..sent.target };
            self.add(Some(super::read_request(&HttpRequest { target, body, bytes: &[], ..*sent })?));
        }
        self.model.as_ref().map(drop)
    }

    fn worst_case(&self) -> WorstCase {
        WorstCase {
            usd_per_output_token: self.output_usd / self.worst.output_tokens.max(1) as f64,
            outputs: 1,
            unpriced: self.worst.unpriced.clone().or_else(|| self.model.is_none().then(|| "batches".into())),
            ..self.worst.clone()
        }
    }
}
