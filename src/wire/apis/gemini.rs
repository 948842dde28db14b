//! Gemini's `generateContent` and embeddings, on its own API and on Vertex AI.

use super::{Api, HttpRequest, count_or_zero, lower_cap, tier};
use crate::json::Node;
use crate::prices::{Tier, Totals, Usage};
use crate::wire::cost::{CostFactors, SERVER_TOOL_USES};
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Headers, Request};
use crate::wire::splice::{Splices, quoted};
use crate::wire::streamed::Field;
use crate::wire::target::Target;
use crate::wire::{count, name};

// The API takes each name in two spellings.
const CONFIG: [&str; 2] = ["generationConfig", "generation_config"];
const CAP: [&str; 2] = ["maxOutputTokens", "max_output_tokens"];
const ANSWER: [&str; 2] = ["functionResponse", "function_response"];
const CLIENT_TOOLS: [&str; 5] =
    ["functionDeclarations", "function_declarations", "function", "computerUse", "computer_use"];

pub struct Generate;
pub struct Embed;

impl Api for Generate {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to(":generateContent") || target.posts_to(":streamGenerateContent")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let HttpRequest { target, body, .. } = *sent;
        let contents = body.get("contents");
        if contents.or(body.any(["continuationToken", "cachedContent"])).is_null() {
            return None;
        }
        let mut request = Request::new(&Generate, ("gemini", "generate_content"), target.resource(), sent);
        request.stream = target.posts_to(":streamGenerateContent");
        request.history.stored_under = name(body.any(["cachedContent", "cached_content"]));
        request.can_note = contents.items().last().is_some_and(|last| last.get("role").str() != "model");

        let (config, factors) = (body.any(CONFIG), &mut request.factors);
        factors.cap = config.pick(CAP).into_iter().filter_map(count).filter(|&cap| cap > 0).max();
        factors.outputs = count_or_zero(config.any(["candidateCount", "candidate_count"]));
        let mut modalities = config.any(["responseModalities", "response_modalities"]).items();
        factors.audio =
            factors.prompt.audio || modalities.any(|kind| kind.str().eq_ignore_ascii_case("audio"));
        factors.tier = tier(body.any(["serviceTier", "service_tier"])).unwrap_or_default();
        let tools = body.get("tools").one_or_many().flat_map(Node::members);
        allow_for_tools(tools.filter(|(_, tool)| !tool.is_null()).map(|(kind, _)| kind), factors);
        allow_for_vertex(sent, factors);
        Some(request)
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.get("contents")
    }

    fn read_message<'a>(&self, content: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        let [role, parts] = content.pick(["role", "parts"]);
        parts.one_or_many().for_each(|part| visit(read_part(part)));
        Role::named(role.as_str().unwrap_or("user"))
    }

    fn cap(&self, _: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        let config = CONFIG.into_iter().find(|name| !body.get(name).is_null()).unwrap_or(CONFIG[0]);
        let mut given = CAP.into_iter().filter(|name| !body.get(config).get(name).is_absent()).peekable();
        let added = given.peek().is_none().then_some(CAP[0]);
        given.chain(added).for_each(|name| lower_cap(body, &[config, name], cap, splices));
    }

    fn note(&self, _: &Request, content: Node<'_>, note: &str, splices: &mut Splices) {
        let parts = content.get("parts");
        match parts.items().map(|part| part.any(ANSWER)).filter(|answer| answer.is_object()).last() {
            // A part of its own after a function's response can make the model write out its thoughts.
            Some(answer) => note_in_result(answer.get("response"), note, splices),
            None if parts.is_array() => splices.append(parts, &format!(r#"{{"text":{}}}"#, quoted(note))),
            None => {}
        }
    }

    fn prepare(&self, request: &Request, _: Headers<'_>, draft: &mut ReplyBuilder) {
        draft.expected_choices = request.factors.outputs;
    }

    fn read_reply(&self, reply: Node<'_>, draft: &mut ReplyBuilder) {
        let [candidates, usage, model, feedback] =
            reply.pick(["candidates", "usageMetadata", "modelVersion", "promptFeedback"]);
        draft.served_by(model);
        if feedback.get("blockReason").is_truthy() {
            draft.failed |= usage.is_null();
            draft.stop(0, false);
            draft.reply.stopped = true;
        }
        for candidate in candidates.items() {
            let [number, content, reason, grounding] =
                candidate.pick(["index", "content", "finishReason", "groundingMetadata"]);
            let number = count_or_zero(number) as usize;
            content.get("parts").items().for_each(|part| add_part(number, part, draft));
            draft.searches = draft.searches.max(grounding.get("webSearchQueries").items().count() as u64);
            if reason.is_truthy() {
                draft.stop(number, reason.str() == "MAX_TOKENS");
            }
        }
        draft.report(usage, reply.get("serviceTier"));
        // Every event has a running total, which says nothing of what follows a break.
        draft.usage_is_current &= draft.has_any_stop() || draft.streamed.is_none();
    }
}

fn add_part(choice: usize, part: Node<'_>, draft: &mut ReplyBuilder) {
    let read = read_part(part);
    draft.add(choice, read);
    if let Part::Call { .. } = read {
        // Vertex AI can stream the values of the latest call's arguments, without the JSON around them.
        let field = Field::ArgumentsAt(draft.calls_in(choice) as u64);
        for piece in part.get("functionCall").get("partialArgs").items() {
            draft.write(choice, field, piece.get("stringValue").str());
            if !piece.get("willContinue").is_true() {
                draft.pass_on(choice, field, ",");
            }
        }
    }
}

fn read_part(part: Node<'_>) -> Part<'_> {
    let [text, thought, call, other_call, answer, other_answer] =
        part.pick(["text", "thought", "functionCall", "function_call", ANSWER[0], ANSWER[1]]);
    // Ids are optional, and clients make up or drop them, so calls go by name and order.
    match (text.as_str(), call.or(other_call), answer.or(other_answer)) {
        (_, call, _) if call.is_object() => {
            Part::Call { id: "", tool: call.get("name").str(), arguments: call.get("args"), hosted: false }
        }
        (_, _, answer) if answer.is_object() => {
            let [name, content] = answer.pick(["name", "response"]);
            Part::Result { id: "", tool: name.str(), content, failed: content.get("error").is_truthy() }
        }
        (Some(text), ..) if thought.is_true() => Part::Thought(text),
        (Some(text), ..) => Part::Text(text),
        _ => Part::Other(part),
    }
}

/// Adds a note to a function's result that is an object: to its text, or else as a member of its own.
pub fn note_in_result(result: Node<'_>, note: &str, splices: &mut Splices) {
    let texts = result.pick(["output", "result", "content", "error", "note"]);
    match texts.into_iter().find(|text| text.as_str().is_some()) {
        Some(text) => splices.extend(text, note),
        None if texts[4].is_absent() => splices.set(result, &["note"], &quoted(note)),
        None => splices.set(result, &["stepguard_note"], &quoted(note)),
    }
}

pub fn allow_for_tools<'a>(kinds: impl Iterator<Item = &'a str>, factors: &mut CostFactors) {
    for kind in kinds.filter(|kind| !CLIENT_TOOLS.contains(kind)) {
        factors.tool_uses = SERVER_TOOL_USES;
        if kind.to_ascii_lowercase().contains("search") {
            factors.searches = SERVER_TOOL_USES;
        }
    }
}

pub fn allow_for_vertex(sent: &HttpRequest<'_>, factors: &mut CostFactors) {
    if sent.target.path.contains("/publishers/") || sent.target.path.contains("/locations/") {
        factors.seller = Some("vertex".into());
        let asked = (sent.headers)("x-vertex-ai-llm-shared-request-type");
        factors.allow_tier(asked.and_then(|name| Tier::named(name.as_bytes())));
    }
}

impl Api for Embed {
    fn serves(&self, target: &Target<'_>) -> bool {
        // Vertex AI embeds text, and makes images, by the same action.
        target.posts_to(":embedContent")
            || target.posts_to(":batchEmbedContents")
            || (target.posts_to(":predict") && target.is_googles() && target.resource().contains("embedding"))
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        if sent.body.any(["content", "requests", "instances"]).is_null() {
            return None;
        }
        let mut request = Request::new(&Embed, ("gemini", "embeddings"), sent.target.resource(), sent);
        allow_for_vertex(sent, &mut request.factors);
        Some(request.into_embedding())
    }

    fn read_reply(&self, reply: Node<'_>, draft: &mut ReplyBuilder) {
        draft.began |= !draft.failed;
        draft.report(reply.get("usageMetadata"), Node::NULL);
        let tokens = |item: Node<'_>| count(item.get("embeddings").get("statistics").get("token_count"));
        let input = reply.get("predictions").items().map(tokens).sum::<Option<u64>>().unwrap_or(0);
        if let Some(counts) = (Totals { input, ..Totals::default() }).split().filter(|_| input > 0) {
            draft.settle(Usage::new(counts, Tier::Standard));
        }
    }
}
