//! OpenAI's Chat Completions and its older Completions, which many other providers copy.

use super::{Api, HttpRequest, count_or_zero, lower_cap, messages, tier, tolerates_lost_note};
use crate::json::Node;
use crate::wire::cost::{Fallback, SERVER_TOOL_TOKENS};
use crate::wire::count;
use crate::wire::history::{Part, Role, Visit};
use crate::wire::reply::ReplyBuilder;
use crate::wire::request::{Headers, Request};
use crate::wire::splice::{Splices, quoted};
use crate::wire::streamed::Field;
use crate::wire::target::Target;

const CAPS: [&str; 2] = ["max_completion_tokens", "max_tokens"];

pub struct Chat;

impl Api for Chat {
    fn serves(&self, target: &Target<'_>) -> bool {
        target.posts_to("/completions")
    }

    fn read_request(&self, sent: &HttpRequest<'_>) -> Option<Request> {
        let [model, agent, models, messages, prompt] =
            sent.body.pick(["model", "agent_id", "models", "messages", "prompt"]);
        let model = model.or(agent).as_str().or_else(|| sent.target.after("/deployments/"));
        // A server with one model needs no name for it.
        let only = (messages.is_array() && sent.target.posts_to("/chat/completions")).then_some("");
        let model = model.or_else(|| models.items().next()?.as_str()).or(only)?;
        (messages.is_array() || !prompt.is_absent()).then(|| read(&Chat, "openai", model, sent))
    }

    fn messages<'a>(&self, body: Node<'a>) -> Node<'a> {
        body.any(["messages", "prompt"])
    }

    fn read_message<'a>(&self, message: Node<'a>, visit: Visit<'_, 'a>) -> Role {
        if !message.is_object() {
            visit(message.as_str().map_or(Part::Other(message), Part::Text));
            return Role::User;
        }
        let [role, content, calls, old_call, answered, name, is_error] = message.pick([
            "role",
            "content",
            "tool_calls",
            "function_call",
            "tool_call_id",
            "name",
            "is_error",
        ]);
        let role = Role::named(role.str());
        if role == Role::Tool {
            visit(Part::Result {
                id: answered.plain_text(),
                tool: name.str(),
                content,
                failed: is_error.is_truthy(),
            });
            return role;
        }
        for call in calls.items().chain(old_call.is_object().then_some(old_call)) {
            let (id, tool, arguments) = read_call(call);
            visit(Part::Call { id, tool, arguments, hosted: false });
        }
        // Gateways take Anthropic's blocks here too.
        content.one_or_many().for_each(|block| visit(messages::read_block(block)));
        role
    }

    fn cap(&self, request: &Request, body: Node<'_>, cap: u64, splices: &mut Splices) {
        let known = caps_of(request);
        let mut given = known.iter().filter(|name| count(body.get(name)).is_some()).peekable();
        // OpenAI's reasoning models reject `max_tokens`, and many other providers know no other name.
        let is_openai =
            request.api == "chat" && (is_openai(&request.model) || request.factors.url.contains(".openai."));
        let added = given.peek().is_none().then_some(if is_openai { &known[0] } else { &CAPS[1] });
        given.chain(added).for_each(|name| lower_cap(body, &[name], cap, splices));
    }

    fn note(&self, request: &Request, message: Node<'_>, note: &str, splices: &mut Splices) {
        let [role, content] = message.pick(["role", "content"]);
        // Mistral's models reject a user's message after a tool's, and many templates reject two in a row.
        match Role::named(role.str()) {
            Role::User => messages::add_text(content, note, splices),
            Role::Tool if is_mistral(&request.model) => messages::add_text(content, note, splices),
            _ if !message.is_object() => {}
            _ => splices.follow(message, &format!(r#"{{"role":"user","content":{}}}"#, quoted(note))),
        }
    }

    fn prepare(&self, request: &Request, _: Headers<'_>, draft: &mut ReplyBuilder) {
        draft.searches = request.factors.searches;
        draft.expected_choices = request.factors.outputs;
    }

    fn read_reply(&self, event: Node<'_>, draft: &mut ReplyBuilder) {
        let [choices, usage, model, service_tier, groq] =
            event.pick(["choices", "usage", "model", "service_tier", "x_groq"]);
        draft.served_by(model);
        for (place, choice) in choices.items().enumerate() {
            let [number, message, delta, text, reason] =
                choice.pick(["index", "message", "delta", "text", "finish_reason"]);
            let number = count(number).map_or(place, |number| number as usize);
            draft.add(number, Part::Text(text.str()));
            read_delta(number, delta.or(message), draft);
            match reason.str() {
                "" => {}
                "error" => draft.failed = true,
                reason => draft.stop(number, matches!(reason, "length" | "model_length")),
            }
        }
        if !usage.is_null() && !choices.is_truthy() && !draft.failed {
            draft.only_usage = true;
            draft.reply.stopped |= draft.began;
        }
        draft.report(usage.or(groq.get("usage")), service_tier);
    }
}

/// Reads a request whose model may have been named elsewhere, as it is on Bedrock and Vertex AI.
pub fn read(codec: &'static dyn Api, provider: &'static str, model: &str, sent: &HttpRequest<'_>) -> Request {
    let HttpRequest { target, body, .. } = *sent;
    let [models, messages, prompt, n, best_of, options, service_tier, audio, search, plugins, thinking] =
        body.pick([
            "models",
            "messages",
            "prompt",
            "n",
            "best_of",
            "stream_options",
            "service_tier",
            "audio",
            "web_search_options",
            "plugins",
            "thinking",
        ]);
    let api = if messages.is_array() { "chat" } else { "completions" };
    let mut request = Request::new(codec, (provider, api), model, sent);
    // These send the usage unasked, and all but OpenRouter may reject the option. So do the clouds that sell
    // Mistral's models, but not the open servers that name them `mistralai/...`.
    let rejects_option = || {
        ["mistral.ai", "openrouter.ai", "databricks.com", "azuredatabricks.net"]
            .iter()
            .any(|host| target.is_at(host))
            || (is_mistral(model) && !model.contains('/') && request.provider != "ollama")
    };
    request.lacks_usage_option =
        request.stream && !options.get("include_usage").is_true() && !rejects_option();
    request.has_null_usage_option = options.is_null() && !options.is_absent();
    request.can_note =
        tolerates_lost_note(model, if model.contains("claude") { thinking } else { Node::NULL })
            && messages
                .items()
                .last()
                .is_some_and(|last| last.is_object() && Role::named(last.get("role").str()) != Role::Model);

    let caps = caps_of(&request).iter().filter_map(|name| count(body.get(name)));
    let factors = &mut request.factors;
    factors.cap = caps.filter(|&cap| cap > 0).max();
    factors.thinking_tokens = count_or_zero(thinking.get("budget_tokens"));
    let prompts = prompt.items().filter(|prompt| prompt.as_f64().is_none()).count().max(1) as u64;
    factors.outputs = prompts * count_or_zero(n).max(count_or_zero(best_of)).max(1);
    factors.tier = tier(service_tier).unwrap_or_default();
    factors.audio = audio.is_truthy() || factors.prompt.audio;
    if search.is_object() || plugins.items().any(|plugin| plugin.get("id").str() == "web") {
        (factors.searches, factors.unseen_tokens) = (1, SERVER_TOOL_TOKENS);
    }
    // OpenRouter tries these in turn, and bills only the one that answers.
    let fallback = |model: &str| Fallback { model: model.into(), cap: None, tier: factors.tier };
    factors.fallbacks = models.items().filter_map(Node::as_str).map(fallback).collect();
    request
}

/// The names of the output cap that the server heeds.
fn caps_of(request: &Request) -> &'static [&'static str] {
    &CAPS[usize::from(request.provider == "ollama")..]
}

fn read_call(call: Node<'_>) -> (&str, &str, Node<'_>) {
    let [id, function, custom] = call.pick(["id", "function", "custom"]);
    let [name, arguments, input, args] =
        function.or(custom).or(call).pick(["name", "arguments", "input", "args"]);
    (id.plain_text(), name.str(), arguments.or(input).or(args))
}

/// Takes a message, or a piece of one.
fn read_delta(choice: usize, delta: Node<'_>, draft: &mut ReplyBuilder) {
    let [content, refusal, audio, calls, old_call, details, thoughts @ ..] = delta.pick([
        "content",
        "refusal",
        "audio",
        "tool_calls",
        "function_call",
        "reasoning_details",
        "reasoning_content",
        "reasoning",
        "reasoning_text",
        "thinking",
    ]);
    // Many servers send the same reasoning under two names, and it counts once.
    match thoughts.iter().position(|thought| !thought.str().is_empty()) {
        Some(member) => draft.add_reasoning(choice, Field::Reasoning(member), thoughts[member].str()),
        None => details.items().for_each(|detail| match detail.pick(["text", "summary"]).map(Node::str) {
            ["", ""] => {}
            ["", summary] => draft.add_reasoning(choice, Field::Summary, summary),
            [text, _] => draft.add_reasoning(choice, Field::Reasoning(thoughts.len()), text),
        }),
    }
    for block in content.one_or_many() {
        draft.add(choice, messages::read_block(block));
        // Mistral and Databricks put reasoning in a list inside a block.
        for inner in block.any(["thinking", "summary"]).items() {
            draft.add(choice, Part::Thought(inner.get("text").str()));
        }
    }
    draft.write(choice, Field::Refusal, refusal.str());
    draft.pass_on(choice, Field::Transcript, audio.get("transcript").str());
    draft.began |= audio.is_truthy();
    for (place, call) in calls.items().chain(old_call.is_object().then_some(old_call)).enumerate() {
        let (id, tool, arguments) = read_call(call);
        let position = count(call.get("index")).unwrap_or(place as u64);
        // Some servers repeat the name with every piece, and some give every call the same index.
        let goes_on = draft.call_at(choice, position).is_some_and(|open| {
            let is_same = open.tool == tool && (id.is_empty() || open.id == id);
            let starts_anew = arguments.plain_text().starts_with('{') && open.arguments.ends_with('}');
            tool.is_empty() || (is_same && !starts_anew)
        });
        if !goes_on {
            draft.start(choice, position, Part::Call { id, tool, arguments: Node::NULL, hosted: false });
        }
        draft.extend_call(choice, position, arguments.plain_text());
    }
}

fn is_openai(model: &str) -> bool {
    match model.strip_prefix("ft:").unwrap_or(model).as_bytes() {
        [b'o', b'0'..=b'9', ..] => true,
        name => name.starts_with(b"chatgpt") || (name.starts_with(b"gpt-") && !name.starts_with(b"gpt-oss")),
    }
}

/// Mistral, Mixtral, Codestral, Devstral and so on.
fn is_mistral(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    model.contains("stral") || model.contains("xtral")
}
